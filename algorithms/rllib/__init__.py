"""RLlib's PPO, APPO, IMPALA and SAC, fed from our workers."""

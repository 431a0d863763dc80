"""PPO and TRPO."""

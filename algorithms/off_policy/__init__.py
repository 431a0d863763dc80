"""SAC, TD3, DDPG and DQN."""

# DQN raises or lowers one chamber at a time, to bring a pneumatic arm's tip to a goal.
env: rollyard/SoftReach-v0
env_args: {discrete: true}
algorithm: {name: dqn, dueling: true, gamma: 0.9, n_step: 3, tau: 0.02, batch: 128, update_ratio: 0.15, collect: 320, warmup: 2000, epsilon_steps: 30000}
policy: {hidden: [64, 64], activation: relu}
envs: 16
eval: {episodes: 50, every: 10000}
stop: {steps: 150000}

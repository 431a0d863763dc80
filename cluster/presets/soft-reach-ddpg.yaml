# DDPG with hindsight goals brings a pneumatic arm's tip to a goal.
env: rollyard/SoftReach-v0
algorithm: {name: ddpg, gamma: 0.9, tau: 0.02, batch: 128, update_ratio: 0.2, collect: 320, warmup: 2000, hindsight: 0.3, noise_scale: 0.2}
policy: {hidden: [64, 64], activation: relu}
envs: 16
eval: {episodes: 50, every: 10000}
stop: {steps: 80000}

# DDPG in the exploration study, with the discount of the original DDPG paper.
env: Swimmer-v5
algorithm: {name: ddpg, gamma: 0.99, batch: 128, update_ratio: 0.1, collect: 1000, warmup: 5000, noise: ou, noise_scale: 0.3}
policy: {hidden: [64, 64], layer_norm: true}
envs: 5
eval: {episodes: 3, every: 25000}
stop: {steps: 3e5}

# PPO on Hopper, tuned for the time to a return of 2,500.
env: Hopper-v5
algorithm: {name: ppo, lr: 1e-3, gamma: 0.995, gae_lambda: 0.95, batch: 4096, minibatch: 512, epochs: 10, std: 0.5}
envs: 32
eval: {episodes: 12, every: 40000}
# A little above the target, because the first evaluation to pass is often a lucky one.
stop: {score: 2650, seconds: 300}

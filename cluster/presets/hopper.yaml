# PPO on Hopper, tuned for the time to a return of 2,500.
env: Hopper-v5
algorithm: {name: ppo, lr: 1e-3, gamma: 0.995, gae_lambda: 0.95, batch: 4096, minibatch: 512, epochs: 10, std: 0.5}
envs: 32
eval: {episodes: 10, every: 40000}
stop: {score: 2500, seconds: 300}

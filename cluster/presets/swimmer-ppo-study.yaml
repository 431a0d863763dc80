# PPO in the exploration study: the paper's network, discount, lambda, clip and five episodes a batch.
env: Swimmer-v5
algorithm: {name: ppo, lr: 5e-4, gamma: 1.0, gae_lambda: 0.98, clip: 0.2, batch: 5000, minibatch: 500, epochs: 8, std: 0.5}
policy: {hidden: [100, 100]}
envs: 5
eval: {episodes: 3, every: 50000}
stop: {steps: 5e5}

# PPO on Swimmer. A discount close to 1 is what lets it pass 300.
env: Swimmer-v5
algorithm: {name: ppo, lr: 1e-3, anneal: true, gamma: 0.9999, gae_lambda: 0.98, batch: 8192, minibatch: 512, epochs: 8}
envs: 16
stop: {steps: 1.2e6}

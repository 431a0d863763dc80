# PPO learns a torque-driven arm's reach while a second policy learns to push its tip.
env: rollyard/ArmTorque-v0
algorithm: {name: ppo, lr: 2e-3, anneal: true, gamma: 0.95, gae_lambda: 0.9, batch: 2048, minibatch: 256, epochs: 5, std: 0.3}
adversary: {channel: push, strength: 0.5}
envs: 64
eval: {episodes: 32, every: 1e9}
stop: {steps: 3e5}

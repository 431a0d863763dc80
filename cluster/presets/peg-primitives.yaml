# PPO inserts a square peg by choosing primitives and their parameters.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square, clearance: 3.5e-5, actions: primitives, seconds: 8}
algorithm: {name: ppo, lr: 1e-3, gamma: 0.95, gae_lambda: 0.9, batch: 2048, minibatch: 256, epochs: 5, std: 0.5}
policy: {hidden: [64, 64], history: 2, privileged: critic}
envs: 128
eval: {episodes: 50, every: 10000}
stop: {steps: 1e6}

# PPO inserts a round peg at 0.1 mm of clearance, by touch.
env: rollyard/PegInsert-v0
env_args: {engine: exact}
algorithm: {name: ppo, lr: 1e-3, anneal: true, gamma: 0.98, gae_lambda: 0.9, batch: 8192, minibatch: 1024, epochs: 4, std: 0.5}
policy: {hidden: [64, 64], history: 3, privileged: critic}
envs: 256
eval: {episodes: 200}
stop: {steps: 1e6}

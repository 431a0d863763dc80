# PPO steers a central pattern generator, and a snake follows changing goals.
env: rollyard/SnakeGoals-v0
algorithm: {name: ppo, lr: 2e-3, anneal: true, gamma: 0.97, gae_lambda: 0.9, batch: 1024, minibatch: 256, epochs: 6, std: 0.6}
policy: {hidden: [64, 64], activation: tanh}
envs: 16
randomize:
  friction: {scale: [0.8, 1.2], shared: true}
  rolling: {range: [0.03, 0.08]}
eval: {episodes: 16, every: 30000}
stop: {steps: 60000}

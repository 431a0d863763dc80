# RLlib's PPO balances CartPole.
env: CartPole-v1
algorithm:
  name: rllib.ppo
  lr: 2e-3
  gamma: 0.98
  lambda_: 0.9
  train_batch_size_per_learner: 1024
  minibatch_size: 256
  num_epochs: 6
  clip_param: 0.2
  vf_clip_param: 1e4
policy: {hidden: [64, 64]}
envs: 16
workers: 0
stop: {steps: 3e4}

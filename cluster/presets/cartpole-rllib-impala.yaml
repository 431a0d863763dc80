# RLlib's IMPALA balances CartPole.
env: CartPole-v1
algorithm:
  name: rllib.impala
  lr: [[0, 8e-4], [1.2e5, 0]]
  gamma: 0.99
  train_batch_size_per_learner: 400
  rollout_fragment_length: 25
  entropy_coeff: 0.1
  vf_share_layers: false
policy: {hidden: [256, 256], normalize: false}
envs: 16
workers: 0
stop: {steps: 1.2e5}

# RLlib's APPO balances CartPole.
env: CartPole-v1
algorithm:
  name: rllib.appo
  lr: [[0, 5e-4], [1e5, 0]]
  gamma: 0.99
  train_batch_size_per_learner: 400
  rollout_fragment_length: 25
  entropy_coeff: 0.1
  circular_buffer_num_batches: 2
  target_network_update_freq: 1
policy: {hidden: [256, 256], normalize: false}
envs: 16
workers: 0
stop: {steps: 1e5}

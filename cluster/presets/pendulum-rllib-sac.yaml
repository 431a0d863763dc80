# RLlib's SAC swings up Pendulum.
env: Pendulum-v1
algorithm:
  name: rllib.sac
  actor_lr: 3e-3
  critic_lr: 5e-3
  alpha_lr: 3e-3
  initial_alpha: 0.2
  gamma: 0.97
  tau: 0.05
  n_step: 3
  train_batch_size_per_learner: 128
  rollout_fragment_length: 8
  training_intensity: 64
  num_steps_sampled_before_learning_starts: 1000
  replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 1e5}
  fusionnet_hiddens: [64]
  fusionnet_activation: relu
policy: {hidden: [64], activation: relu}
envs: 4
workers: 0
stop: {steps: 8000}

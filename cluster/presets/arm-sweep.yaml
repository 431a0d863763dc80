# For `rollyard sweep`: PPO's hyperparameters on the reaching task.
env: rollyard/ArmReach-v0
algorithm: {name: ppo, anneal: true, batch: 1024, minibatch: 256}
envs: 32
randomize:
  link_mass: {scale: [0.8, 1.2]}
  servo_lag: {range: [0.03, 0.08]}
  joint_offset: {range: [-0.03, 0.03]}
  action_delay: {range: [0.0, 0.06]}
eval: {episodes: 32}
stop: {steps: 72000}
search:
  trials: 20
  space:
    algorithm.lr: {loguniform: [1e-4, 1e-2]}
    algorithm.gamma: {uniform: [0.7, 0.99]}
    algorithm.gae_lambda: {uniform: [0.5, 0.98]}
    algorithm.epochs: {int: [2, 10]}
    algorithm.std: {loguniform: [0.2, 1.0]}

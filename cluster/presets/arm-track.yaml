# An SO-101 follows a moving target. The ranges are wide guesses, for `rollyard identify` to narrow.
env: rollyard/ArmTrack-v0
algorithm: {name: ppo, lr: 2e-3, anneal: true, gamma: 0.9, gae_lambda: 0.8, batch: 2048, minibatch: 256, epochs: 5, std: 0.15}
policy: {hidden: [64, 64], activation: elu, skip: true, history: 3, privileged: critic}
envs: 64
randomize:
  joint_offset: {range: [-0.06, 0.06]}
  link_length: {scale: [0.95, 1.05]}
  link_mass: {scale: [0.8, 1.4], shared: true}
  servo_lag: {range: [0.02, 0.12]}
  compliance: {range: [0.0, 0.15]}
  backlash: {range: [0.0, 0.03]}
  action_delay: {range: [0.0, 0.15]}
  observation_delay: {range: [0.0, 0.04]}
eval: {episodes: 32}
stop: {steps: 3e5}

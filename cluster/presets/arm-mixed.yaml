# Randomized simulators and an emulated SO-101 arm on a serial line learn to reach, in one run.
env: rollyard/ArmReach-v0
env_args: {arm: so101}
robots: ["emulated:so101"]
algorithm: {name: ppo, lr: 2e-3, anneal: true, gamma: 0.9, gae_lambda: 0.8, batch: 2048, minibatch: 256, epochs: 5, std: 0.5}
policy: {hidden: [64, 64], activation: tanh}
envs: 64
randomize:
  link_mass: {scale: [0.8, 1.2]}
  damping: {scale: [0.5, 2.0]}
  servo_lag: {range: [0.03, 0.08]}
  compliance: {scale: [0.5, 1.5]}
  max_speed: {scale: [0.7, 1.0]}
  joint_offset: {range: [-0.03, 0.03]}
  backlash: {range: [0.0, 0.015]}
  action_delay: {range: [0.0, 0.06]}
  observation_delay: {range: [0.0, 0.04]}
  sensor_noise: {range: [0.0005, 0.0015]}
  push_force: {range: [0.0, 0.3]}
eval: {episodes: 100}
stop: {steps: 2.5e5, seconds: 120}

# rollyard train examples/pendulum.yaml
env: pendulum:make_env
algorithm: {name: ppo, lr: 2e-3, gamma: 0.98}
randomize:
  link_mass: {scale: [0.8, 1.2]}
  action_delay: {range: [0.0, 0.02]}
stop: {steps: 3e5}

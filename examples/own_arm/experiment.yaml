# rollyard train examples/own_arm/experiment.yaml
env: pointing:make_env
algorithm: {name: ppo, lr: 5e-3, anneal: true, gamma: 0.9, batch: 1024, minibatch: 256}
policy: {hidden: [32]}
envs: 32
randomize:
  servo_lag: {range: [0.01, 0.1]}
  action_delay: {range: [0.0, 0.08]}
stop: {steps: 20000}

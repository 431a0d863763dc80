# PILCO brings an AL5B's block to a goal in 8 episodes of 20 steps.
# On a robot, add: envs=0 'robots=[emulated:al5b]'
env: rollyard/LowCostArm-v0
env_args: {motion: incremental}
algorithm:
  name: pilco
  bases: 0
  past: 2 # a real arm and its camera answer one or two steps late
  noise: 0.25
  effort: 0.15
  widen: [0.5, 1]
  iterations: 200
  restarts: 1
  inducing: 80
workers: 0
stop: {steps: 160}

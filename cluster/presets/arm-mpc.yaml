# Model-predictive control of an AL5B's block, on a Gaussian process.
env: rollyard/LowCostArm-v0
env_args: {motion: incremental}
algorithm: {name: mpc, effort: 0.15, planner: {horizon: 4, samples: 64, elites: 8}}
workers: 0
eval: {episodes: 5}
stop: {steps: 160}

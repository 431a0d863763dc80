# SAC with hindsight relabelling on the reaching task, rewarded only within 1 cm of the goal.
env: rollyard/ArmReach-v0
env_args: {sparse: true}
algorithm: {name: sac, hindsight: 0.8, gamma: 0.9, lr: 2e-3, tau: 0.05, update_ratio: 0.125, collect: 256, temperature: 0.01}
eval: {episodes: 50}
stop: {steps: 6e4}

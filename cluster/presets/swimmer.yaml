# CMA-ES solves Swimmer with a linear policy.
env: Swimmer-v5
# Without weight decay the weights grow until the gait jitters, and the return levels off near 352.
algorithm: {name: cma, sigma: 0.5, common_starts: true, weight_decay: 0.015}
policy: {hidden: []}
envs: 16
eval: {episodes: 20, every: 160000}
stop: {score: 360.8, seconds: 570}

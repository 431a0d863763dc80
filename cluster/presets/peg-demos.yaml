# RLPD learns to insert a square peg from episodes of peg-spiral-tight and a sparse reward.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square, clearance: 3.5e-5, seconds: 6, sparse: true}
algorithm: {name: rlpd, lr: 1e-3, gamma: 0.95, tau: 0.02, average: 1000, batch: 128, n_step: 3, temperature: 0.01, buffer: 300000, warmup: 0, critics: 2, update_ratio: 1, policy_delay: 1, prior_share: 0.25}
policy: {hidden: [64, 64], history: 2}
prior: {expert: peg-spiral-tight, episodes: 30}
envs: 16
eval: {episodes: 50, every: 8000}
stop: {steps: 1e5}

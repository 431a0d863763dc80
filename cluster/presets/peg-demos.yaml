# RLPD learns to insert a square peg from episodes of peg-spiral-square and a sparse reward.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square, seconds: 6, sparse: true}
algorithm: {name: rlpd, lr: 1e-3, gamma: 0.95, tau: 0.02, batch: 128, n_step: 3, temperature: 0.01, buffer: 100000, warmup: 0, critics: 2, update_ratio: 2, policy_delay: 2}
policy: {hidden: [64, 64], history: 2}
prior:
  episodes: 20
  expert: {name: spiral, press: 16, pitch: 0.0018, speed: 0.01, radius: 0.0045, lean: 3.6, levelling: 0.096, drop: 0.00075, catch: 0.89, push: 10, side_yield: 0.7, turn_yield: 0.63, wiggle: 2.2, twist: 1.2, frequency: 1.6, patience: 0.26}
envs: 16
eval: {episodes: 50, every: 1000}
stop: {steps: 1e5}

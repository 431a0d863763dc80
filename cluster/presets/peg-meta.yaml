# PEARL meta-learns on 64 square holes. peg-adapt then fits it to a new one.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square, clearance: 3.5e-5, seconds: 5}
algorithm: {name: pearl, lr: 1e-3, gamma: 0.95, tau: 0.02, batch: 128, n_step: 3, temperature: 0.01, buffer: 300000, bottleneck: 1e-4, encoder: [32, 32], context: 8, update_ratio: 0.5}
policy: {hidden: [64, 64], history: 2}
envs: 64
eval: {episodes: 50, every: 8000}
stop: {steps: 3e5}

# SAC corrects the spiral search on a square peg.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square, clearance: 3.5e-5, seconds: 6}
algorithm: {name: sac, lr: 1e-3, gamma: 0.95, tau: 0.02, average: 1000, batch: 128, n_step: 3, temperature: 0.01, buffer: 300000, warmup: 500}
policy: {hidden: [64, 64], history: 2}
prior: {base: peg-spiral-square, scale: 0.5}
envs: 16
eval: {episodes: 50, every: 8000}
stop: {steps: 1e5}

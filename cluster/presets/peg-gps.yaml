# Guided policy search inserts a square peg. Only its local controllers know where the hole is.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square, clearance: 3.5e-5, seconds: 3}
algorithm: {name: gps}
policy: {hidden: [64, 64], history: 2, privileged: critic}
envs: 120
eval: {episodes: 50, every: 10000}
stop: {updates: 100}

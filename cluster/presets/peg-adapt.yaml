# Twenty trials on one new hole. Add prior.start=RUN, a run of peg-meta.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square, clearance: 3.5e-5, hole: 0}
algorithm: {name: pearl.adapt, encoder: [32, 32], context: 8}
policy: {hidden: [64, 64], history: 2}
eval: {episodes: 20, every: 1000000}

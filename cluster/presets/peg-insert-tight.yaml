# peg-insert goes on at 0.02 mm of clearance. Add prior.start=RUN, a run of peg-insert.
env: rollyard/PegInsert-v0
env_args: {engine: exact, clearance: 2e-5, seconds: 5}   # short, so that few steps go to a stuck peg
algorithm: {name: ppo, lr: 1e-3, anneal: true, gamma: 0.98, gae_lambda: 0.9, batch: 8192, minibatch: 1024, epochs: 4, std: 0.5}
policy: {hidden: [64, 64], history: 3, privileged: critic}
envs: 256
eval: {episodes: 100, every: 1e9}
stop: {steps: 2e6}

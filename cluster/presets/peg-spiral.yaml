# The tuned spiral search on the task of peg-insert: the baseline.
env: rollyard/PegInsert-v0
env_args: {engine: exact}
algorithm: {name: spiral}
eval: {episodes: 200}

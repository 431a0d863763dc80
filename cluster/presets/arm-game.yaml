# Minimax iLQG plans a torque-driven arm's reach against the worst pushes on its tip.
env: rollyard/ArmTorque-v0
algorithm: {name: game}
eval: {episodes: 64}

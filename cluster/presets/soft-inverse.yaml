# Inverse statics from motor babbling, run without feedback. `rollyard sweep` sizes its network.
env: rollyard/SoftReach-v0
algorithm:
  name: inverse
  regressor: mlp
  redundancy: cost
  samples: 400
  decay: 0.03
  servo: {bending_gain: 0, stretch_gain: 0, damping: 0}
policy: {hidden: [32], activation: tanh}
eval: {episodes: 50}
search:
  method: grid
  scheduler: none
  trials: 6
  cost: parameters
  finalists: 2
  space:
    policy.hidden: {layers: [1, 1], width: [2, 4, 8, 16, 32, 64]}

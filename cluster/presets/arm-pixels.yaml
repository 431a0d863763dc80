# PcLast learns an arm from pictures, without rewards, and plans its way into pictured poses.
env: rollyard/PixelReach-v0
algorithm:
  name: pclast
  samples: 60000
  features: 64
  hidden: [128, 64]
  batch: 256
  encoder_updates: 8000
  map_updates: 2000
  forward_updates: 4000
  clusters: [8]
envs: 32
eval: {episodes: 100}

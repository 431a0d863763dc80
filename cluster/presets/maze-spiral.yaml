# PcLast learns the Spiral maze from pixels, without rewards, and plans its way to goals.
env: rollyard/PixelMaze-v0
env_args: {maze: spiral}
algorithm: {name: pclast, samples: 400000}
eval: {episodes: 100}

# A pneumatic arm follows a circle with a load that its controller, a Kalman filter, is not told of.
env: rollyard/SoftTrack-v0
env_args: {load: 0.72}
algorithm:
  name: jacobian
  estimator: kalman
  servo: {bending_gain: 6, damping: 1.2}   # for 100 Hz and a quick sensor; the defaults bear a camera
eval: {episodes: 20}

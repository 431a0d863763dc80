# PILCO swings up and balances a cart-pole after 17.5 s of interaction.
env: rollyard/CartPoleSwingUp-v0
algorithm:
  {name: pilco, horizon: 35, start_spread: 0.07, widen: [1, 2], bases: 50, restarts: 4, inducing: 64}
workers: 0
eval: {episodes: 20, env_args: {seconds: 10}}
stop: {steps: 175}

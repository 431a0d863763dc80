# PILCO swings up and balances a cart-pole after 17.5 s of interaction.
env: rollyard/CartPoleSwingUp-v0
algorithm:
  name: pilco
  bases: 50
  horizon: 35
  start_spread: 0.1
  noise: 0.1
  effort: 0.2 # a swing at full force has nothing left for an unlucky start
  widen: [1, 2]
  inducing: 100
workers: 0
eval: {episodes: 20, env_args: {seconds: 10}}
stop: {steps: 175}

# TRPO on the reaching task.
env: rollyard/ArmReach-v0
algorithm: {name: trpo, gamma: 0.9, gae_lambda: 0.8, batch: 2048, max_kl: 0.03, std: 0.5}
eval: {episodes: 50}
stop: {steps: 2e5}

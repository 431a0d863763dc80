# ARS on Swimmer, with a linear policy.
env: Swimmer-v5
algorithm: {name: ars, lr: 0.3, noise: 0.4, common_starts: true}
policy: {normalize: false}
envs: 8
eval: {episodes: 4}
stop: {steps: 5e5}

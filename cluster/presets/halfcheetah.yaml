# SAC on HalfCheetah, tuned for the time to a return of 4,000.
env: HalfCheetah-v5
algorithm: {name: sac, lr: 2e-3, gamma: 0.97, tau: 0.03, update_ratio: 0.125, collect: 512, warmup: 10000}
policy: {hidden: [128, 128]}
envs: 16
eval: {episodes: 10, every: 10000}
# A little above the target, because the first evaluation to pass is often a lucky one.
stop: {score: 4200, seconds: 300}

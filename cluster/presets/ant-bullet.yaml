# SAC on PyBullet's Ant, tuned for the time to a return of 2,000.
env: pybullet_envs_gymnasium:AntBulletEnv-v0
algorithm: {name: sac, lr: 1.5e-3, gamma: 0.98, tau: 0.04, update_ratio: 0.1, collect: 512, warmup: 8000, n_step: 4, target_entropy: -0.7, buffer: 200000}
policy: {hidden: [128, 128]}
envs: 8
eval: {episodes: 4, every: 30000}
# A little above the target, because the first evaluation to pass is often a lucky one.
stop: {score: 2080, seconds: 600}

# SAC on PyBullet's Ant, tuned for the time to a return of 2,000.
env: pybullet_envs_gymnasium:AntBulletEnv-v0
algorithm: {name: sac, lr: 2e-3, gamma: 0.97, tau: 0.03, update_ratio: 0.25, collect: 512, warmup: 4000, n_step: 3}
policy: {hidden: [128, 128]}
envs: 8
eval: {episodes: 5, every: 20000}
stop: {score: 2000, seconds: 600}

# Solves Swimmer.
env: Swimmer-v5
algorithm: {name: cma, sigma: 0.5, common_starts: true}
policy: {hidden: []}
envs: 16
eval: {episodes: 20}
stop: {seconds: 600}

# Simulators and an emulated pneumatic arm on a Ctrl-P pressure controller learn to reach, in one run.
env: rollyard/SoftReach-v0
robots: ["emulated:ctrlp"]
algorithm: {name: ppo, lr: 2e-3, anneal: true, gamma: 0.9, gae_lambda: 0.8, batch: 2048, minibatch: 256, epochs: 5, std: 0.4}
policy: {hidden: [64, 64], activation: tanh}
envs: 64
randomize:
  youngs_modulus: {scale: [0.85, 1.15]}
  gain: {scale: [0.9, 1.1]}
  lag: {range: [0.03, 0.08]}
  observation_delay: {range: [0.0, 0.06]}
eval: {episodes: 100}
stop: {steps: 3e5, seconds: 120}

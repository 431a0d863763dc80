# TD3 swings up Gymnasium's pendulum.
env: Pendulum-v1
algorithm: {name: td3, gamma: 0.98, lr: 2e-3, tau: 0.02, n_step: 3, update_ratio: 0.5, noise_scale: 0.2}
policy: {hidden: [64, 64]}
stop: {steps: 12000}

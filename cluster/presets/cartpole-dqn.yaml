# Double, dueling DQN balances Gymnasium's cart-pole.
env: CartPole-v1
algorithm: {name: dqn, dueling: true, n_step: 3, batch: 128, tau: 0.05, epsilon_steps: 5000}
policy: {hidden: [64, 64]}
eval: {every: 2000}
stop: {score: 500, steps: 1e5}

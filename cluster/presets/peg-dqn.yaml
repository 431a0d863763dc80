# A recurrent DQN inserts a square peg by discrete moves.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square, clearance: 3.5e-5, actions: discrete, seconds: 8}
algorithm: {name: dqn, gamma: 0.95, tau: 0.02, sequence: 4, update_ratio: 0.1, epsilon_steps: 30000, dueling: true, buffer: 500000, collect: 256}
policy: {hidden: [64, 64], memory: lstm, memory_size: 20}
envs: 64
eval: {episodes: 50, every: 20000}
stop: {steps: 1e6}

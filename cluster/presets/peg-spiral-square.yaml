# The spiral search, tuned for the square peg at 0.1 mm: the base controller.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square}
algorithm: {name: spiral, press: 16, pitch: 0.0018, speed: 0.01, radius: 0.0045, lean: 3.6, levelling: 0.096, drop: 0.00075, catch: 0.89, push: 10, side_yield: 0.7, turn_yield: 0.63, wiggle: 2.2, twist: 1.2, frequency: 1.6, patience: 0.26}
eval: {episodes: 200}

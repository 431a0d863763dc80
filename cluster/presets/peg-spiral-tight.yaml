# The spiral search, tuned for the square peg at 0.05 mm: the demonstrator.
env: rollyard/PegInsert-v0
env_args: {engine: exact, shape: square, clearance: 3.5e-5}
algorithm: {name: spiral, press: 6.9, pitch: 0.0023, speed: 0.011, radius: 0.0043, lean: 3.1, levelling: 0.047, drop: 0.00074, catch: 0.92, push: 9, side_yield: 0.36, turn_yield: 0.22, wiggle: 2.4, twist: 1.6, frequency: 1.4, patience: 0.16}
eval: {episodes: 200}

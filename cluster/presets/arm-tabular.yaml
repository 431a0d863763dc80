# Dyna with M5 trees and UCT moves an AL5B's block to a goal, one agent for each joint.
env: rollyard/LowCostArmDiscrete-v0
env_args: {joints: 3, motion: incremental}
algorithm: {name: dyna, continuous: true, agents: per_joint}
stop: {steps: 3000}

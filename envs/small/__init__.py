"""Low-dimensional tasks that give their cost as a function of the state."""

from ..registry import register

register("rollyard/LowCostArm-v0", f"{__name__}.arm:continuous")
register("rollyard/LowCostArmDiscrete-v0", f"{__name__}.arm:discrete")
register("rollyard/CartPoleSwingUp-v0", f"{__name__}.cartpole:swing_up")

"""Tasks, simulated bodies and randomization. Importing this registers the `rollyard/...` ids."""

from . import peg, pixels, small, soft  # noqa: F401 - each registers its own ids
from .registry import register

register("rollyard/ArmReach-v0", f"{__name__}.reach:arm_reach")
register("rollyard/ArmTrack-v0", f"{__name__}.track:arm_track")
register("rollyard/ArmTorque-v0", f"{__name__}.torque_reach:arm_torque")
register("rollyard/Swimmer-v5", f"{__name__}.locomotion:swimmer")
register("rollyard/Hopper-v5", f"{__name__}.locomotion:hopper")
register("rollyard/HalfCheetah-v5", f"{__name__}.locomotion:half_cheetah")
register("rollyard/AntBulletEnv-v0", f"{__name__}.bullet_ant:ant")

__all__ = ["register"]

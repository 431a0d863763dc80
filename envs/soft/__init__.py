"""Soft continuum arms and the snake."""

from ..registry import register

register("rollyard/SoftReach-v0", f"{__name__}.tasks:soft_reach")
register("rollyard/SoftTrack-v0", f"{__name__}.tasks:soft_track")
register("rollyard/SoftShape-v0", f"{__name__}.shape:soft_shape")
register("rollyard/SnakeGoals-v0", f"{__name__}.snake:snake_goals")

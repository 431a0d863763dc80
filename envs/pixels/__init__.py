"""Goal-reaching tasks that are seen only as pictures."""

from ..registry import register

register("rollyard/PixelMaze-v0", f"{__name__}.maze:pixel_maze")
register("rollyard/PixelReach-v0", f"{__name__}.reach:pixel_reach")

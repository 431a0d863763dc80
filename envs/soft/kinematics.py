"""The shape of a rod of constant-strain pieces, in NumPy."""

import numpy as np

from ..body import Array
from .design import REST, SoftArm

_SKEW = np.cross(np.eye(3)[:, None], np.eye(3)).swapaxes(1, 2).reshape(3, 9)


def backbone(strain: Array, lengths: Array, axes: Array, samples: int = 1) -> Array:
    """`samples` points along each piece, the last at the tip, from `[..., piece, 6]` strains."""
    twist = (strain * lengths[:, None] / samples).repeat(samples, axis=-2)
    turn = (twist[..., :3] @ _SKEW).reshape(*twist.shape[:-1], 3, 3)
    angle = np.sqrt(np.vecdot(twist[..., :3], twist[..., :3]) + 1e-10)[..., None, None]
    c1, c2 = np.sin(angle) / angle, 2 * (np.sin(angle / 2) / angle) ** 2
    twice = turn @ turn
    rotations = np.eye(3) + c1 * turn + c2 * twice
    shifts = (np.eye(3) + c2 * turn + (1 - c1) / angle**2 * twice) @ twist[..., 3:, None]
    frame = axes.T
    for piece in range(twist.shape[-2]):
        shifts[..., piece, :, :] = frame @ shifts[..., piece, :, :]
        frame = frame @ rotations[..., piece, :, :]
    return np.asarray(shifts[..., 0].cumsum(axis=-2))


class ConstantCurvature:
    """The arm as one arc for each segment: without weight, load, ballooning or hysteresis."""

    def __init__(self, arm: SoftArm) -> None:
        arcs = arm.changed(pieces=1, strains="curvature")
        self._statics, self._axes = arcs.linear_statics(), arm.axes
        self._lengths = np.full(arm.segments, arm.length / arm.segments)

    def tip(self, commands: Array) -> Array:
        """From rows of commands, as shares of their range."""
        strain = (commands @ self._statics).reshape(len(commands), -1, 6) + REST
        return backbone(strain, self._lengths, self._axes)[:, -1]

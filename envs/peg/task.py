"""Insert a peg by touch. The tasks here differ only in what an action means."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box, Discrete

from ..body import Array, Readings
from ..guidance import Guidance
from ..task import Task
from .settings import DEPTH, HIGH, LOW, SPEEDS, PegSettings, PoseSteps
from .wrist import AXES, RADIUS, STIFFNESS

NEAR = 5e-4
"""The scale, in metres, on which a peg finds the mouth."""
GENTLE = 2 / 3
"""The dense reward charges for force above this share of the limit."""
SUCCESS, FAILURE, PER_SECOND = 1.0, -2.0, -0.1


def guiding_residuals(obs: Array, privileged: Array, action: Array) -> Array:
    """The miss, the misalignment and the height, each growing linearly, then force and effort."""
    axes = privileged.shape[1] - 3
    height = (obs[:, 2:3] + DEPTH + 2 * NEAR) / 0.004
    misses = (privileged[:, :2] / NEAR, privileged[:, 3:axes] / np.radians(2), height)
    softened = [x / (0.1 + np.vecdot(x, x)[:, None]) ** 0.25 for x in misses]
    return np.hstack((*softened, obs[:, axes : axes + 3] / 15, 0.1 * action))


class Insert(Task):
    """Actions step the wrist's reference pose.

    The reward and the ending use only the pose and the force, so they work on a robot too.
    """

    sensors = ("pose", "force")
    extra_values = 0

    def __init__(self, settings: PegSettings, size: int) -> None:
        self.settings, self.dt = settings, 1 / settings.rate
        self.horizon = max(round(settings.seconds * settings.rate), 1)
        self.axes = axes = 6 if settings.shape == "square" else 5
        self.strides = SPEEDS * self.dt
        self.action_space = Box(-1, 1, (axes + self.extra_values,), np.float32)
        width = 3 * axes + 1 + self.extra_values
        self.observation_space = Box(-np.inf, np.inf, (width,), np.float32)
        self._control = PoseSteps(axes, self.dt)
        self.offers = (self._control, Guidance(guiding_residuals, axes + 3))
        self.metadata = {"axes": list(AXES[:axes]), "strides": self.strides[:axes].tolist()}
        self._last_pose = np.zeros((size, 6))
        self._peak, self._steps = np.zeros((2, size))
        self.moving: Array | bool = True
        """The instances that the coming step counts for."""

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, None]:
        settings, tilt = self.settings, np.radians(self.settings.tilt)
        if settings.hole is not None:
            rngs = [np.random.default_rng(settings.hole) for _ in rngs]
        draws = np.array([rng.random(6) for rng in rngs])
        discs = np.sqrt(draws[:, :2]) * np.exp(2j * np.pi * draws[:, 2:4]) * [settings.offset, tilt]
        twist = np.radians(settings.twist) * (settings.shape == "square")
        position = np.zeros((len(ids), 12))
        position[:, 2] = NEAR + settings.height + (settings.offset + 1.5 * RADIUS) * tilt
        position[:, [6, 9]], position[:, [7, 10]] = discs.real, discs.imag
        position[:, [8, 11]] = (2 * draws[:, 4:] - 1) * [settings.height, twist]
        self._last_pose[ids] = position[:, :6]
        self._peak[ids] = self._steps[ids] = 0
        return position, None

    def rest_command(self, position: Array) -> Array:
        return np.hstack((position[:, :6], np.tile(STIFFNESS, (len(position), 1))))

    def command(self, action: Array, readings: Readings) -> Array:
        """Add a step, in strides, to the reference."""
        command, axes = readings["command"].copy(), self.axes
        command[:, :axes] += action[:, :axes].clip(-1, 1) * self.strides[:axes]
        command[:, :6] = command[:, :6].clip(LOW, HIGH)
        self._last_pose = np.where(np.c_[self.moving], readings["pose"], self._last_pose)
        return command

    def pressing(self, force: Array, wanted: Array, yielding: Array) -> Array:
        """A step of force control, in strides."""
        step = self._control.pressing(force, wanted, yielding, yielding)
        return np.asarray(step / self._control.strides)

    def observe(self, readings: Readings) -> Array:
        pose, axes = readings["pose"], self.axes
        parts = (pose, readings["force"], pose - self._last_pose)
        # Next to the whole depth, the dip that shows the mouth would be too small to see.
        height = np.tanh(pose[:, 2:3] / NEAR)
        return np.concatenate([*(x[:, :axes] for x in parts), height], axis=1, dtype=np.float32)

    def _load(self, readings: Readings) -> Array:
        if "peak_force" in readings:
            return readings["peak_force"][:, 0]
        return np.asarray(np.linalg.norm(readings["force"][:, :3], axis=1))

    def _outcome(self, readings: Readings) -> tuple[Array, Array]:
        """Success and failure."""
        failed = self._load(readings) > self.settings.force_limit
        return (readings["pose"][:, 2] <= -DEPTH) & ~failed, failed

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        load, (inserted, failed) = self._load(after), self._outcome(after)
        self._peak = np.maximum(self._peak, load * self.moving)
        self._steps += self.moving
        if self.settings.sparse:
            return inserted.astype(float)
        start, end = (np.maximum(x["pose"][:, 2], -DEPTH) for x in (before, after))
        strain = np.maximum(load / self.settings.force_limit - GENTLE, 0) / (1 - GENTLE)
        running = (start - end) / DEPTH + self.dt * (PER_SECOND - strain)
        return np.asarray(running + SUCCESS * inserted + FAILURE * failed)

    def terminated(self, readings: Readings) -> Array:
        return np.asarray(np.logical_or(*self._outcome(readings)))

    def measures(self, readings: Readings) -> dict[str, Array]:
        inserted = self._outcome(readings)[0]
        return {
            "success": inserted,
            "error": np.maximum(readings["pose"][:, 2] + DEPTH, 0),
            "insertion_seconds": np.where(inserted, self._steps * self.dt, np.nan),
            "peak_force": self._peak.copy(),
        }

    def privileged(self, readings: Readings) -> Array:
        """The pose relative to the hole's, and the sideways miss on a fine scale."""
        error = (readings["pose"] - readings["hole"])[:, : self.axes]
        miss = np.hypot(error[:, :1], error[:, 1:2])
        return np.hstack((error, miss, np.tanh(error[:, :2] / NEAR)))


class ImpedanceInsert(Insert):
    """Two more values halve or double the wrist's linear and angular stiffness."""

    extra_values = 2

    def command(self, action: Array, readings: Readings) -> Array:
        command = super().command(action, readings)
        command[:, 6:] = STIFFNESS * 2.0 ** action[:, self.axes :].clip(-1, 1).repeat(3, axis=1)
        return command

    def observe(self, readings: Readings) -> Array:
        stiffness = np.log2(readings["command"][:, 6::3] / STIFFNESS[::3])
        return np.hstack((super().observe(readings), stiffness), dtype=np.float32)


class DiscreteInsert(Insert):
    """Moves under force control, after Inoue et al. (2017).

    Move 0 pushes and yields to side loads. The others step back or forth along x, y, rx, ry and,
    for a square peg, rz, and keep pressing.
    """

    PUSH, PRESS = 15.0, 10.0

    def __init__(self, settings: PegSettings, size: int) -> None:
        super().__init__(settings, size)
        steps = np.diag([0.5, 0.5, 0, 1, 1, 1])[[0, 1, *range(3, self.axes)], : self.axes]
        self._moves = np.vstack((np.zeros(self.axes), np.kron(steps, [[-1], [1]])))
        self.action_space, self.offers = Discrete(len(self._moves)), ()  # type: ignore[assignment]

    def command(self, action: Array, readings: Readings) -> Array:
        move = action.reshape(-1).astype(int)
        wanted = np.where(move == 0, self.PUSH, self.PRESS)
        step = self._moves[move] + self.pressing(readings["force"], wanted, 0.5 * (move == 0))
        return super().command(step, readings)

"""Sending a simulated body the commands of a log, to compare its motion with the robot's."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from gymnasium.spaces import Box

from ..tracking.errors import UserError
from .body import Array, Body, Readings
from .kinematics import Skeleton
from .motion import AXES, Motion
from .recipe import EnvRecipe
from .task import Task, TaskEnv

SETTLING = 0.4
"""Seconds for which a position-controlled body is not compared after it was put in place."""
WINDOW = 1.0
"""Any other body would drift, so it is put back on the log this often, in seconds."""
DEGREES = 2 * np.pi + 1


@dataclass(frozen=True)
class Stretch:
    """Steps that are played from one start."""

    position: Array
    velocity: Array | None
    commands: Array
    measured: Array
    """`[step, channel]`: the positions, then the tip, after each command."""
    counted: Array
    """Which steps are compared."""

    def part(self, steps: int) -> "Stretch":
        arrays = {name: getattr(self, name)[:steps] for name in ("commands", "measured", "counted")}
        return replace(self, **arrays)


@dataclass(frozen=True)
class Playback:
    recipe: EnvRecipe
    stretches: Sequence[Stretch]
    channels: dict[str, Sequence[str]]
    """The readings that are compared, with the names of their columns."""

    def __call__(self, quantiles: Array) -> Array:
        """`[candidate, step, channel]` readings at the counted steps, with no noise or pushes."""
        with closing(self.recipe.make(len(quantiles))) as original:
            assert isinstance(original, TaskEnv)
            body, task = original.body, _Following(original.task.sensors, list(self.channels))
            body.noise = {}
            env = TaskEnv(task, body, randomize=self.recipe.randomize)
            env.randomizer.quantiles, steps = quantiles, []
            for task.stretch in self.stretches:
                env.restart(np.arange(body.size))
                commands = np.repeat(task.stretch.commands[:, None], body.size, axis=1)
                readings = np.array([env.advance(command)[0] for command in commands])
                steps.append(readings[task.stretch.counted])
        return np.concatenate(steps).swapaxes(0, 1)

    @property
    def measured(self) -> Array:
        return np.concatenate([stretch.measured[stretch.counted] for stretch in self.stretches])


class _Following(Task):
    observation_space = action_space = Box(-1, 1)
    horizon = 0
    stretch: Stretch

    def __init__(self, sensors: tuple[str, ...], compared: list[str]) -> None:
        self.sensors, self._compared = sensors, compared

    def reset(self, ids: Array, rngs: Sequence[np.random.Generator]) -> tuple[Array, Array | None]:
        position, velocity = self.stretch.position, self.stretch.velocity
        rows = (len(ids), 1)
        return np.tile(position, rows), None if velocity is None else np.tile(velocity, rows)

    def rest_command(self, position: Array) -> Array:
        return np.tile(self.stretch.commands[0], (len(position), 1))

    def observe(self, readings: Readings) -> Array:
        return np.hstack([readings[name] for name in self._compared])

    def reward(self, before: Readings, action: Array, after: Readings) -> Array:
        return action[:, 0]


def _columns(channels: dict[str, Array], names: Sequence[str], kind: str) -> Array:
    known = {key.lower().replace(" ", "_"): values for key, values in channels.items()}
    if missing := [name for name in names if name.lower() not in known]:
        raise UserError(f"it has no {kind} of {', '.join(missing)} (it has {', '.join(channels)})")
    return np.stack([known[name.lower()] for name in names], axis=1)


def _tip(motion: Motion, body: Body) -> Array | None:
    """The measured tip, as if the joints that the task leaves at zero had stayed there."""
    if "tip" not in motion.readings or "tip" not in body.read():
        return None
    tip = _columns(motion.readings["tip"], AXES, "tip")
    if not isinstance(skeleton := getattr(body, "skeleton", None), Skeleton):
        return tip
    angles = motion.readings.get("position", motion.commands)
    others = [name for name in angles if name in skeleton.turning and name not in body.joints]
    whole = Skeleton(body.model_files[0], [*body.joints, *others], skeleton.tip_link)
    poses = _columns(angles, [*body.joints, *others], "position")
    if np.abs(tip - whole.tip(poses)).max() < 1e-6:
        return None  # Without a camera, a robot works its tip out from the model.
    if np.median(np.linalg.norm(tip - whole.tip(poses), axis=1)) > sum(skeleton.lengths.values()):
        raise UserError("its tip is nowhere near the model's. Name the unit, as in `tip.x (mm)`")
    return np.asarray(tip - whole.tip(poses) + skeleton.tip(poses[:, : len(body.joints)]))


def stretches(motion: Motion, body: Body) -> tuple[list[Stretch], dict[str, Sequence[str]]]:
    """A log at the body's period and in the order of its joints, and what can be compared."""
    commands = _columns(motion.commands, body.joints, "command")
    if body.takes == "angles" and np.abs(commands).max() > DEGREES:
        raise UserError("its commands are not radians. Name the unit, as in `command.JOINT (deg)`")
    tip = _tip(motion, body)
    readings = {"tip": dict(zip(AXES, tip.T, strict=True))} if tip is not None else {}
    motion = replace(
        motion, readings={k: x for k, x in motion.readings.items() if k != "tip"} | readings
    )
    motion = motion.at_period(body.dt)
    commands = _columns(motion.commands, body.joints, "command")[:-1]
    names = {"position": body.joints, "velocity": body.joints, "tip": AXES}
    logged = {
        k: _columns(motion.readings[k], x, k) for k, x in names.items() if k in motion.readings
    }
    velocity = logged.pop("velocity", None)
    if not logged:
        raise UserError("it holds neither joint positions nor a measured tip")
    measured, channels = np.hstack(list(logged.values()))[1:], {k: names[k] for k in logged}
    if body.takes == "angles":
        counted = np.arange(len(commands)) >= SETTLING / body.dt
        return [Stretch(x, None, commands, measured, counted) for x in commands[:1]], channels
    if velocity is None or body.read()["position"].shape[1] != len(body.joints):
        raise UserError("this body needs the position and velocity of each of its joints")
    size, parts = max(round(WINDOW / body.dt), 1), []
    for at in range(0, len(commands), size):
        own, start = commands[at : at + size], (logged["position"][at], velocity[at])
        parts.append(Stretch(*start, own, measured[at : at + size], np.ones(len(own), bool)))
    return parts, channels

"""Recording a robot that a person steers, or that follows the excitation."""

import logging
import math
from contextlib import closing
from pathlib import Path
from typing import Any

from gymnasium.spaces import Box

from ..envs.recipe import EnvRecipe
from ..tracking.errors import UserError
from .check import USUAL_RATE
from .deploy import leased, play, require_counts
from .fit import Setting, task_for
from .operations import Named, find_robot
from .robot import Robot, require_rate
from .settings import RunLimits
from .teleoperation import Demonstration, Keyboard, Leader, Pilot, Steering, Sweep

log = logging.getLogger("rollyard")


def record(
    robot: Named,
    out: str | Path,
    *,
    leader: Named | None = None,
    keyboard: bool = False,
    recipe: EnvRecipe | None = None,
    limits: RunLimits | None = None,
    seconds: float = 30,
    episodes: int = 1,
    seed: int = 0,
    rate: float | None = None,
) -> dict[str, Any]:
    """Record episodes steered by a leader arm or the keyboard, or else the `excitation`.

    With a `recipe` they are demonstrations of its task, which sets their length and rate.
    """
    require_counts(episodes, seed)
    found = Robot(find_robot(robot))
    if leader and keyboard:
        raise UserError("choose either --leader or --keyboard")
    setting = task_for(found, recipe) if recipe else None
    if setting:
        _require_steerable(setting, bool(leader or keyboard), rate)
        rate = 1 / setting.dt
    found.check_rate(rate := rate or found.file.rate or USUAL_RATE)
    if not 1 <= seconds * rate < math.inf:
        raise UserError(f"--seconds: should be at least one step (got {seconds})")
    steps = round(seconds * rate)
    pilot: Pilot = Sweep(found, 1 / rate, steps, seed)
    if leader:
        pilot = Leader(found, Robot(find_robot(leader)))
    elif keyboard:
        pilot = Keyboard(found)
        log.info("keys: %s. Ctrl-C stops the robot", pilot.keys())
    setting = setting or Setting(Steering(pilot, steps), found.joints, 1 / rate)
    with closing(pilot), leased(found, setting, seed, limits) as rollout:
        about = {"env": recipe.name, "env_args": dict(recipe.args)} if recipe else {}
        rollout.record(Path(out), pilot=type(pilot).__name__.lower(), **about)
        policy = Demonstration(pilot, setting.task, rollout.body) if recipe else pilot
        return play(rollout, policy, episodes)


def _require_steerable(setting: Setting, steered: bool, rate: float | None) -> None:
    if not steered:
        raise UserError("--task: needs --leader or --keyboard")
    if setting.stiffness is not None or not isinstance(setting.task.action_space, Box):
        raise UserError("--task: only tasks whose actions move the joints can be steered by hand")
    require_rate("--rate: the task runs", 1 / setting.dt, rate)

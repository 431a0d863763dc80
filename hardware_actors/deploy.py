"""Running a policy on a robot, in this process, without Ray or torch."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..algorithms.policy import Policy
from ..envs.recipe import EnvRecipe
from ..tracking.errors import UserError
from ..tracking.statistics import summarize
from .body import RobotBody, StillBody
from .exported import ExportedPolicy
from .fit import Setting, task_for
from .operations import Named, find_robot, guarded
from .robot import Robot, require_rate
from .rollout import RobotRollout
from .settings import RunLimits

log = logging.getLogger("rollyard")


@contextmanager
def leased(
    robot: Robot,
    setting: Setting,
    seed: int = 0,
    limits: RunLimits | None = None,
    dry_run: bool = False,
) -> Iterator[RobotRollout]:
    """A rollout of a task on its joints and at its period."""
    dt = setting.dt
    with guarded(robot.file, moving=not dry_run):
        body = (StillBody if dry_run else RobotBody)(robot, setting.joints, dt, limits)
        with closing(RobotRollout(setting, body, seed=(seed,))) as rollout:
            for remark in robot.slow_replies(body.guard.request("status")["round_trip"], 1 / dt):
                log.warning("%s", remark)
            yield rollout


def play(rollout: RobotRollout, policy: Policy, episodes: int) -> dict[str, Any]:
    """Scores over whole episodes, and how well the loop kept time."""
    figures: defaultdict[str, list[float]] = defaultdict(list)
    with rollout.driving():
        while len(figures["return"]) < episodes:
            step = rollout.step(policy)
            for name, values in step.episodes.items() if step else ():
                figures[name] += values
        rollout.pause()
    if rollout.journal:
        rollout.journal.complete()
    recording = {"recording": rollout.journal.path} if rollout.journal else {}
    return summarize(figures) | {"steps": rollout.steps} | rollout.counts() | recording


def require_counts(episodes: int, seed: int) -> None:
    if episodes < 1 or seed < 0:
        raise UserError("episodes should be at least 1, and seed at least 0")


def evaluate_on(
    robot: Named,
    policy: Policy,
    recipe: EnvRecipe,
    episodes: int,
    seed: int,
    limits: RunLimits,
    folder: Path,
) -> dict[str, Any]:
    """Score a policy on a robot, and keep the steps in a new recording in `folder`."""
    file = find_robot(robot)
    out = folder / f"eval-{time.strftime('%Y%m%d-%H%M%S')}-{file.name}.jsonl"
    return run_policy(policy, recipe, file, limits=limits, episodes=episodes, seed=seed, out=out)


def run(policy: str | Path, robot: Named, **options: Any) -> dict[str, Any]:
    """Run an exported policy through the guard. `options` are those of `run_policy`."""
    exported, found = ExportedPolicy(policy), find_robot(robot)
    exported.require_fit(task_for(Robot(found), exported.recipe))
    return run_policy(exported, exported.recipe, found, **options)


def run_policy(
    policy: Policy,
    recipe: EnvRecipe,
    robot: Named,
    *,
    limits: RunLimits | None = None,
    episodes: int = 1,
    seed: int = 0,
    rate: float | None = None,
    dry_run: bool = False,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Run any policy through the guard. A dry run reads the robot and moves nothing."""
    require_counts(episodes, seed)
    if dry_run and out:
        raise UserError("--dry-run cannot go with --out: it would record actions that nothing took")
    found = Robot(find_robot(robot))
    setting = task_for(found, recipe)
    require_rate("the policy was trained", trained := 1 / setting.dt, rate)
    with leased(found, setting, seed, limits, dry_run) as rollout:
        if out:
            rollout.record(Path(out), env=recipe.name, env_args=dict(recipe.args))
        if not dry_run:
            return play(rollout, policy, episodes)
        with rollout.driving():
            steps = filter(None, [rollout.step(policy) for _ in range(round(trained))])
        commands = [found.named(np.ravel(step.readings["command"])) for step in steps]
        return {"dry_run": True, "rate": trained, "commands": commands}

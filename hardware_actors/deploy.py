"""Running a policy or a pilot on a robot, in this process, without Ray or torch."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..algorithms.policy import Policy
from ..envs.body import Array
from ..envs.recipe import EnvRecipe
from ..envs.task import Task
from ..tracking.errors import UserError
from ..tracking.statistics import summarize
from .body import RobotBody, StillBody
from .check import USUAL_RATE
from .operations import Named, find_robot, guarded
from .robot import Robot
from .rollout import RobotRollout, task_for
from .settings import RunLimits
from .teleoperation import Keyboard, Leader, Pilot, Steering, Sweep

log = logging.getLogger("rollyard")


class ExportedPolicy:
    """The ONNX file that `rollyard export` writes."""

    def __init__(self, path: str | Path) -> None:
        import onnxruntime

        path = Path(path).expanduser()
        path = path / "policy.onnx" if path.is_dir() else path
        if not path.is_file():
            raise UserError(f"{path} does not exist: `rollyard export RUN` writes it")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(path, options)
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.facts = {key: json.loads(metadata[key]) for key in ("env", "env_args", "dt")}
            self.facts["joints"] = json.loads(metadata.get("joints", "null"))
        except Exception as error:  # onnxruntime's errors have no common base
            raise UserError(f"{path} is not a policy that Rollyard exported: {error}") from None
        self.shapes = {node.name: tuple(node.shape[1:]) for node in self._session.get_inputs()}
        self.state_size = math.prod(self.shapes.get("state", (0,)))

    def act(self, obs: Array, state: Array, rng: Any) -> tuple[Array, Array, dict[str, Array]]:
        inputs = {"obs": obs.reshape(1, *self.shapes["obs"]), "state": state}
        action, *memory = self._session.run(None, {name: inputs[name] for name in self.shapes})
        return action.reshape(1, -1), memory[0] if memory else state, {}

    def share(self, envs: slice) -> Self:
        return self


@contextmanager
def leased(
    robot: Robot,
    setting: tuple[Task, list[str], float],
    seed: int = 0,
    limits: RunLimits | None = None,
    dry_run: bool = False,
) -> Iterator[RobotRollout]:
    """A rollout of a task on its joints and at its period."""
    task, joints, dt = setting
    with guarded(robot.file, moving=not dry_run):
        body = (StillBody if dry_run else RobotBody)(robot, joints, dt, limits)
        with closing(RobotRollout(task, body, seed=(seed,))) as rollout:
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
    recording = {"recording": rollout.journal.path} if rollout.journal else {}
    return summarize(figures) | {"steps": rollout.steps} | rollout.counts() | recording


def _require_counts(episodes: int, seed: int) -> None:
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
    found = Robot(find_robot(robot))
    with leased(found, task_for(found, recipe), seed, limits) as rollout:
        name = f"eval-{time.strftime('%Y%m%d-%H%M%S')}-{found.name}.jsonl"
        rollout.record(folder / name, env=recipe.name, env_args=dict(recipe.args))
        return play(rollout, policy, episodes)


def run(
    policy: str | Path,
    robot: Named,
    *,
    episodes: int = 1,
    seed: int = 0,
    rate: float | None = None,
    dry_run: bool = False,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Run an exported policy through the guard. A dry run reads the robot and moves nothing."""
    _require_counts(episodes, seed)
    exported, found = ExportedPolicy(policy), Robot(find_robot(robot))
    facts = exported.facts
    setting = task, joints, dt = task_for(found, EnvRecipe(facts["env"], facts["env_args"]))
    if facts["joints"] not in (None, joints):
        raise UserError(f"the policy moves {facts['joints']}, but its task now moves {joints}")
    for actual in (1 / dt, rate or 1 / dt):
        if not math.isclose(actual, trained := 1 / facts["dt"], rel_tol=1e-3):
            raise UserError(f"the policy was trained at {trained:g} Hz, not at {actual:g} Hz")
    if exported.shapes["obs"] != task.observation_space.shape:
        raise UserError("the task's observations have changed since the policy was trained")
    with leased(found, setting, seed, dry_run=dry_run) as rollout:
        if out:
            rollout.record(Path(out), env=facts["env"], env_args=facts["env_args"])
        if not dry_run:
            return play(rollout, exported, episodes)
        with rollout.driving():
            steps = filter(None, [rollout.step(exported) for _ in range(round(1 / dt))])
        commands = [found.named(np.ravel(step.readings["command"])) for step in steps]
        return {"dry_run": True, "rate": 1 / dt, "commands": commands}


def record(
    robot: Named,
    out: str | Path,
    *,
    leader: Named | None = None,
    keyboard: bool = False,
    seconds: float = 30,
    episodes: int = 1,
    seed: int = 0,
    rate: float | None = None,
) -> dict[str, Any]:
    """Record episodes steered by a leader arm or the keyboard, or else the `excitation`."""
    _require_counts(episodes, seed)
    found = Robot(find_robot(robot))
    found.check_rate(rate := rate or found.file.rate or USUAL_RATE)
    if leader and keyboard:
        raise UserError("choose either --leader or --keyboard")
    if not 1 <= seconds * rate < math.inf:
        raise UserError(f"--seconds: should be at least one step (got {seconds})")
    pilot: Pilot = Sweep(found, 1 / rate, round(seconds * rate), seed)
    if leader:
        pilot = Leader(found, Robot(find_robot(leader)))
    elif keyboard:
        pilot = Keyboard(found)
        log.info("keys: %s. Ctrl-C stops the robot", pilot.keys())
    setting = Steering(pilot, round(seconds * rate)), found.joints, 1 / rate
    with closing(pilot), leased(found, setting, seed) as rollout:
        rollout.record(Path(out), pilot=type(pilot).__name__.lower())
        return play(rollout, pilot, episodes)

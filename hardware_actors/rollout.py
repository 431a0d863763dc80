"""The rollout loop on a robot: one step at a time, each of them recorded."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..algorithms.learner import Request
from ..algorithms.policy import Extras, Policy
from ..algorithms.rollout import Rollout
from ..envs.body import Array
from ..envs.fragment import Fragment
from ..envs.recipe import EnvRecipe
from ..envs.recording import Journal, step_line
from ..envs.task import Task, TaskEnv
from ..tracking.errors import TrainingError
from .body import RobotBody, require_fit
from .faults import LostSight
from .processes import keep_time
from .robot import Robot

BLIND_EPISODES = 5
"""A robot stops after this many episodes in a row in which the camera lost the marker."""
OVERRUN = 1.5
"""A step that takes this many periods is an overrun."""


def task_for(robot: Robot, recipe: EnvRecipe) -> tuple[Task, list[str], float]:
    """An environment's task, with the joints and period of the body that the robot replaces."""
    with closing(recipe.make(1)) as simulated:
        env = require_fit(robot, simulated)
    return env.task, env.body.joints, env.body.dt


@dataclass(frozen=True)
class _Finite:
    """Clipping would turn an infinite choice into a full-scale action."""

    policy: Policy

    @property
    def state_size(self) -> int:
        return self.policy.state_size

    def act(self, obs: Array, state: Array, rng: Any) -> tuple[Array, Array, Extras]:
        action, state, extras = self.policy.act(obs, state, rng)
        if not (np.isfinite(action).all() and np.isfinite(extras.get("choice", 0)).all()):
            raise TrainingError("the policy gave a NaN or infinite action")
        return action, state, extras

    def share(self, envs: slice) -> Policy:
        return self


class RobotRollout:
    def __init__(
        self, task: Task, body: RobotBody, source: str = "", seed: Sequence[int] = (0,)
    ) -> None:
        self.body, self.env = body, TaskEnv(task, body)
        self.source = source or body.robot.name
        self._rollout = Rollout(self.env, seed, source=self.source)
        self.journal: Journal | None = None
        self.steps = self.late = self.overruns = self._blind = 0

    @classmethod
    def open(
        cls, robot: Robot, recipe: EnvRecipe, source: str, seed: Sequence[int], **terms: Any
    ) -> Self:
        """Take the lease. `terms` are `RobotBody`'s `limits`, `trainer` and `holder`."""
        task, joints, dt = task_for(robot, recipe)
        return cls(task, RobotBody(robot, joints, dt, **terms), source, seed)

    def record(self, path: Path, **about: Any) -> None:
        robot, actions = self.body.robot, self.env.actions
        about = {
            "robot": self.source,
            "model": robot.file.model,
            "joints": robot.joints,
            "dt": self.body.dt,
            "action_bounds": [actions.low, actions.high],
            **about,
        }
        self.journal = Journal(path, about)

    def step(
        self, policy: Policy, version: int = 0, seeds: Sequence[int] | None = None
    ) -> Fragment | None:
        """One step, after a reset if one is due. Nothing if the camera lost the marker."""
        request = Request(_Finite(policy), 1, seeds=seeds, version=version)
        try:
            step = self._rollout.run(request, restart=False)
        except BaseException as error:
            self._rollout.abandon()
            self._blind += isinstance(error, LostSight)
            if isinstance(error, LostSight) and self._blind < BLIND_EPISODES:
                return None
            self._blind = 0
            raise
        raw = self.body.raw
        step.readings = {
            name: np.array(value, float).reshape(1, 1, -1) for name, value in raw.items()
        }
        if self.journal:
            self.journal.append(step_line(step))
        self.steps += 1
        self.late += raw.get("late", 0)
        self.overruns += raw["duration"] > OVERRUN * self.body.dt
        self._blind *= not step.episodes
        return step

    def pause(self) -> None:
        """End the episode and hold, still armed."""
        self.body.guard.notify("pause")
        self._rollout.abandon()

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Whatever goes wrong inside stops the robot first."""
        keep_time(real_time=False)
        # A full collection of what the imports left would outlast the guard's deadline.
        gc.freeze()
        try:
            yield
        except BaseException as error:
            self.body.stop(reason_for(error))
            raise
        finally:
            gc.unfreeze()

    def counts(self) -> dict[str, int]:
        bad = self.body.raw.get("bad_replies", 0)
        return {"late_actions": self.late, "overruns": self.overruns, "bad_replies": bad}

    def close(self) -> None:
        self.env.close()
        if self.journal:
            self.journal.close()


def reason_for(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "its run was interrupted"
    return str(error) if isinstance(error, TrainingError) else f"its run raised {error!r}"

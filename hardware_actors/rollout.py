"""The rollout loop on a robot: one step at a time, each of them recorded."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..algorithms.learner import Request
from ..algorithms.policy import Extras, Policy
from ..algorithms.rollout import Rollout
from ..envs.body import Array, Body
from ..envs.fragment import Fragment
from ..envs.recipe import EnvRecipe
from ..envs.recording import Journal, step_line
from ..tracking.errors import TrainingError
from .body import RobotBody
from .faults import LostSight
from .fit import Setting, task_for
from .processes import keep_time
from .robot import Robot
from .teleoperation import Pilot

BLIND_EPISODES = 5
"""A robot stops after this many episodes in a row in which the camera lost the marker."""
OVERRUN = 1.5
"""A step that takes this many periods is an overrun."""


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
        self, setting: Setting, body: RobotBody, source: str = "", seed: Sequence[int] = (0,)
    ) -> None:
        commanded: Body = body
        if setting.stiffness is not None:
            from .tool import ToolBody

            commanded = ToolBody(body, setting.stiffness)
        self.body, self.env = body, setting.env(setting.task, commanded)
        self._rehearsed: set[type] = set()
        self.source = source or body.robot.name
        self._rollout = Rollout(self.env, seed, source=self.source)
        self.journal: Journal | None = None
        self.steps = self.late = self.overruns = self._blind = 0

    @classmethod
    def open(
        cls, robot: Robot, recipe: EnvRecipe, source: str, seed: Sequence[int], **terms: Any
    ) -> Self:
        """Take the lease. `terms` are `RobotBody`'s `limits`, `trainer` and `holder`."""
        setting = task_for(robot, recipe)
        return cls(setting, RobotBody(robot, setting.joints, setting.dt, **terms), source, seed)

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
        self._rehearse(policy)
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
        if step.episodes:
            # The task may take longer over its next start than the guard waits for a command.
            self.body.guard.notify("pause")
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

    def _rehearse(self, policy: Policy) -> None:
        """A first call can compile or import for longer than the guard waits for a command."""
        if type(policy) in self._rehearsed or isinstance(policy, Pilot):
            return
        self._rehearsed.add(type(policy))
        layout = self.env.observations
        obs = np.zeros((1, math.prod(layout.shape)), layout.dtype)
        # No robot gives this observation, so a failure here says nothing.
        with suppress(Exception), np.errstate(all="ignore"):
            policy.act(obs, np.zeros((1, policy.state_size), np.float32), np.random.default_rng(0))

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

"""The simulator worker: some of the run's environments and the loop that steps them."""

import gc
import os
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ..algorithms.learner import Request
from ..algorithms.policy import Policy
from ..algorithms.rollout import Rollout
from ..envs.fragment import Fragment
from ..envs.recipe import EnvRecipe
from ..tracking.errors import TrainingError, UserError
from .parcel import Parcel, identity
from .versions import versions

T = TypeVar("T")
Episodes = dict[str, list[float]]
EVALUATION_BATCH = 32
NICENESS = 15
"""Robots' actors, the learner and Ray's own processes come first."""


def joined(parts: Sequence[Episodes]) -> Episodes:
    names = {name: None for part in parts for name in part}
    return {name: [value for part in parts for value in part.get(name, ())] for name in names}


@contextmanager
def _explained() -> Iterator[None]:
    """Turn a fault in the user's environment into a message that crosses processes intact."""
    try:
        yield
    except (TrainingError, UserError):
        raise
    except Exception as error:
        where = "".join(traceback.format_tb(error.__traceback__, limit=-3))
        raise TrainingError(f"a rollout raised {error!r} at\n{where.rstrip()}") from error


class Evaluator:
    """Plays seeded greedy episodes in environments of its own, so training is not disturbed."""

    def __init__(self, recipe: EnvRecipe) -> None:
        self._recipe = recipe
        self._rollout: Rollout | None = None

    @_explained()
    def play(
        self, policy: Policy, seeds: Sequence[int], on_step: Callable[[], None] | None = None
    ) -> Episodes:
        if not seeds:
            return {}
        if self._rollout is None:
            self._rollout = Rollout(self._recipe.make(min(len(seeds), EVALUATION_BATCH)))
        size = self._rollout.env.num_envs
        requests = (Request(policy, None, seeds[i : i + size]) for i in range(0, len(seeds), size))
        return joined([self._rollout.run(request, False, on_step).episodes for request in requests])

    def close(self) -> None:
        if rollout := self._rollout:
            self._rollout = None
            rollout.env.close()


@dataclass(frozen=True)
class Assignment:
    """What a run's workers run between them."""

    recipe: EnvRecipe
    evaluation: EnvRecipe
    envs: slice
    seed: tuple[int, ...]


@dataclass(frozen=True)
class Share:
    """Some of the run's environments. Their episodes go on for as long as one worker has it."""

    envs: slice
    seed: tuple[int, ...]


@dataclass(frozen=True)
class Greeting:
    node: str
    host: str
    versions: dict[str, str]
    directory: tuple[int, int] | None


@dataclass(frozen=True)
class Effort:
    """What a call has taken, or has taken so far."""

    task: int
    seconds: float
    steps: int

    @property
    def pace(self) -> float:
        return self.seconds / max(self.steps, 1)


def greeting(directory: Path) -> Greeting:
    """What an actor's machine has to say about itself before it gets any work."""
    import ray

    node = ray.get_runtime_context().get_node_id()
    return Greeting(node, socket.gethostname(), versions(), identity(directory))


class Worker:
    """Runs as a Ray actor, or with `workers: 0` in the calling process."""

    def __init__(self) -> None:
        self._parcel: Parcel | None = None
        self._share: Share | None = None
        self._rollout: Rollout | None = None
        self._task: tuple[int, float] | None = None
        self._steps = 0

    def greet(self, directory: Path) -> Greeting:
        return greeting(directory)

    def settle(self, parcel: Parcel) -> None:
        """A call of its own, because the next one's arguments may need these modules."""
        self._parcel = parcel
        parcel.settle()

    @_explained()
    def start(self, job: Assignment, share: Share | None, own_process: bool = False) -> None:
        """Make the environments. A fault in the constructor would look like a dead actor."""
        if parcel := self._parcel:
            job = replace(
                job, recipe=parcel.recipe(job.recipe), evaluation=parcel.recipe(job.evaluation)
            )
        self._recipe, self._evaluator = job.recipe, Evaluator(job.evaluation)
        # Requests can hold the user's own policy classes.
        if str(job.recipe.directory) not in sys.path:
            sys.path.append(str(job.recipe.directory))
        if own_process:
            os.nice(max(NICENESS - os.nice(0), 0))
        if share:
            self._take(share)
        else:
            # Imports and mistakes are over before the others have to wait for this worker.
            job.recipe.make(1).close()
        if own_process:
            # Simulators allocate enough to set off full collections, which would walk all of Ray.
            gc.freeze()

    def _make(self, share: Share) -> Rollout:
        envs = share.envs
        return Rollout(self._recipe.make(envs.stop - envs.start), share.seed, envs.start)

    def _take(self, share: Share) -> Rollout:
        if self._rollout is None or share != self._share:
            self._drop()
            self._rollout, self._share = self._make(share), share
        return self._rollout

    def _drop(self) -> None:
        if rollout := self._rollout:
            self._rollout = None
            rollout.env.close()

    def _count(self) -> None:
        self._steps += 1

    def _timed(self, task: int, work: Callable[[], T]) -> tuple[T, Effort]:
        self._steps, self._task = 0, (task, began := time.monotonic())
        try:
            return work(), Effort(task, time.monotonic() - began, self._steps)
        finally:
            self._task = None

    def pulse(self) -> Effort | None:
        """Answered on a thread of its own, while the work goes on."""
        task = self._task
        return Effort(task[0], time.monotonic() - task[1], self._steps) if task else None

    @_explained()
    def sample(
        self, request: Request, share: Share, task: int = 0, standing_in: bool = False
    ) -> tuple[Fragment, Effort]:
        """While `standing_in` for another worker, it keeps its own episodes for later."""
        rollout = self._make(share) if standing_in else self._take(share)
        try:
            return self._timed(task, lambda: rollout.run(request, on_step=self._count))
        finally:
            if standing_in:
                rollout.env.close()

    def evaluate(
        self, policy: Policy, seeds: Sequence[int], task: int = 0
    ) -> tuple[Episodes, Effort]:
        return self._timed(task, lambda: self._evaluator.play(policy, seeds, self._count))

    def close(self) -> None:
        self._evaluator.close()
        self._drop()

"""The simulator worker: some of the run's environments and the loop that steps them."""

import gc
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ..algorithms.learner import Request
from ..algorithms.policy import Policy
from ..algorithms.rollout import Rollout
from ..envs.fragment import Fragment
from ..envs.recipe import EnvRecipe
from ..tracking.errors import TrainingError, UserError

Episodes = dict[str, list[float]]
EVALUATION_BATCH = 32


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
    def play(self, policy: Policy, seeds: Sequence[int]) -> Episodes:
        if not seeds:
            return {}
        if self._rollout is None:
            self._rollout = Rollout(self._recipe.make(min(len(seeds), EVALUATION_BATCH)))
        size = self._rollout.env.num_envs
        requests = (Request(policy, None, seeds[i : i + size]) for i in range(0, len(seeds), size))
        return joined([self._rollout.run(request, record=False).episodes for request in requests])

    def close(self) -> None:
        if self._rollout:
            self._rollout.env.close()


@dataclass(frozen=True)
class Assignment:
    """What one worker runs."""

    recipe: EnvRecipe
    evaluation: EnvRecipe
    envs: slice
    seed: tuple[int, ...]
    niceness: int = 0
    """The least that the worker's should be, so that robots' actors come first."""


class Worker:
    """Runs as a Ray actor, or with `workers: 0` in the calling process."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._evaluator = assignment, Evaluator(assignment.evaluation)
        self._rollout: Rollout | None = None

    @_explained()
    def start(self, own_process: bool = False) -> None:
        """Make the environments. A fault in the constructor would look like a dead actor."""
        job = self._assignment
        # Requests can hold the user's own policy classes.
        if str(job.recipe.directory) not in sys.path:
            sys.path.append(str(job.recipe.directory))
        os.nice(max(job.niceness - os.nice(0), 0) if job.niceness else 0)
        env = job.recipe.make(job.envs.stop - job.envs.start)
        self._rollout = Rollout(env, job.seed, job.envs.start)
        if own_process:
            # Simulators allocate enough to set off full collections, which would walk all of Ray.
            gc.freeze()

    @_explained()
    def sample(self, request: Request) -> Fragment:
        assert self._rollout
        return self._rollout.run(request)

    def evaluate(self, policy: Policy, seeds: Sequence[int]) -> Episodes:
        return self._evaluator.play(policy, seeds)

    def close(self) -> None:
        self._evaluator.close()
        if self._rollout:
            self._rollout.env.close()

"""A run's workers, behind one interface whether or not they are Ray actors."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import Any

from ..algorithms.learner import Request
from ..algorithms.policy import Policy
from ..envs.fragment import Fragment
from ..tracking.errors import TrainingError, UserError
from .worker import Assignment, Episodes, Worker, joined

log = logging.getLogger("rollyard")
MAX_DEATHS_IN_A_ROW = 3
CLOSE_SECONDS = 10


def split(count: int, parts: int) -> list[slice]:
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


class Pool(ABC):
    """Answers requests in the order in which they were submitted."""

    parallel: bool
    """Whether sampling goes on while the caller does something else."""

    def __init__(self) -> None:
        self.pending: deque[Request] = deque()
        self.dropped_steps = 0
        """Steps that were asked for but will never reach the learner."""

    def submit(self, request: Request) -> None:
        self.pending.append(request)

    @abstractmethod
    def collect(self, patience: float = inf) -> list[Fragment] | None:
        """The answer to the oldest request, in the order of the environments.

        A pool that may have to wait for a person gives None after `patience` seconds.
        """

    @abstractmethod
    def evaluate(self, policy: Policy, seeds: Sequence[int]) -> Episodes: ...

    @abstractmethod
    def close(self) -> None: ...


class LocalPool(Pool):
    parallel = False

    def __init__(self, assignment: Assignment) -> None:
        super().__init__()
        self._worker = Worker(assignment)
        self._worker.start()

    def collect(self, patience: float = inf) -> list[Fragment]:
        return [self._worker.sample(self.pending.popleft())]

    def evaluate(self, policy: Policy, seeds: Sequence[int]) -> Episodes:
        return self._worker.evaluate(policy, seeds)

    def close(self) -> None:
        self._worker.close()


class RayPool(Pool):
    """One actor for each share of the environments. One that dies is replaced."""

    parallel = True

    def __init__(self, assignment: Assignment, count: int) -> None:
        import ray

        super().__init__()
        available = int(ray.cluster_resources().get("CPU", 0))
        if count > available:
            raise UserError(f"workers: {count} need a CPU each, and the cluster has {available}")
        self._actor_class = ray.remote(num_cpus=1)(Worker)
        shares = split(assignment.envs.stop, count)
        self._jobs = [replace(assignment, envs=envs) for envs in shares]
        self._restarts, self._deaths = [0] * count, [0] * count
        self._actors: list[Any] = [None] * count
        self._starts: list[Any] = [None] * count
        self._calls: list[deque[Any]] = [deque() for _ in range(count)]
        for index in range(count):
            self._start(index)
        for index in range(count):
            self._result(index, lambda i: self._starts[i])

    def _start(self, index: int) -> None:
        # A replacement has a seed of its own, so it does not replay its predecessor's episodes.
        job = self._jobs[index]
        job = replace(job, seed=(*job.seed, self._restarts[index]))
        self._actors[index] = actor = self._actor_class.remote(job)
        self._starts[index] = actor.start.remote(own_process=True)  # type: ignore[attr-defined]
        self._calls[index] = deque(actor.sample.remote(r) for r in self.pending)  # type: ignore[attr-defined]

    def _result(self, index: int, call: Callable[[int], Any]) -> Any:
        """Wait for a worker's call. If the worker dies, ask its replacement."""
        import ray
        from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

        while True:
            try:
                if self._deaths[index]:
                    ray.get(self._starts[index])
                return ray.get(call(index))
            except RayTaskError as error:
                raise error.cause from None
            except (RayActorError, ObjectLostError, OutOfMemoryError) as error:
                self._replace(index, error)

    def _replace(self, index: int, cause: Exception) -> None:
        import ray

        self._restarts[index] += 1
        self._deaths[index] += 1
        if self._deaths[index] > MAX_DEATHS_IN_A_ROW:
            raise TrainingError(f"worker {index} keeps dying before it gives data: {cause}")
        log.warning("worker %d died, and a new one takes its place", index)
        envs = self._jobs[index].envs
        if self.pending:
            self.dropped_steps += (self.pending[0].steps or 0) * (envs.stop - envs.start)
        ray.kill(self._actors[index])
        self._start(index)

    def submit(self, request: Request) -> None:
        super().submit(request)
        for actor, calls in zip(self._actors, self._calls, strict=True):
            calls.append(actor.sample.remote(request))

    def collect(self, patience: float = inf) -> list[Fragment]:
        indices = range(len(self._actors))
        fragments = [self._result(index, lambda i: self._calls[i][0]) for index in indices]
        self.pending.popleft()
        for calls in self._calls:
            calls.popleft()
        self._deaths = [0] * len(self._actors)
        return fragments

    def evaluate(self, policy: Policy, seeds: Sequence[int]) -> Episodes:
        shares = split(len(seeds), len(self._actors))
        asked = {a: a.evaluate.remote(policy, seeds[s]) for a, s in zip(self._actors, shares)}  # noqa: B905

        def call(index: int) -> Any:
            actor = self._actors[index]
            return asked.get(actor) or actor.evaluate.remote(policy, seeds[shares[index]])

        return joined([self._result(index, call) for index in range(len(shares))])

    def close(self) -> None:
        import ray

        closing = [actor.close.remote() for actor in self._actors]
        ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
        for actor in self._actors:
            ray.kill(actor)

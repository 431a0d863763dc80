"""A run's workers, behind one interface whether or not they are Ray actors."""

import itertools
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from statistics import median
from typing import Any

from ..algorithms.learner import Request
from ..algorithms.policy import Policy
from ..envs.fragment import Fragment
from ..tracking.errors import TrainingError
from .crew import MAX_DEATHS_IN_A_ROW, Crew, Hand, split
from .parcel import Files
from .worker import Assignment, Effort, Episodes, Share, Worker, joined

TICK_SECONDS = 0.5
SLOW, LAG_SECONDS = 4, 5.0
"""A worker is set aside once it has taken this many times the others' time, for this long."""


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

    def figures(self) -> dict[str, float]:
        return {}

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

    def __init__(self, job: Assignment) -> None:
        super().__init__()
        self._worker, self._share = Worker(), Share(job.envs, job.seed)
        self._worker.start(job, self._share)

    def collect(self, patience: float = inf) -> list[Fragment]:
        return [self._worker.sample(self.pending.popleft(), self._share)[0]]

    def evaluate(self, policy: Policy, seeds: Sequence[int]) -> Episodes:
        return self._worker.evaluate(policy, seeds)[0]

    def close(self) -> None:
        self._worker.close()


@dataclass(eq=False)
class _Part:
    """One worker's piece of a task: some environments, or some evaluation seeds."""

    hand: Hand
    work: Share | Sequence[int]
    call: Any = None
    """None while nobody is working on it, and once it is answered."""
    answer: Any = None
    effort: Effort | None = None
    standing_in: bool = False
    deaths: int = 0


@dataclass(eq=False)
class _Task:
    number: int
    published: Any
    """The request or the policy, in Ray's object store. Each node fetches it once."""
    steps: int
    parts: list[_Part]

    def lag(self, hand: Hand, effort: Effort) -> float:
        """How long a worker has held up the others, if it is slow and not just long at work."""
        others = [p.effort for p in self.parts if p.effort and p.hand is not hand]
        if not (others := [other for other in others if other.steps]):
            return 0
        if any(part.standing_in for part in self.parts):
            return 0
        seconds, pace = median(e.seconds for e in others), median(e.pace for e in others)
        slow = effort.seconds > SLOW * seconds and effort.pace > SLOW * pace
        return effort.seconds - seconds if slow else 0


class RayPool(Pool):
    """Actors share the environments. Every answer is whole, whatever happens to them.

    If one is lost, silent or slow, another plays its piece in new environments, and later
    requests are shared out anew. While all are healthy, nothing here depends on timing.
    """

    parallel = True

    def __init__(self, job: Assignment, count: int | None, files: Files | None = None) -> None:
        super().__init__()
        self._tasks: deque[_Task] = deque()
        self._numbers = itertools.count()
        self.crew = Crew(job, count, files)
        try:
            self.crew.assemble()
            self.crew.deal()
        except BaseException:
            self.crew.close()
            raise

    def figures(self) -> dict[str, float]:
        return {"workers": len(self.crew.ready)}

    def _begin(self, payload: Request | Policy, steps: int, parts: list[_Part]) -> _Task:
        import ray

        self._tasks.append(task := _Task(next(self._numbers), ray.put(payload), steps, parts))
        for part in parts:
            self._send(task, part)
        return task

    def _send(self, task: _Task, part: _Part) -> None:
        actor, arguments = part.hand.actor, (task.published, part.work, task.number)
        if isinstance(part.work, Share):
            part.call = actor.sample.remote(*arguments, part.standing_in)
        else:
            part.call = actor.evaluate.remote(*arguments)

    def submit(self, request: Request) -> None:
        parts = [_Part(hand, hand.share) for hand in self.crew.deal() if hand.share]
        self._begin(request, request.steps or 0, parts)
        super().submit(request)

    def collect(self, patience: float = inf) -> list[Fragment]:
        fragments = self._finish(self._tasks[0])
        self.pending.popleft()
        return fragments

    def evaluate(self, policy: Policy, seeds: Sequence[int]) -> Episodes:
        hands = self.crew.deal()
        shares = zip(hands, split(len(seeds), len(hands)), strict=True)
        parts = [_Part(hand, seeds[share]) for hand, share in shares if seeds[share]]
        return joined(self._finish(self._begin(policy, 0, parts)))

    def _finish(self, task: _Task) -> list[Any]:
        waited = 0.0
        while True:
            self._find_stand_ins()
            began = time.monotonic()
            self._harvest([task], TICK_SECONDS)
            if all(part.effort for part in task.parts):
                break
            self._harvest(self._tasks, 0)
            self.crew.follow()
            # Time for which this process was itself held up says nothing about the workers.
            waited += (tick := min(time.monotonic() - began, 2 * TICK_SECONDS))
            if waited >= TICK_SECONDS:
                self._check_pulses(tick)
        self._tasks.remove(task)
        for part in task.parts if isinstance(task.parts[0].work, Share) else ():
            if part.hand.state == "ready" and part.effort:
                lag = task.lag(part.hand, part.effort)
                part.hand.behind = part.hand.behind + lag if lag else 0
                if part.hand.behind > LAG_SECONDS:
                    self._bench(part.hand, slow=True)
        return [part.answer for part in task.parts]

    def _harvest(self, tasks: Iterable[_Task], timeout: float) -> None:
        import ray

        calls = {part.call: part for task in tasks for part in task.parts if part.call is not None}
        for call in (
            ray.wait(list(calls), num_returns=len(calls), timeout=timeout)[0] if calls else ()
        ):
            if (part := calls[call]).call != call:
                continue
            try:
                part.answer, part.effort = ray.get(call)
                part.call, part.hand.silence = None, 0
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                if (deaths := part.deaths + 1) > MAX_DEATHS_IN_A_ROW:
                    raise TrainingError(
                        f"a worker keeps dying before it gives data: {error}"
                    ) from None
                part.deaths = deaths
                self._lose(part.hand)

    def _check_pulses(self, tick: float) -> None:
        import ray

        lost = self.crew.unresponsive()
        for hand in self.crew.ready:
            if hand.pulse is None:
                hand.pulse = hand.actor.pulse.options(concurrency_group="pulse").remote()
            elif not ray.wait([hand.pulse], timeout=0)[0]:
                hand.silence += tick
                others = any(other.silence < 1 for other in self.crew.ready)
                overdue = hand.silence > hand.tolerance or hand.node in lost
                if overdue and (others or not hand.local):
                    self._bench(hand, slow=False)
            else:
                pulse, hand.pulse, hand.silence = hand.pulse, None, 0
                try:
                    effort = ray.get(pulse)
                except ray.exceptions.RayError:
                    # A worker with work under way is missed where that fails.
                    if not any(p.hand is hand and p.call for t in self._tasks for p in t.parts):
                        self._lose(hand)
                    continue
                lags = (
                    t.lag(hand, effort) for t in self._tasks if effort and t.number == effort.task
                )
                if sum(lags) > LAG_SECONDS and len(self.crew.ready) > 1:
                    self._bench(hand, slow=True)

    def _take_back(self, hand: Hand) -> list[tuple[_Task, _Part]]:
        parts = [(t, p) for t in self._tasks for p in t.parts if p.hand is hand and p.call]
        for task, part in parts:
            part.call = None
            if isinstance(part.work, Share):
                self.dropped_steps += task.steps * (part.work.envs.stop - part.work.envs.start)
        return parts

    def _bench(self, hand: Hand, slow: bool) -> None:
        self._take_back(hand)
        self.crew.bench(hand, slow)

    def _lose(self, hand: Hand) -> None:
        parts = self._take_back(hand)
        if successor := self.crew.replace(hand):
            for task, part in parts:
                if successor.share and part.work == hand.share:
                    part.hand, part.work = successor, successor.share
                    self._send(task, part)

    def _find_stand_ins(self) -> None:
        orphans = [(t, p) for t in self._tasks for p in t.parts if not (p.call or p.effort)]
        if not orphans:
            return
        # The workers of a lost node fall silent together, though not all in the same moment.
        hands = self.crew.deal()
        lost = {part.hand.node for _, part in orphans if not part.hand.local}
        hands = [hand for hand in hands if hand.node not in lost] or hands
        for (task, part), hand in zip(orphans, itertools.cycle(hands)):
            part.hand, part.standing_in = hand, True
            if isinstance(part.work, Share):
                part.work = self.crew.new_share(part.work.envs)
            self._send(task, part)

    def close(self) -> None:
        self.crew.close()

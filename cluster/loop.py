"""The one training loop. It knows no algorithm and no task."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from math import inf, isfinite
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from ..algorithms.learner import Learner
from ..algorithms.registry import restore_policy
from ..algorithms.stored import StoredPolicy
from ..envs.fragment import Fragment
from ..tracking.checkpoints import write_state
from ..tracking.errors import TrainingError
from ..tracking.run import Row, Run
from ..tracking.statistics import means
from .experiment import Experiment
from .interrupts import Interrupts
from .pool import Pool
from .worker import Episodes, joined

if TYPE_CHECKING:
    from .robots import Robots

RECENT_EPISODES = 20
EVALUATION_SHARE = 1 / 20
EVALUATION_SECONDS = 10


@dataclass
class Counters:
    env_steps: int = 0
    """Steps that reached the learner."""
    dropped_steps: int = 0
    """Steps that were asked for but lost with a worker, or left over when training stopped."""
    seconds: float = 0.0
    updates: int = 0
    episodes: int = 0
    recent_returns: list[float] = field(default_factory=list)
    evaluated_steps: int = 0
    """The step count at the last evaluation."""
    evaluation_steps: int = 0
    """How many steps that evaluation took."""
    evaluation: dict[str, float] = field(default_factory=dict)
    """Its figures."""
    unscored: bool = False
    """Whether there has been an update since."""
    recent_episodes: Episodes = field(default_factory=dict)
    """The last `eval.episodes` training episodes, where those stand in for an evaluation."""
    robots: dict[str, Any] = field(default_factory=dict)
    """How many steps of each robot's recording were used and dropped."""


@dataclass(frozen=True)
class Pause:
    """Where a run should rest before its `stop` is reached, to be continued or not."""

    share: float = 1.0
    """Of `stop.steps` or `stop.seconds`."""
    deadline: float = inf
    """A value of `time.time()`."""


class Training:
    def __init__(
        self,
        experiment: Experiment,
        run: Run,
        learner: Learner,
        pool: Pool,
        counters: Counters,
        report: Callable[[Row], None],
        pause: Pause | None = None,
        robots: "Robots | None" = None,
    ) -> None:
        self.experiment, self.run, self.learner, self.pool = experiment, run, learner, pool
        self.counters, self._report, self._robots = counters, report, robots
        self._pause, self._paused = pause or Pause(), False
        self.best: dict[str, Any] | None = None
        """The best evaluation so far."""
        self._interrupts = Interrupts()
        self._sound = True
        self._evaluates = experiment.scored_on != "robot training episodes"
        self._origin = time.perf_counter() - counters.seconds
        self._saved_at, self._next_evaluation_at = counters.seconds, 0.0
        self._dropped_before = counters.dropped_steps

    def finished(self) -> str | None:
        """The `stop` key that has been reached, if any."""
        stop, now = self.experiment.stop, self.counters
        played = len(now.recent_episodes.get("return", ()))
        # One lucky training episode must not end the run.
        trusted = self._evaluates or played >= self.experiment.eval.episodes
        reached = {
            "score": now.evaluation.get("return_mean") if trusted else None,
            "steps": now.env_steps,
            "updates": now.updates,
            "seconds": now.seconds,
        }
        for key, value in reached.items():
            if value is not None and (limit := getattr(stop, key)) is not None and value >= limit:
                return key
        if self.learner.finished:
            return "learner"
        return "pause" if self._paused else None

    def run_to_end(self) -> None:
        """Train until a limit is reached. However it ends, the last sound state is saved."""
        with self._interrupts.watching():
            try:
                self._recall_best()
                self._paused = self._at_pause()
                with self._robots.moving() if self._robots else nullcontext():
                    while not self.finished():
                        self.iterate()
                    # Training may have been cut short between its last update and its score.
                    if self._evaluates and (self.counters.unscored or not self.counters.evaluation):
                        self._log(self._evaluate())
            finally:
                left_over = sum(request.steps or 0 for request in self.pool.pending)
                self.counters.dropped_steps += left_over * self.experiment.envs
                if self._sound:
                    self.save()

    def iterate(self) -> None:
        """Collect one batch and learn from it; evaluate and save when it is time."""
        counters, began = self.counters, self._clock()
        self._fill_queue()
        newest = self.pool.pending[-1] if self.pool.pending else None
        patience = (self.experiment.stop.seconds or inf) - began
        if (fragments := self.pool.collect(patience) if newest else []) is None:
            counters.seconds = self._clock()
            return
        row: Row | None = None
        try:
            with self._interrupts.held():
                if self._robots and newest and self.experiment.envs:
                    fragments += self._robots.exchange(newest)
                row = self._learn(fragments)
            self._paused = self._at_pause() or time.time() >= self._pause.deadline
            if self._evaluates and (self.finished() or self._evaluation_due()):
                row |= self._evaluate()
        finally:
            # An update that counts has its row, also if an interrupt or an error follows it.
            if row is not None:
                counters.seconds = self._clock()
                rate = sum(fragment.steps for fragment in fragments) / (counters.seconds - began)
                self._log(row | {"steps_per_second": round(rate, 1)})
        # Saving early if another iteration would overrun keeps to the interval.
        if 2 * counters.seconds - began - self._saved_at >= self.experiment.checkpoints.seconds:
            self.save()

    def _log(self, figures: Row) -> None:
        counters = self.counters
        row = {
            "env_steps": counters.env_steps,
            "seconds": round(counters.seconds, 3),
            "episode_return": fmean(counters.recent_returns) if counters.episodes else None,
            "episodes": counters.episodes,
            "updates": counters.updates,
            "dropped_steps": counters.dropped_steps,
            **self.pool.figures(),
            **figures,
            **(self._robots.figures(counters.env_steps) if self._robots else {}),
        }
        with self._interrupts.held():
            self.run.log(row)
            self._report(row)

    def _used(self) -> list[float]:
        now = self.counters
        return self.experiment.stop.used(now.env_steps, now.seconds, now.updates)

    def _at_pause(self) -> bool:
        return any(share >= self._pause.share for share in self._used())

    def _clock(self) -> float:
        return time.perf_counter() - self._origin

    def _fill_queue(self) -> None:
        """Keep as many requests ahead as the learner tolerates, within the step budget.

        Which policy collects which batch then depends on no timing, so runs repeat exactly.
        """
        pool, budget = self.pool, (self.experiment.stop.steps or 0) * self._pause.share
        while len(pool.pending) <= (self.learner.lag if pool.parallel else 0):
            asked = sum(request.steps or 0 for request in pool.pending) * self.experiment.envs
            if pool.pending and budget and self.counters.env_steps + asked >= budget:
                return
            if (request := self.learner.request()) is None:
                return
            pool.submit(request)

    def _learn(self, fragments: Sequence[Fragment]) -> Row:
        counters, progress = self.counters, next(iter(self._used()), 0.0)
        self._sound = False
        figures = self.learner.update(fragments, progress)
        faults = [name for name, value in figures.items() if not isfinite(value)]
        faults += [k for k, v in self.learner.policy().arrays().items() if not np.isfinite(v).all()]
        if faults:
            raise TrainingError(
                f"update {counters.updates + 1} made {faults[0]} NaN or infinite. The last good "
                "checkpoint is kept. A lower algorithm.lr or smaller rewards may help."
            )
        self._sound = True
        returns = [value for f in fragments for value in f.episodes.get("return", ())]
        window = max(RECENT_EPISODES, len(returns))
        counters.recent_returns = (counters.recent_returns + returns)[-window:]
        counters.env_steps += sum(fragment.steps for fragment in fragments)
        counters.dropped_steps = self._dropped_before + self.pool.dropped_steps
        counters.episodes += len(returns)
        counters.updates += 1
        counters.unscored = True
        counters.seconds = self._clock()
        if not self._evaluates:
            self._score_training(fragments)
        return dict(figures)

    def _score_training(self, fragments: Sequence[Fragment]) -> None:
        counters, count = self.counters, self.experiment.eval.episodes
        episodes = joined([counters.recent_episodes, *(f.episodes for f in fragments)])
        counters.recent_episodes = {name: values[-count:] for name, values in episodes.items()}
        counters.evaluation = means(counters.recent_episodes)

    def _evaluation_due(self) -> bool:
        counters, budget = self.counters, self.experiment.stop.steps
        gap: float | None = self.experiment.eval.every
        if not gap and self.experiment.eval.robot:
            return False
        if not gap and budget:
            # Counted in steps, so that a run with a step budget also repeats its best checkpoint.
            gap = min(budget / 10, counters.evaluation_steps / EVALUATION_SHARE)
        if gap is None or not counters.env_steps:
            return counters.seconds >= self._next_evaluation_at
        return counters.env_steps - counters.evaluated_steps >= gap

    def _conditions(self) -> dict[str, Any]:
        """What makes two scores comparable."""
        pinned = self.experiment.pinned_evaluation()
        place = {} if self.experiment.envs else {"scored_on": self.experiment.scored_on}
        return {key: pinned[key] for key in ("seed", "episodes", "randomize", "env_args")} | place

    def _score(self, policy: StoredPolicy) -> dict[str, float]:
        settings = self.experiment.eval
        seeds = range(settings.seed, settings.seed + settings.episodes)
        return means(self.pool.evaluate(policy, seeds))

    def _evaluate(self) -> dict[str, float]:
        counters, began, policy = self.counters, self._clock(), self.learner.policy()
        scores = self._score(policy)
        counters.evaluation, counters.evaluated_steps = scores, counters.env_steps
        counters.unscored = False
        counters.evaluation_steps = round(scores["length_mean"] * self.experiment.eval.episodes)
        wait = max(EVALUATION_SECONDS, (self._clock() - began) / EVALUATION_SHARE)
        self._next_evaluation_at = began + wait
        if self.best is None or scores["return_mean"] >= self.best["return_mean"]:
            self._keep_as_best(policy, {"env_steps": counters.env_steps, **scores})
        return {f"eval_{name}": value for name, value in scores.items()}

    def _keep_as_best(self, policy: StoredPolicy, evaluation: dict[str, Any]) -> None:
        self.best = evaluation
        state = {"policy": policy.state(), "evaluation": evaluation}
        write_state(self.run.checkpoints.best, state | {"conditions": self._conditions()})

    def _recall_best(self) -> None:
        if not self.run.checkpoints.best.exists():
            return
        state = self.run.checkpoints.best_if_whole()
        if state and state["conditions"] == self._conditions():
            self.best = state["evaluation"]
            return
        self.best, self.counters.evaluation = None, {}
        # Robots' time is not spent on scoring an old policy again.
        if state and self.experiment.envs:
            policy = restore_policy(state["policy"], Path(self.experiment.directory))
            self._keep_as_best(policy, state["evaluation"] | self._score(policy))

    def save(self) -> None:
        with self._interrupts.held():
            state = {
                "counters": asdict(self.counters),
                "policy": self.learner.policy().state(),
                "learner": self.learner.state(),
            }
            if not self._evaluates:
                # Episodes of several exploring policies cannot rank them, so the newest stands.
                scores = self.counters.evaluation
                figures = {"env_steps": self.counters.env_steps, **scores} if scores else {}
                self._keep_as_best(self.learner.policy(), figures)
            keep = self.experiment.checkpoints.keep
            self.run.checkpoints.save(self.counters.env_steps, state, keep)
            self._saved_at = self.counters.seconds

"""Decides what to train next. It knows neither Tune nor the training loop."""

import time
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from math import inf
from typing import Any

import numpy as np

from ..cluster.experiment import Experiment
from ..cluster.loop import Pause
from ..cluster.session import structural_keys
from ..tracking.errors import TrainingError, UserError
from ..tracking.ledger import Ledger, Trial, trial_run
from ..tracking.run import Run
from . import schedules
from .robots import SharedRobots
from .sampling import tpe_picker
from .settings import SearchSettings
from .space import ATTEMPTS, Picker, Point, Space
from .trial import Job, Outcome

MAX_GRID = 10_000
FRESH_SEEDS = 100_000
"""Finalists' seeds start this far above the sweep's, beyond those of its trials."""


class Planner:
    """Hands out jobs and takes their outcomes. Each decision is in the ledger before it counts."""

    def __init__(self, run: Run, search: SearchSettings, space: Space, ledger: Ledger) -> None:
        self.run, self.search, self.space, self.ledger = run, search, space, ledger
        self._milestones = schedules.milestones(search)
        self._busy: set[str] = set()
        self._origin: float | None = None
        self.robots = SharedRobots(space)
        self.limit = search.trials or inf
        if search.method == "grid":
            self.limit = min(self.limit, len(self._grid))

    @cached_property
    def _grid(self) -> list[Point]:
        points = list(islice(self.space.grid(), MAX_GRID + 1))
        if len(points) > MAX_GRID:
            raise UserError(f"search.space: the grid has more than {MAX_GRID:,} points")
        # Shuffled, so that a budget which ends early still covers the space evenly.
        return [points[i] for i in self._rng(0).permutation(len(points))]

    def _rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.space.base.seed, *keys])

    @property
    def _deadline(self) -> float:
        self._origin = self._origin or time.time() - self.ledger.seconds
        return self._origin + (self.search.seconds or inf)

    def trial(self, name: str) -> Trial:
        return next(t for t in (*self.ledger.trials, *self.ledger.repeats) if t.name == name)

    def experiment(self, trial: Trial) -> Experiment:
        return self.space.experiment(
            trial.overrides | ({"seed": trial.seed} if trial.repeats else {}), trial.seed
        )

    def next_job(self) -> Job | None:
        """None if nothing can start until a job that is under way has ended, or if all is done."""
        if self.robots.shared:
            if self._busy:
                return None
            self.robots.require_ready()
        while (trial := self._waiting() or self._new_trial()) is None:
            if self._busy or not self._move_on():
                return None
        self._busy.add(trial.name)
        self._save()
        share = self._milestones[len(trial.scores)]
        pause = Pause() if trial.repeats else Pause(share, self._deadline)
        cost = "none" if trial.repeats else self.search.cost
        return Job(trial.name, trial_run(self.run, trial), self.experiment(trial), pause, cost)

    def release(self, name: str) -> None:
        """Take back a job whose process was lost, to hand it out again."""
        self._busy.discard(name)

    @property
    def idle(self) -> bool:
        return not self._busy

    def _waiting(self) -> Trial | None:
        late = time.time() >= self._deadline
        for trial in (*self.ledger.trials, *self.ledger.repeats):
            if trial.out_of_time and not late:
                trial.state, trial.out_of_time, self.ledger.finalists = "running", False, []
            if trial.state != "running" or trial.name in self._busy:
                continue
            if late and trial.scores:
                trial.state, trial.out_of_time = "stopped", True
            elif self.search.scheduler != "pbt" or len(trial.copied) == len(trial.scores):
                return trial
        return None

    def _new_trial(self) -> Trial | None:
        trials = self.ledger.trials
        while len(trials) < self.limit and time.time() < self._deadline:
            number, rng = len(trials), self._rng(1, len(trials))
            trial = Trial(f"{number:03}", self.space.base.seed + number, {}, {})
            trial.error = self._place(trial, lambda: self._picker(number, rng))  # noqa: B023
            trials.append(trial)
            self.ledger.finalists = []
            if trial.error is None:
                return trial
            trial.state = "failed"
        return None

    def _picker(self, number: int, rng: np.random.Generator) -> Picker:
        if self.search.method == "grid":
            return lambda variable: self._grid[number][variable.name]
        if self.search.method == "random":
            return lambda variable: variable.draw(rng)
        return tpe_picker(self.space, self.ledger.trials, self.search.cost != "none", rng)

    def _place(self, trial: Trial, picker: Callable[[], Picker]) -> str | None:
        """Give a trial values that go together, or return why none were found."""
        for _ in range(ATTEMPTS):
            trial.point, trial.overrides = self.space.walk(picker())
            try:
                self.space.prove(trial.overrides)
                return None
            except UserError as error:
                cause = str(error)
        return cause

    def record(self, name: str, outcome: Outcome) -> Trial:
        trial, search = self.trial(name), self.search
        self._busy.discard(name)
        if outcome.temporary:
            raise TrainingError(
                f"trial {name}: {outcome.error}. Resume the sweep once that is over."
            )
        if outcome.error:
            trial.state, trial.error = "failed", outcome.error
        else:
            trial.scores.append(outcome.evaluation["return_mean"])
            trial.evaluation, trial.cost = outcome.evaluation, outcome.cost
            trial.env_steps, trial.seconds = outcome.env_steps, outcome.seconds
            trial.solved = outcome.solved
            if outcome.finished:
                trial.state = "finished"
            elif time.time() >= self._deadline or len(trial.scores) == len(self._milestones):
                trial.state, trial.out_of_time = (
                    "stopped",
                    len(trial.scores) < len(self._milestones),
                )
            elif search.scheduler == "asha":
                passed = schedules.passes_rung(trial, self.ledger.trials, search.reduction)
                trial.state = "running" if passed else "stopped"
        self._save()
        return trial

    def _move_on(self) -> bool:
        """With no job under way, begin the next round or the finals. False if all is done."""
        ledger, search = self.ledger, self.search
        if running := [trial for trial in ledger.trials if trial.state == "running"]:
            # A time budget that was later raised can leave some members a round ahead.
            behind = min(len(trial.scores) for trial in running)
            self._next_round([trial for trial in running if len(trial.scores) == behind])
            return True
        if ledger.finalists or not (best := list(filter(ledger.fits, ledger.ranked()))):
            self._save()
            return False
        finalists = {str(trial.overrides): trial for trial in reversed(best)}
        distinct = [trial for trial in best if finalists[str(trial.overrides)] is trial]
        self._save()
        ledger.finalists = [trial.name for trial in distinct[: search.finalists]]
        known = {run.name for run in ledger.repeats}
        for trial in distinct[: search.finalists]:
            for index in range(search.final_seeds):
                if (name := f"{trial.name}-again-{index}") not in known:
                    seed = self.space.base.seed + FRESH_SEEDS + index
                    ledger.repeats.append(
                        Trial(name, seed, {}, trial.overrides, repeats=trial.name)
                    )
        self._save()
        return bool(ledger.finalists)

    def _next_round(self, population: list[Trial]) -> None:
        """The same ledger gives the same copies, so a crash in between does no harm."""
        rng = self._rng(2, len(population[0].scores))
        donors = schedules.donors(population, rng)
        for trial in population:
            donor = donors.get(trial.name, trial)
            if donor is not trial:
                frozen = ["algorithm.name", *structural_keys(self.experiment(donor))]
                if self._place(trial, lambda: schedules.mutation(donor.point, frozen, rng)):  # noqa: B023
                    trial.point, trial.overrides = donor.point, donor.overrides
                schedules.copy_state(trial_run(self.run, donor), trial_run(self.run, trial))
            trial.copied.append(donor.name)
        self._save()

    def _save(self) -> None:
        if self._origin and not self.ledger.finalists:
            self.ledger.seconds = time.time() - self._origin
        self.ledger.write(self.run)

    def config(self, trial: Trial) -> dict[str, Any]:
        """What W&B shows of a trial."""
        keys = {} if trial.error and not trial.scores else self.experiment(trial).to_dict()
        return keys | {"searched": trial.overrides}

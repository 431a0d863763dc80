"""`sweep.json`: all that a sweep has decided and learned. Its trials are runs of their own."""

import json
from dataclasses import dataclass, field
from math import inf
from statistics import fmean
from typing import Any, Literal

from .errors import UserError
from .files import write_text
from .run import Run
from .statistics import mean_interval

State = Literal["running", "stopped", "finished", "failed"]
FINISHED = 1e9
"""More parts than any trial is trained in."""


@dataclass
class Trial:
    name: str
    seed: int
    point: dict[str, float]
    """Where in the space the trial lies."""
    overrides: dict[str, Any]
    """The keys and values that this stands for."""
    state: State = "running"
    scores: list[float] = field(default_factory=list)
    """The evaluation's mean return after each part of its training."""
    evaluation: dict[str, float] = field(default_factory=dict)
    """All figures of the latest evaluation."""
    env_steps: int = 0
    seconds: float = 0.0
    solved: bool = False
    """Whether it reached `stop.score`."""
    out_of_time: bool = False
    """Whether it was stopped by `search.seconds`, and so goes on if that is raised."""
    cost: float | None = None
    error: str | None = None
    repeats: str | None = None
    """For a finalist's run on a fresh seed, the trial that it repeats."""
    copied: list[str] = field(default_factory=list)
    """Under `pbt`, the trial whose state this one took after each round. Its own name if none."""

    @property
    def score(self) -> float | None:
        return self.scores[-1] if self.scores and self.state != "failed" else None

    @property
    def merit(self) -> tuple[float, float]:
        """Higher is better. Scores after different amounts of training cannot be compared.

        So reaching `stop.score` is best, and the fewer steps the better. Then come the other
        finished trials by score, the rest by how far they got and by score, and failures.
        """
        if self.score is None:
            return -inf, 0
        if self.solved:
            return inf, -self.env_steps
        return FINISHED if self.state == "finished" else len(self.scores), self.score


def pareto_front(points: dict[str, tuple[float, float]]) -> list[str]:
    """The names of the (cost, score) points that no other beats in one without losing the other."""
    front: list[str] = []
    for name in sorted(points, key=lambda name: (points[name][0], -points[name][1])):
        if not front or points[name][1] > points[front[-1]][1]:
            front.append(name)
    return front


def _mean_figures(evaluations: list[dict[str, float]]) -> dict[str, float]:
    """Some environments mention a measure only when they have it. No success means a rate of 0."""
    keys = dict.fromkeys(key for figures in evaluations for key in figures)
    rates = {"success_rate": 0.0} if "success_rate" in keys else {}
    filled = [rates | figures for figures in evaluations]
    return {key: fmean(figures[key] for figures in filled if key in figures) for key in keys}


@dataclass
class Ledger:
    id: str
    cost: str = "none"
    cost_limit: float | None = None
    seconds: float = 0.0
    trials: list[Trial] = field(default_factory=list)
    repeats: list[Trial] = field(default_factory=list)
    finalists: list[str] = field(default_factory=list)
    """Empty until the trials are over."""
    importance: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, run: Run) -> "Ledger":
        try:
            data = json.loads(run.sweep_file.read_bytes())
            lists = {key: [Trial(**trial) for trial in data[key]] for key in ("trials", "repeats")}
            return cls(**data | lists)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{run.sweep_file} is missing or damaged ({error})") from None

    def write(self, run: Run) -> None:
        write_text(run.sweep_file, json.dumps(self, default=vars) + "\n")

    def fits(self, trial: Trial) -> bool:
        return not self.cost_limit or (trial.cost or 0) <= self.cost_limit

    def ranked(self) -> list[Trial]:
        """Best first: those within the cost limit, then by merit."""
        scored = [trial for trial in self.trials if trial.score is not None]
        return sorted(scored, key=lambda trial: (self.fits(trial), trial.merit), reverse=True)

    def front(self) -> list[Trial]:
        """The fully trained trials that no other beats in both score and cost, cheapest first."""
        done = {t.name: t for t in self.trials if t.state == "finished" and t.cost is not None}
        names = pareto_front({name: (t.cost or 0, t.scores[-1]) for name, t in done.items()})
        return [done[name] for name in names]

    def standings(self) -> list[dict[str, Any]]:
        """The finalists by their results on fresh seeds, ordered as `merit` orders trials."""
        rows = []
        for trial in (trial for trial in self.ranked() if trial.name in self.finalists):
            runs = [run for run in self.repeats if run.repeats == trial.name]
            done = [run for run in runs if run.state == "finished"]
            returns = [run.scores[-1] for run in done]
            means = _mean_figures([run.evaluation for run in done])
            rows.append(
                {
                    "trial": trial.name,
                    **means,
                    "return_interval": mean_interval(returns),
                    "returns": returns,
                    "failed": sum(run.state == "failed" for run in runs),
                    "solved": sum(run.solved for run in done),
                    "env_steps_mean": fmean(run.env_steps for run in done) if done else 0,
                    "search_score": trial.score,
                    "cost": trial.cost,
                    "overrides": trial.overrides,
                }
            )

        def order(row: dict[str, Any]) -> tuple[float, ...]:
            always_solved = row["solved"] == len(row["returns"])
            last = row["env_steps_mean"] if always_solved else -row["return_mean"]
            return row["failed"], -row["solved"], last

        return sorted(rows, key=order)


def trial_run(sweep: Run, trial: Trial) -> Run:
    return Run(sweep.path / "trials" / trial.name)

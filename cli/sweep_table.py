"""Showing a sweep as it goes, and its result."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..tuning import SweepResult
from ..tuning.watch import SweepProgress
from .output import describe_scores
from .progress import LINE_SECONDS, say_how_to_resume

ROWS = 14


def _short(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _summary(progress: SweepProgress) -> str:
    ledger = progress.ledger
    planned = "" if progress.planned == float("inf") else f" of {progress.planned:.0f}"
    states = Counter(trial.state for trial in ledger.trials)
    text = f"{len(ledger.trials)}{planned} trials" + "".join(
        f", {n} {s}" for s, n in states.items()
    )
    if ledger.finalists:
        done = sum(trial.state != "running" for trial in ledger.repeats)
        text += f"; finalists' runs {done} of {len(ledger.repeats)}"
    return text + "".join(f"; best {trial.score:.2f}" for trial in ledger.ranked()[:1])


def _table(progress: SweepProgress) -> Table:
    """The trials that are training, and below them the best so far."""
    ledger = progress.ledger
    live = [trial for trial in (*ledger.trials, *ledger.repeats) if trial.name in progress.latest]
    trials = [*live, *(trial for trial in ledger.ranked() if trial not in live)][:ROWS]
    keys = list({key: None for trial in trials for key in trial.overrides})
    costs = [] if ledger.cost == "none" else [ledger.cost]
    titles = (
        "trial",
        "state",
        "steps",
        "score",
        *costs,
        *(key.partition(".")[2] or key for key in keys),
    )
    table = Table(box=None, caption=Text(_summary(progress)), caption_justify="left")
    for title in titles:
        table.add_column(Text(title), no_wrap=True)
    for trial in trials:
        steps = progress.latest.get(trial.name, {}).get("env_steps", trial.env_steps)
        cells = (trial.name, trial.state, f"{steps:,}", trial.score, *[trial.cost] * len(costs))
        table.add_row(*(Text(_short(cell)) for cell in (*cells, *map(trial.overrides.get, keys))))
    return table


def follow(work: Callable[..., SweepResult]) -> dict[str, Any]:
    """Call `sweep` or its `resume` under a live table or, off a terminal, occasional lines."""
    console, next_line = Console(stderr=True, markup=False, highlight=False, emoji=False), 0.0
    live = Live(Text("starting"), console=console, auto_refresh=False)
    folders: list[Path] = []

    def show(progress: SweepProgress) -> None:
        nonlocal next_line
        folders[:] = [progress.run] if progress.ledger.trials else []
        if console.is_terminal:
            live.update(_table(progress), refresh=True)
        elif folders and time.monotonic() >= next_line:
            next_line = time.monotonic() + LINE_SECONDS
            console.print(_summary(progress), soft_wrap=True)

    try:
        with live if console.is_terminal else nullcontext():
            return asdict(work(on_progress=show))
    except KeyboardInterrupt:
        for folder in folders:
            say_how_to_resume(console, folder)
        raise


def describe_sweep(result: dict[str, Any]) -> str:
    def line(row: dict[str, Any]) -> str:
        scores = describe_scores(row) if "return_mean" in row else "failed"
        cost = "" if row["cost"] is None else f", cost {_short(row['cost'])}"
        values = " ".join(f"{key}={_short(value)}" for key, value in row["overrides"].items())
        return f"  {row['trial']}: {scores}{cost}\n       {values}"

    states = ", ".join(f"{count} {state}" for state, count in result["trials"].items())
    lines = [f"Trials: {states}, in {result['seconds']:.0f} s."]
    if result["front"]:
        lines += ["Pareto front:", *map(line, result["front"])]
    if result["finalists"]:
        lines += ["Finalists on fresh seeds, best first:", *map(line, result["finalists"])]
    else:
        lines += ["Best trial, whose score is optimistic:", line(result["best"])]
    return "\n".join([*lines, f"Winner: {result['best_file']}"])

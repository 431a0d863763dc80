"""The self-contained HTML report of runs or of a sweep."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .errors import UserError
from .files import write_text
from .ledger import Ledger, trial_run
from .run import Row, Run

HEADLINE = {
    "episode_return": "Training return",
    "eval_return_mean": "Evaluation return",
    "eval_success_rate": "Evaluation success rate",
    "eval_error_mean": "Evaluation error (m)",
}
COUNTERS = {"env_steps", "seconds", "updates", "episodes", "gradient_steps", "dropped_steps"}
COUNTERS |= {"prior_steps"}
NAMED_TRIALS = 5
ROBUSTNESS = "robustness.json"


def report(*runs: str | Path, out: str | Path | None = None) -> Path:
    """Write the report, by default as the first run's `report.html`, and return its path."""
    opened = [Run.open(run) for run in runs]
    sweeps = [run for run in opened if run.sweep_file.exists()]
    if not opened or (sweeps and len(opened) > 1):
        raise UserError("name one sweep, or one or more runs")
    path = Path(out) if out else opened[0].report_file
    if not path.parent.is_dir():
        raise UserError(f"the folder {path.parent} does not exist")
    template, content = (
        ("sweep.html", _sweep(*sweeps)) if sweeps else ("report.html", _runs(opened))
    )
    _render(path, template, content)
    return path


def report_fit(
    path: Path, fit: Row, channels: Sequence[tuple[str, str]], motions: Row, dt: float
) -> None:
    """Write the page of an identification."""
    from .transfer_plots import motion

    _render(path, "fit.html", {"fit": fit, "motion": motion(channels, motions, dt), "runs": []})


def _render(path: Path, template: str, content: dict[str, Any]) -> None:
    from jinja2 import Environment, FileSystemLoader

    pages = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    write_text(path, pages.get_template(template).render(content, figure=_figure))


def _figure(value: Any, form: str, factor: float = 1) -> str:
    return form.format(value * factor) if isinstance(value, int | float) else "\N{EN DASH}"


def _logged(histories: Sequence[list[Row]]) -> dict[str, str]:
    """Each logged key with its title, the headline ones first."""
    keys = {key: key for rows in histories for row in rows for key in row if key not in COUNTERS}
    return {key: title for key, title in HEADLINE.items() if keys.pop(key, None)} | keys


def _runs(runs: list[Run]) -> dict[str, Any]:
    from .plots import curves

    names = [run.path.name for run in runs]
    if len(set(names)) < len(names):
        names = [str(run.path) for run in runs]
    histories = {name: run.metrics() for name, run in zip(names, runs, strict=True)}
    titles = _logged(list(histories.values()))
    return {
        "runs": [_facts(name, run, histories[name]) for name, run in zip(names, runs, strict=True)],
        "headline": curves(histories, {k: v for k, v in titles.items() if k in HEADLINE}, 2),
        "details": curves(histories, {k: v for k, v in titles.items() if k not in HEADLINE}, 3),
    }


def _sweep(run: Run) -> dict[str, Any]:
    from . import plots

    ledger = Ledger.read(run)
    ranked = ledger.ranked()
    trials = [*ranked, *(trial for trial in ledger.trials if trial.score is None)]
    histories = [trial_run(run, trial).metrics() for trial in trials]
    titles = {key: title for key, title in _logged(histories).items() if key in HEADLINE}
    named = {
        trial.name: rows for trial, rows in zip(ranked[:NAMED_TRIALS], histories, strict=False)
    }
    return {
        "runs": [_facts(run.path.name, run, [])],
        "ledger": ledger,
        "trials": trials,
        "finalists": ledger.standings(),
        "keys": list({key: None for trial in trials for key in trial.overrides}),
        "plots": {
            "Curves": plots.curves(named, titles, 2, histories[len(named) :]),
            "Score against cost": plots.front(ledger),
            "Parameter importance": plots.importance_bars(ledger.importance),
            "Parallel coordinates": plots.parallel_coordinates(ranked),
        },
    }


def _facts(name: str, run: Run, rows: list[Row]) -> dict[str, Any]:
    from .transfer_plots import robustness

    view = run.path / ROBUSTNESS
    scored = [row for row in rows if "eval_return_mean" in row]
    video = run.video_file.read_bytes() if run.video_file.exists() else b""
    return {
        "name": name,
        "last": rows[-1] if rows else {"env_steps": 0, "seconds": 0},
        "best": max(scored, key=lambda row: row["eval_return_mean"], default={}),
        "experiment": run.experiment_file.read_text(encoding="utf-8", errors="replace"),
        "session": run.last_session(),
        "video": base64.b64encode(video).decode(),
        "robustness": view.exists() and robustness(json.loads(view.read_bytes())),
    }

"""The self-contained HTML report of one or more runs."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .errors import UserError
from .files import write_text
from .run import Row, Run

HEADLINE = {
    "episode_return": "Training return",
    "eval_return_mean": "Evaluation return",
    "eval_success_rate": "Evaluation success rate",
    "eval_error_mean": "Evaluation error (m)",
}
COUNTERS = {"env_steps", "seconds", "updates", "episodes", "gradient_steps", "dropped_steps"}
MAX_POINTS = 400


def report(*runs: str | Path, out: str | Path | None = None) -> Path:
    """Write the report, by default as the first run's `report.html`, and return its path."""
    from jinja2 import Environment

    if not runs:
        raise UserError("name at least one run")
    opened = [Run.open(run) for run in runs]
    names = [run.path.name for run in opened]
    if len(set(names)) < len(names):
        names = [str(run.path) for run in opened]
    histories = [run.metrics() for run in opened]
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    logged = {key: None for rows in histories for row in rows for key in row}
    others = {key: key for key in logged if key not in HEADLINE.keys() | COUNTERS}
    page = (Environment(autoescape=True).from_string(template)).render(
        runs=list(map(_facts, names, opened, histories)),
        headline=_plot(names, histories, {k: v for k, v in HEADLINE.items() if k in logged}, 2),
        details=_plot(names, histories, others, 3),
    )
    path = Path(out) if out else opened[0].report_file
    if not path.parent.is_dir():
        raise UserError(f"the folder {path.parent} does not exist")
    write_text(path, page)
    return path


def _facts(name: str, run: Run, rows: list[Row]) -> dict[str, Any]:
    scored = [row for row in rows if "eval_return_mean" in row]
    video = run.video_file.read_bytes() if run.video_file.exists() else b""
    return {
        "name": name,
        "last": rows[-1] if rows else {"env_steps": 0, "seconds": 0},
        "best": max(scored, key=lambda row: row["eval_return_mean"], default={}),
        "experiment": run.experiment_file.read_text(encoding="utf-8", errors="replace"),
        "session": run.record()["sessions"][-1],
        "video": base64.b64encode(video).decode(),
    }


def _curve(rows: list[Row], key: str) -> Any:
    """Steps and values. A long curve is averaged in bins."""
    points = np.array([(r["env_steps"], r[key]) for r in rows if r.get(key) is not None], float)
    if len(points) > MAX_POINTS:
        points = np.array([part.mean(axis=0) for part in np.array_split(points, MAX_POINTS)])
    return points.reshape(-1, 2).T


def _plot(
    names: Sequence[str], histories: Sequence[list[Row]], titles: dict[str, str], columns: int
) -> str:
    """A grid of curves as a base64 SVG."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    if not titles:
        return ""
    lines = -(-len(titles) // columns)
    height = lines * 6.4 / columns
    figure = Figure(figsize=(11, height))
    margins = {"left": 0.06, "right": 0.98, "top": 1 - 0.35 / height, "bottom": 0.5 / height}
    grid = figure.add_gridspec(lines, columns, hspace=0.25 * columns - 0.05, wspace=0.25, **margins)
    for cell, (key, title) in zip(grid, titles.items(), strict=False):  # type: ignore[call-overload]
        axes = figure.add_subplot(cell)
        for rows in histories:
            steps, values = _curve(rows, key)
            axes.plot(steps, values, marker="o" if len(steps) < 40 else "", markersize=3)
        axes.set_title(title, loc="left", fontsize=11, parse_math=False)
        axes.set_xlabel("environment steps", color="0.4", fontsize=9)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    if len(names) > 1:
        for label in figure.axes[0].legend(figure.axes[0].lines, names, frameon=False).get_texts():
            label.set_parse_math(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return base64.b64encode(image.getvalue()).decode()

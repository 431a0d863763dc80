"""The report's figures, each as a base64 SVG."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from .ledger import Ledger, Trial
from .run import Row

MAX_POINTS = 400
WIDTH = 11
CLOCKS = {"env_steps": "environment steps", "updates": "updates"}
STYLE: Any = {
    "text.parse_math": False,  # labels are users' text
    "svg.fonttype": "none",  # the browser has fonts for every script
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.labelcolor": "0.4",
    "axes.labelsize": 9,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


def svg(figure: Figure) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="svg")
    return base64.b64encode(image.getvalue()).decode()


def _curve(rows: list[Row], clock: str, key: str) -> Any:
    """Steps and values. A long curve is averaged in bins."""
    points = np.array([(r[clock], r[key]) for r in rows if r.get(key) is not None], float)
    if len(points) > MAX_POINTS:
        points = np.array([part.mean(axis=0) for part in np.array_split(points, MAX_POINTS)])
    return points.reshape(-1, 2).T


@mpl.rc_context(STYLE)
def curves(
    named: Mapping[str, list[Row]],
    titles: dict[str, str],
    columns: int,
    others: Sequence[list[Row]] = (),
) -> str:
    """A grid with a panel for each title. `others` are drawn in grey, without names."""
    if not titles:
        return ""
    stepped = any(rows[-1]["env_steps"] for rows in (*others, *named.values()) if rows)
    clock = "env_steps" if stepped else "updates"
    lines = -(-len(titles) // columns)
    height = lines * 6.4 / columns
    figure = Figure(figsize=(WIDTH, height))
    margins = {"left": 0.06, "right": 0.98, "top": 1 - 0.35 / height, "bottom": 0.5 / height}
    grid = figure.add_gridspec(lines, columns, hspace=0.25 * columns - 0.05, wspace=0.25, **margins)
    for index, (key, title) in enumerate(titles.items()):
        axes = figure.add_subplot(grid[index], title=title, xlabel=CLOCKS[clock])
        for number, rows in enumerate((*others, *named.values()), -len(others)):
            steps, values = _curve(rows, clock, key)
            colour, marker = f"C{number}" if number >= 0 else "0.8", "o" if len(steps) < 40 else ""
            axes.plot(steps, values, color=colour, marker=marker, markersize=3)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=5)
    if len(named) + len(others) > 1 and named:
        figure.axes[0].legend(figure.axes[0].lines[len(others) :], list(named))
    return svg(figure)


@mpl.rc_context(STYLE)
def importance_bars(shares: Mapping[str, float]) -> str:
    if not shares:
        return ""
    figure = Figure(figsize=(WIDTH, 0.8 + 0.3 * len(shares)), layout="constrained")
    axes = figure.add_subplot(xlabel="share in what sets the best trials apart")
    axes.barh(list(shares)[::-1], list(shares.values())[::-1])
    return svg(figure)


def _positions(values: list[Any]) -> tuple[list[float], dict[float, str]]:
    """Heights from 0 to 1 for one axis of values, and its labels. A missing value is NaN."""
    present = [value for value in values if value is not None]
    if all(type(value) in (int, float) for value in present) and len(set(present)) > 1:
        low, high = min(present), max(present)
        scale: Any = np.log if low > 0 and high > 20 * low else float
        span = scale(high) - scale(low)
        heights = [np.nan if v is None else (scale(v) - scale(low)) / span for v in values]
        middle = (low * high) ** 0.5 if scale is np.log else (low + high) / 2
        return heights, {0: f"{low:.4g}", 0.5: f"{middle:.3g}", 1: f"{high:.4g}"}
    ordered = sorted(present, key=lambda v: (sum(v), "") if _is_widths(v) else (0, str(v)))
    names = list(dict.fromkeys(map(str, ordered)))
    levels = {name: i / (len(names) - 1) if len(names) > 1 else 0.5 for i, name in enumerate(names)}
    heights = [np.nan if value is None else levels[str(value)] for value in values]
    shown = names[:: -(-len(names) // 12)] if names else []
    return heights, {levels[name]: name[:24] for name in shown}


def _is_widths(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, int) for item in value)


@mpl.rc_context(STYLE | {"axes.grid": False})
def parallel_coordinates(ranked: Sequence[Trial]) -> str:
    """A line through each trial's values and score. Better trials are darker."""
    if len(ranked) < 2:
        return ""
    keys = list({key: None for trial in ranked for key in trial.overrides})
    columns = {key: [trial.overrides.get(key) for trial in ranked] for key in keys}
    heights, labels = zip(
        *map(_positions, [*columns.values(), [t.score for t in ranked]]), strict=True
    )
    figure = Figure(figsize=(WIDTH, 4.2), layout="constrained")
    axes = figure.add_subplot(yticks=[], frame_on=False, xlim=(-0.1, len(keys) + 0.4))
    for rank in reversed(range(len(ranked))):
        colour = mpl.colormaps["viridis"](0.95 * rank / (len(ranked) - 1))
        line = [column[rank] for column in heights]
        axes.plot(line, color=colour, linewidth=2.5 if rank < 3 else 1, marker=".", alpha=0.8)
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    for x, ticks in enumerate(labels):
        axes.axvline(x, color="0.5", linewidth=1)
        for y, text in ticks.items():
            axes.text(x + 0.03, y, text, fontsize=8, va="center", bbox=box)
    axes.set_xticks(
        range(len(keys) + 1), [k.replace(".", ".\n", 1) for k in (*keys, "score")], fontsize=9
    )
    return svg(figure)


@mpl.rc_context(STYLE)
def front(ledger: Ledger) -> str:
    if not (best := ledger.front()):
        return ""
    figure = Figure(figsize=(WIDTH, 4), layout="constrained")
    label = "seconds per action" if ledger.cost == "latency" else "weights in the policy"
    axes = figure.add_subplot(xlabel=label, ylabel="evaluation return", xscale="log")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter("")
    axes.xaxis.set_major_locator(mpl.ticker.LogLocator(subs=(1, 2, 5)))
    for state, look, name in (("stopped", "0.75", "stopped early"), ("finished", "C0", "finished")):
        points = np.array([(t.cost, t.score) for t in ledger.ranked() if t.state == state], float)
        axes.scatter(*points.reshape(-1, 2).T, color=look, label=name)
    costs, scores = np.array([(trial.cost, trial.score) for trial in best], float).T
    axes.step(costs, scores, "o-", where="post", color="C1", label="front")
    for trial, cost, score in zip(best, costs, scores, strict=True):
        axes.annotate(trial.name, (cost, score), (4, -12), textcoords="offset points", fontsize=8)
    if ledger.cost_limit:
        axes.axvline(ledger.cost_limit, color="C3", linestyle="--", label="limit")
    axes.legend()
    return svg(figure)

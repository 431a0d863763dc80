"""Figures on how well a simulator or a policy carries over: fitted motion, and robustness."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from .files import replacing
from .plots import STYLE, WIDTH, svg

SHOWN_SECONDS = 15
COLOURS = {"real": "0.1", "nominal": "C1", "fitted": "C0"}


@mpl.rc_context(STYLE)
def motion(channels: Sequence[tuple[str, str]], motions: Mapping[str, Any], dt: float) -> str:
    """For each channel, the motion, and beside it each simulator's error."""
    figure = Figure(figsize=(WIDTH, 1.7 * len(channels) + 0.4), layout="constrained")
    grid = figure.subplots(len(channels), 2, sharex=True, squeeze=False)
    shown = {name: values[: round(SHOWN_SECONDS / dt)] for name, values in motions.items()}
    times = np.arange(len(shown["real"])) * dt
    for column, (channel, (left, right)) in enumerate(zip(channels, grid, strict=True)):
        left.set_title(" ".join(channel))
        right.set_title("simulated minus real")
        for name, values in shown.items():
            style = {"color": COLOURS[name], "linewidth": 2.5 if name == "real" else 1}
            left.plot(times, values[:, column], label=name, **style)
            if name != "real":
                right.plot(times, (values - shown["real"])[:, column], **style)
    for axes in grid[-1]:
        axes.set_xlabel("seconds")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper left", ncols=3)
    return svg(figure)


@mpl.rc_context(STYLE)
def robustness(view: Mapping[str, Any]) -> str:
    """A panel for each key, with the trained range shaded."""
    lines = -(-len(view) // 3)
    figure = Figure(figsize=(WIDTH, 2.4 * lines), layout="constrained")
    grid = figure.subplots(lines, 3, sharey=True, squeeze=False)
    for axes, (key, curve) in zip(grid.flat, view.items(), strict=False):
        values, scores = np.array([(x["value"], x["return_mean"]) for x in curve["points"]]).T
        axes.plot(values, scores, marker="o", markersize=3)
        if all(intervals := [point["return_interval"] for point in curve["points"]]):
            axes.fill_between(values, *np.transpose(intervals), alpha=0.25, linewidth=0)
        if curve["trained"]:
            axes.axvspan(*curve["trained"], color="C2", alpha=0.15)
        axes.set(title=key, xlabel=curve["unit"])
        axes.locator_params(nbins=5)
    for axes in grid[:, 0]:
        axes.set_ylabel("return")
    for axes in grid.flat[len(view) :]:
        axes.remove()
    return svg(figure)


@mpl.rc_context(STYLE)
def draw_costs(attack: Mapping[str, Any], path: Path) -> None:
    """Cost against an adversary's strength, as a PNG file."""
    columns = {key: [row[key] for row in attack["levels"]] for key in attack["levels"][0]}
    unit = "N" if attack["channel"] == "push" else "share of half the action range"
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel=f"strength ({unit})", ylabel="cost (minus the return)")
    axes.plot(columns["strength"], columns["cost"], "o-", label="trained adversary")
    if attack["episodes"] > 1:
        low, high = zip(*columns["cost_interval"], strict=True)
        axes.fill_between(columns["strength"], low, high, alpha=0.2)
    axes.plot(columns["strength"], columns["random_cost"], "o--", color="0.6", label="random")
    axes.legend()
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=120)

"""Scores with their uncertainty."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% confidence interval for the mean. One value has none."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    half = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / len(values) ** 0.5
    return [float(np.mean(values) - half), float(np.mean(values) + half)]


def means(episodes: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """`return_mean`, `length_mean` and, of the task's measures, `success_rate` or `NAME_mean`."""
    keys = (key for key in episodes if key not in ("env", "success") and "probe_" not in key)
    figures = {f"{key}_mean": float(np.mean(episodes[key])) for key in keys}
    if "success" in episodes:
        # Some environments mention success only when they have it.
        figures["success_rate"] = sum(episodes["success"]) / len(episodes["return"])
    return figures


def summarize(episodes: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    returns = episodes["return"]
    return {"episodes": len(returns), **means(episodes), "return_interval": mean_interval(returns)}

"""Keeping standard output for a command's result."""

import json
from collections.abc import Callable
from math import inf
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Dotted keys, as in stop.seconds=60."),
]


def present(work: Callable[[], Any], as_json: bool, describe: Callable[[Any], str]) -> None:
    """Run `work` and print its result. Whatever it prints itself goes to standard error."""
    from ..envs.native import redirected

    with redirected(1, 2):
        result = work()
    print(json.dumps(result, indent=2, default=str) if as_json else describe(result))


def describe_scores(scores: dict[str, Any]) -> str:
    text = f"return {scores['return_mean']:.2f}"
    if interval := scores.get("return_interval"):
        text += f" (95% interval {interval[0]:.2f} to {interval[1]:.2f})"
    if "success_rate" in scores:
        text += f", success {scores['success_rate']:.1%}"
    if "error_mean" in scores:
        text += f", error {1000 * scores['error_mean']:.1f} mm"
    return text


def describe_adversary(result: dict[str, Any]) -> str:
    lines = [f"{'strength':>10}{'cost':>12}{'if random':>12}"]
    for row in result["levels"]:
        success = f"   success {row['success_rate']:.1%}" if "success_rate" in row else ""
        lines.append(
            f"{row['strength']:10.3g}{row['cost']:12.2f}{row['random_cost']:12.2f}{success}"
        )
    return "\n".join((*lines, f"Plot: {result['plot']}"))


def describe_robustness(view: dict[str, Any]) -> str:
    lines = []
    for key, curve in view.items():
        low, high = curve["trained"] or (-inf, inf)
        lines.append(f"{key} ({curve['unit']})")
        for point in curve["points"]:
            beyond = "" if low - 1e-9 <= point["value"] <= high + 1e-9 else ", beyond training"
            lines.append(f"  {point['value']:8.3g}  {describe_scores(point)}{beyond}")
    return "".join(f"{line}\n" for line in lines)

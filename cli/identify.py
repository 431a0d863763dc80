"""`rollyard identify`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from .output import Json, present


def identify(
    experiment: Annotated[
        str, typer.Argument(metavar="PRESET|FILE", help="Its `randomize` block says what to fit.")
    ],
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="LOG... [KEY=VALUE]...", help="Recordings, runs or CSV files."),
    ],
    out: Annotated[Path, typer.Option(help="A folder for the results.")] = Path("identified"),
    margin: Annotated[float, typer.Option(help="Widen by this share of each old range.")] = 0.05,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to simulate on.")] = None,
    as_json: Json = False,
) -> None:
    """Fit simulator parameters to logs of a robot, and write an experiment to train."""
    from .. import cluster

    logs = [text for text in arguments if "=" not in text or Path(text).exists()]
    overrides = [text for text in arguments if text not in logs]
    work = partial(cluster.identify, experiment, logs, overrides, out=out, address=address)
    present(partial(work, margin=margin), as_json, _describe)


def _describe(fit: dict[str, Any]) -> str:
    width, lines = max(len(x["key"]) for x in fit["parameters"]), []
    for x in fit["parameters"]:
        low, high = x["interval"]
        found = f"{x['value']:.4g} {x['unit']} ({low:.3g} to {high:.3g})"
        limit = ", at the limit of its range: widen that" if x["at_limit"] else ""
        lines.append(
            f"{x['key']:{width}}  {found + limit if x['determined'] else 'not determined'}"
        )
    for kind, error in fit["held_out_error"].items():
        lines.append(
            f"Held-out {kind} error: {error['fitted']:.3g} (nominal: {error['nominal']:.3g})"
        )
    return "\n".join([*lines, f"Plots: {fit['report']}", f"To train: {fit['experiment']}"])

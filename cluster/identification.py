"""`identify`: from logs of a robot to an experiment that is randomized around the fit."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from ..envs import identification
from ..envs.body import Array
from ..envs.playback import Playback
from ..tracking.errors import UserError
from ..tracking.files import to_yaml, write_text
from ..tracking.report import report_fit
from .experiment import Experiment, Overrides, Source, load_experiment
from .local_ray import connected, cores
from .parcel import Files, Parcel, identity

FILES = ("identified.yaml", "fit.json", "report.html")
MARGIN = 0.05


def _simulate(
    playback: Playback, share: Array, directory: tuple[int, int] | None, parcel: Parcel | None
) -> Array | None:
    """None if this machine needs the user's files first."""
    if identity(playback.recipe.directory) == directory:
        return playback(share)
    return replace(playback, recipe=parcel.recipe(playback.recipe))(share) if parcel else None


@contextmanager
def _spread(experiment: Experiment, address: str | None) -> Iterator[tuple[Any, int]]:
    """A `map` over the experiment's workers, and how many those are."""
    if experiment.workers == 0 and not address:
        yield map, 1
        return
    wanted = cores() if experiment.workers == "auto" else experiment.workers
    with connected(address, max(cores(), wanted)):
        import ray

        simulate: Any = ray.remote(num_cpus=1)(_simulate)
        files, parcel = Files(experiment.to_dict()), None

        def run(playback: Playback, shares: Iterable[Array]) -> list[Array]:
            nonlocal parcel
            shares, seen = list(shares), identity(files.directory)
            try:
                found = ray.get([simulate.remote(playback, x, seen, parcel) for x in shares])
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            if all(readings is not None for readings in found):
                return list(found)
            parcel = ray.put(files.parcel)
            return run(playback, shares)

        everything = int(ray.cluster_resources().get("CPU", 1))
        yield run, everything if experiment.workers == "auto" else max(wanted, 1)


def identify(
    source: Source,
    logs: Sequence[str | Path],
    overrides: Overrides = (),
    *,
    out: str | Path = "identified",
    margin: float = MARGIN,
    address: str | None = None,
) -> dict[str, Any]:
    """Fit the parameters that an experiment randomizes to recordings, runs or CSV files.

    Writes `identified.yaml`, `fit.json` and `report.html` into `out`. Each new range is the
    estimate's interval, widened on both sides by `margin` times the old range.
    """
    experiment, folder = load_experiment(source, overrides), Path(out).expanduser()
    if not 0 <= margin <= 1:
        raise UserError(f"margin: should be between 0 and 1 (got {margin})")
    if folder.is_file() or any((folder / name).exists() for name in FILES):
        raise UserError(f"{folder} already holds results: choose another --out")
    paths = [Path(log).expanduser() for log in ([logs] if isinstance(logs, str | Path) else logs)]
    paths = [file for path in paths for file in sorted(path.glob("robots/*.jsonl")) or [path]]
    problem = identification.Identification(experiment.recipe(), paths)
    with threadpool_limits(1, "blas"), _spread(experiment, address) as (run, parts):
        fit = problem.fit(margin, run, parts)
    keys = experiment.to_dict() | {"randomize": fit.randomize}
    result = {
        "experiment": str(folder / FILES[0]),
        "report": str(folder / FILES[2]),
        "data_seconds": fit.seconds,
        "held_out_error": fit.errors(),
        "parameters": list(map(asdict, fit.estimates)),
        "undetermined": [x.key for x in fit.estimates if not x.determined],
        "at_limit": [x.key for x in fit.estimates if x.at_limit],
        "randomize": fit.randomize,
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from None
    write_text(folder / FILES[0], to_yaml(keys))
    write_text(folder / FILES[1], json.dumps(result, indent=2))
    report_fit(folder / FILES[2], result, fit.channels, fit.held_out, fit.dt)
    return result

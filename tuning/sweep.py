"""`sweep` and its `resume`: everything that happens around the trials."""

import json
import secrets
import shutil
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from ..cluster import jobs
from ..cluster.experiment import (
    Experiment,
    Overrides,
    Source,
    load_experiment,
    parse_overrides,
    read_experiment,
)
from ..cluster.local_ray import connected, cores
from ..cluster.parcel import Files
from ..cluster.results import export_if_possible
from ..cluster.session import new_folder, session_facts
from ..tracking.errors import TrainingError, UserError
from ..tracking.files import replacing
from ..tracking.ledger import Ledger, trial_run
from ..tracking.report import report
from ..tracking.run import Run
from ..tracking.settings import parse
from .planner import Planner
from .sampling import importance
from .settings import SearchSettings
from .space import Space
from .watch import SweepProgress, Watcher

Listener = Callable[[SweepProgress], None]
RESUMABLE = ("search.trials", "search.seconds", "wandb", "directory")


@dataclass(frozen=True)
class SweepResult:
    run: Path
    best_file: Path
    """The winner's complete experiment."""
    best: dict[str, Any]
    """The winner's `trial`, its searched `overrides` and its scores, from fresh seeds."""
    finalists: list[dict[str, Any]]
    front: list[dict[str, Any]]
    """With `search.cost`: the trials that no other beats in both score and cost."""
    trials: dict[str, int]
    """How many are `finished`, were `stopped` early, or `failed`."""
    seconds: float


def sweep(
    source: Source,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
    on_progress: Listener | None = None,
) -> SweepResult:
    """Search an experiment's `search` block, into a new folder. Errors are as for `train`."""
    given = read_experiment(source, overrides)
    run = Run(out or new_folder(source, load_experiment(given)))
    run.require_vacant()
    return _conduct(run, given, None, address, on_progress)


def resume(
    run: str | Path,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    on_progress: Listener | None = None,
) -> SweepResult:
    """Continue a sweep. Raising `search.trials` or `search.seconds` extends a finished one."""
    folder = Run.open(run)
    for key in (changes := parse_overrides(overrides)):
        if not any(f"{key}.".startswith(f"{allowed}.") for allowed in RESUMABLE):
            raise UserError(f"{key}: resuming a sweep can only change {', '.join(RESUMABLE)}")
    given = read_experiment(folder.experiment_file, changes)
    if "search.trials" in changes and given["search"].get("scheduler") == "pbt":
        raise UserError("search.trials: a population cannot change its size")
    return _conduct(folder, given, Ledger.read(folder), address, on_progress)


def submit(
    source: Source,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
) -> jobs.Job:
    """Sweep as a job on a cluster. The rest of `rollyard.cluster.jobs` applies to it."""
    return jobs.submit(source, overrides, out=out, address=address, check_search=_checked)


def _checked(
    given: dict[str, Any], address: str | None
) -> tuple[SearchSettings, Space, list[Experiment]]:
    search = parse(SearchSettings, given.get("search") or {}, "search")
    space = Space(given, search.space, address)
    examples = space.check()
    if search.scheduler != "none" and not space.base.stop.used(0, 0, 0):
        raise UserError(f"search.scheduler: {search.scheduler} needs stop.steps or stop.seconds")
    return search, space, examples


def _conduct(
    run: Run,
    given: dict[str, Any],
    earlier: Ledger | None,
    address: str | None,
    on_progress: Listener | None,
) -> SweepResult:
    ledger = earlier or Ledger(secrets.token_hex(4))
    search, space, examples = _checked(given, address)
    base = space.base
    search.space, ledger.cost, ledger.cost_limit = space.dimensions, search.cost, search.cost_limit
    planner, facts = (
        Planner(run, search, space, ledger),
        session_facts(base, space.spec, space.files),
    )
    stored = space.stored() | {"search": search.model_dump(mode="json")}
    stored["search"]["space"] = {
        key: rule.model_dump(mode="json", exclude_defaults=True)
        for key, rule in search.space.items()
    }
    # Loading Tune takes seconds, which the wait for Ray can hide.
    with ThreadPoolExecutor(1) as background:
        import ray

        loading = background.submit(import_module, f"{__package__}.on_tune")
        with run.locked(), Watcher(planner, on_progress) as watcher:
            if earlier is None:
                run.require_vacant()
            files = Files(stored) if address or ray.is_initialized() else None
            with connected(address, cores(), punctual=bool(base.robots)):
                on_tune = loading.result()
                resources = on_tune.reserve(examples, planner.robots.attached())
                ledger.write(run)
                run.begin_session(stored, facts)
                on_tune.execute(planner, resources, watcher.poll, files)
            watcher.poll(now=True)
            return _conclude(planner, watcher, stored)


def _conclude(planner: Planner, watcher: Watcher, config: dict[str, Any]) -> SweepResult:
    run, ledger = planner.run, planner.ledger
    ledger.importance = importance(planner.space, ledger.trials)
    ledger.write(run)
    report(run.path)
    ranked, finalists = ledger.ranked(), ledger.standings()
    if not ranked:
        raise TrainingError(f"every trial failed. The last one's cause: {ledger.trials[-1].error}")
    if not ledger.fits(ranked[0]):
        cheapest = min(trial.cost or 0 for trial in ranked)
        raise TrainingError(
            f"search.cost_limit: no trial is within it. The cheapest costs {cheapest:g}"
        )
    if finalists and not finalists[0]["returns"]:
        raise TrainingError(f"every finalist failed on fresh seeds: {ledger.repeats[-1].error}")
    first = ranked[0]
    unproven = {
        "trial": first.name,
        **first.evaluation,
        "cost": first.cost,
        "overrides": first.overrides,
    }
    best: dict[str, Any] = finalists[0] if finalists else unproven
    winner = planner.trial(best["trial"])
    repeats = [t for t in ledger.repeats if t.repeats == winner.name and t.state == "finished"]
    shown = max(repeats, key=lambda trial: trial.scores[-1], default=winner)

    best_file = run.path / "best.yaml"
    run.write_experiment(planner.experiment(shown).to_dict(), best_file)
    with replacing(run.checkpoints.best) as partial:
        shutil.copyfile(trial_run(run, shown).checkpoints.best, partial)
    export_if_possible(run.path)

    log = watcher.start_log("summary", config)
    standing = {row["trial"]: row for row in finalists}
    order = [*map(planner.trial, standing), *(t for t in ranked if t.name not in standing)]
    leaderboard = [
        {
            "trial": trial.name,
            "state": trial.state,
            "score": trial.score,
            "fresh_seeds_mean": standing.get(trial.name, {}).get("return_mean"),
            "cost": trial.cost,
            "overrides": json.dumps(trial.overrides),
        }
        for trial in order
    ]
    log.log_table("leaderboard", leaderboard)
    log.update({}, {"best": best})
    log.attach_results(best_file)
    log.finish(0)
    front = [
        {"trial": t.name, "cost": t.cost, **t.evaluation, "overrides": t.overrides}
        for t in ledger.front()
    ]
    states: dict[str, int] = dict(Counter(trial.state for trial in ledger.trials))
    return SweepResult(run.path, best_file, best, finalists, front, states, ledger.seconds)

"""Running a planner's jobs as Tune trials, on actors that are reused.

Tune places, starts and watches the jobs. It keeps no state of ours: its own is pickled, is saved
only now and then, and cannot join population-based training with a searcher.
"""

import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray import cloudpickle, tune

from ..cluster.experiment import Experiment
from ..cluster.interrupts import Interrupts
from ..tracking.errors import UserError
from .planner import Planner
from .trial import Outcome, run_job

HEARTBEAT_SECONDS = 1.0
MAX_DEATHS = 3


def _trainable(config: dict[str, Any]) -> None:
    beat = time.monotonic()

    def heartbeat() -> None:
        # A report is also where Tune can stop the job, which then saves.
        nonlocal beat
        if time.monotonic() - beat > HEARTBEAT_SECONDS:
            tune.report({"outcome": None})
            beat = time.monotonic()

    # The job may hold the user's own classes, and name an id that only their script registered.
    sys.path[:] = dict.fromkeys([*config["path"], *sys.path])
    job, recipe = cloudpickle.loads(bytes.fromhex(config["job"]))
    recipe.register()
    outcome = run_job(job, heartbeat)
    tune.report({"outcome": [asdict(outcome)]})


class _Interrupted(Exception):
    """Makes Tune stop its trials in order, which `KeyboardInterrupt` would not."""


class _Jobs(tune.search.Searcher):
    """Offers the planner's jobs as trials."""

    def __init__(self, planner: Planner) -> None:
        super().__init__()
        self._planner = planner

    def suggest(self, trial_id: str) -> Any:
        if (job := self._planner.next_job()) is None:
            return self.FINISHED if self._planner.idle else None
        parcel = cloudpickle.dumps((job, job.experiment.recipe())).hex()
        return {
            "name": job.name,
            "job": parcel,
            "path": [job.experiment.directory, str(Path.cwd())],
        }

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Outcomes` sees to this."""

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the state."""
        Path(checkpoint_path).touch()


class _Outcomes(tune.Callback):
    """Brings what became of each job back to the planner."""

    def __init__(self, planner: Planner, on_change: Callable[[], None], interrupts: Interrupts):
        self._planner, self._on_change, self._interrupts = planner, on_change, interrupts
        self._deaths: Counter[str] = Counter()

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._planner.record(trial.config["name"], Outcome(**trial.last_result["outcome"][0]))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        name, error = trial.config["name"], trial.get_error()
        self._deaths[name] += 1
        # A process that was killed says nothing against its trial, which resumes in another.
        if isinstance(error, ray.exceptions.RayActorError) and self._deaths[name] < MAX_DEATHS:
            self._planner.release(name)
        else:
            self._planner.record(name, Outcome(error=repr(getattr(error, "cause", error))))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._on_change()
        if self._interrupts.waiting:
            self._planner.robots.stop()
            raise _Interrupted


def reserve(examples: Sequence[Experiment]) -> tuple[Any, int]:
    """What each trial reserves, and how many fit at once, given the extremes of the space."""
    resources = ray.cluster_resources()
    workers, threads = (
        max(int(getattr(e, key)) for e in examples) for key in ("workers", "threads")
    )
    cpus = int(resources.get("CPU", 0))
    largest = max(int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
    if workers > cpus or threads > largest:
        raise UserError(
            f"workers, threads: a trial needs {workers} CPUs for its workers and {threads} on one "
            f"node for its learner, but the cluster has {cpus}, with at most {largest} on a node"
        )
    # As in `train`, a learner may share the cores of its workers when there are no others.
    learner: dict[str, float] = {"CPU": min(threads, cpus - workers)}
    side_by_side = max(cpus // (workers + threads), 1)
    if resources.get("GPU") and any(example.device != "cpu" for example in examples):
        learner["GPU"] = 1 / -(-side_by_side // resources["GPU"])
    return tune.PlacementGroupFactory([learner] + [{"CPU": 1}] * workers), side_by_side


def execute(planner: Planner, reserved: tuple[Any, int], on_change: Callable[[], None]) -> None:
    """Run jobs until the planner has no more."""
    bundles, side_by_side = reserved
    quiet = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
        "TUNE_WARN_THRESHOLD_S": str(10**9),
        # Tune keeps an actor only while a trial waits for it, and a new one loads torch again.
        "TUNE_MAX_PENDING_TRIALS_PG": str(side_by_side),
    }
    interrupts = Interrupts()
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(os.environ, quiet),
        interrupts.watching(),
        interrupts.held(),
        suppress(_Interrupted),
    ):
        tune.run(
            _trainable,
            search_alg=_Jobs(planner),
            callbacks=[_Outcomes(planner, on_change, interrupts)],
            num_samples=-1,
            resources_per_trial=bundles,
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )

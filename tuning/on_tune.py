"""Running a planner's jobs as Tune trials, on actors that are reused.

Tune places, starts and watches the jobs. It keeps no state of ours: its own is pickled, is saved
only now and then, and cannot join population-based training with a searcher.
"""

import os
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray import cloudpickle, tune
from ray.tune.execution.tune_controller import TuneController

from ..cluster.experiment import Experiment
from ..cluster.interrupts import Interrupts
from ..cluster.parcel import Files
from ..tracking.errors import StorageError, TrainingError, UserError
from ..tracking.ledger import trial_run
from ..tracking.mirror import WRITER
from .depot import Visit, open_depot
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
    try:
        visit = Visit(config["depot"])
        job, recipe = cloudpickle.loads(bytes.fromhex(config["job"]))
        recipe.register()
        with visit.moved(job) as here:
            outcome = run_job(here, heartbeat)
            if outcome.error and visit.remote:
                # The sweep's own machine has made this environment, so this one is at fault.
                here.experiment.recipe().make(1).close()
    except (StorageError, UserError, ImportError) as error:
        outcome = Outcome(error=f"on {socket.gethostname()}, {error}", temporary=True)
    tune.report({"outcome": [asdict(outcome)]})


class _Interrupted(Exception):
    """Makes Tune stop its trials in order, which `KeyboardInterrupt` would not."""


class _Jobs(tune.search.Searcher):
    """Offers the planner's jobs as trials."""

    def __init__(self, planner: Planner, depot: dict[str, Any] | None) -> None:
        super().__init__()
        self._planner, self._depot = planner, depot

    def suggest(self, trial_id: str) -> Any:
        if (job := self._planner.next_job()) is None:
            return self.FINISHED if self._planner.idle else None
        # A process on a lost node may still be working on this trial, and must write no more.
        (job.run.path / WRITER).unlink(missing_ok=True)
        parcel = cloudpickle.dumps((job, job.experiment.recipe())).hex()
        return {
            "name": job.name,
            "job": parcel,
            "depot": self._depot,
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
        self.failure: TrainingError | None = None
        """What ends the sweep. Tune would only log an error from a trial's completion."""

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        try:
            self._record(trial)
        except TrainingError as error:
            self.failure = self.failure or error

    def _record(self, trial: Any) -> None:
        planner = self._planner
        done = planner.record(trial.config["name"], Outcome(**trial.last_result["outcome"][0]))
        if trial.config["depot"] and (run := trial_run(planner.run, done)).experiment_file.exists():
            # Another machine has written where its own copy of the user's files is.
            run.write_experiment(planner.experiment(done).to_dict())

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
        if self.failure:
            raise _Interrupted


def _reuse_actor(
    controller: Any, trial: Any, reuse: Any = TuneController._maybe_reuse_cached_actor
) -> bool:
    """Tune would end an actor that is still starting whenever another falls idle.

    With short jobs, a slow node or one that joins later would then never get to work.
    """
    own = controller._trial_to_actor.get(trial)
    starting = own and controller._actor_manager.is_actor_started(own)
    return bool(
        (not starting or trial in controller._resetting_trials) and reuse(controller, trial)
    )


def reserve(examples: Sequence[Experiment], pinned: bool) -> tuple[Any, int]:
    """What each trial reserves, and how many fit at once, given the extremes of the space.

    The learners of a `pinned` sweep stay on this machine.
    """
    resources = ray.cluster_resources()
    workers, threads = (
        max(int(getattr(e, key)) for e in examples) for key in ("workers", "threads")
    )
    cpus = int(resources.get("CPU", 0))
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    largest = max(int(node.get("CPU", 0)) for node in nodes)
    if workers > cpus or threads > largest:
        raise UserError(
            f"workers, threads: a trial needs {workers} CPUs for its workers and {threads} on one "
            f"node for its learner, but the cluster has {cpus}, with at most {largest} on a node"
        )
    side_by_side, devices = max(cpus // (workers + threads), 1), {e.device for e in examples}
    learner: dict[str, float] = {f"node:{ray.util.get_node_ip_address()}": 0.001} if pinned else {}
    homes = [node for node in nodes if learner.keys() <= node.keys()]
    # Unless a trial insists on a GPU, a share of one must not keep it from any node.
    everywhere = all(node.get("GPU") for node in homes if pinned or node.get("CPU"))
    if any(node.get("GPU") for node in homes) and (
        "cuda" in devices or ("auto" in devices and everywhere)
    ):
        homes = [node for node in homes if node.get("GPU")]
        learner["GPU"] = 1 / -(-side_by_side // sum(node["GPU"] for node in homes))
    # As in `train`, a learner reserves no cores that its workers need, or that its node lacks.
    learner["CPU"] = min(threads, cpus - workers, max(node.get("CPU", 0) for node in homes))
    return tune.PlacementGroupFactory([learner] + [{"CPU": 1}] * workers), side_by_side


def execute(
    planner: Planner, reserved: tuple[Any, int], on_change: Callable[[], None], files: Files | None
) -> None:
    """Run jobs until the planner has no more. `files` are for a Ray that may have other nodes."""
    bundles, side_by_side = reserved
    quiet = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        # The newer output prints a banner even when it is told to be silent.
        "RAY_AIR_NEW_OUTPUT": "0",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
        "TUNE_WARN_THRESHOLD_S": str(10**9),
        # Tune keeps an actor only while a trial waits for it, and a new one loads torch again.
        "TUNE_MAX_PENDING_TRIALS_PG": str(side_by_side),
    }
    outcomes = _Outcomes(planner, on_change, interrupts := Interrupts())
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_depot(files) if files else nullcontext() as depot,
        patch.dict(os.environ, quiet),
        patch.object(TuneController, "_maybe_reuse_cached_actor", _reuse_actor),
        interrupts.watching(),
        interrupts.held(),
        suppress(_Interrupted),
    ):
        tune.run(
            _trainable,
            search_alg=_Jobs(planner, depot),
            callbacks=[outcomes],
            num_samples=-1,
            resources_per_trial=bundles,
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if outcomes.failure:
        raise outcomes.failure

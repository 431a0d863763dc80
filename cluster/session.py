"""`train` and `resume`: everything that happens around the training loop."""

import logging
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from ..algorithms.learner import Setup
from ..algorithms.registry import restore_policy
from ..envs.spec import EnvSpec
from ..tracking.errors import UserError
from ..tracking.provenance import provenance
from ..tracking.report import report
from ..tracking.run import Row, Run
from ..tracking.wandb_log import WandbLog, WandbSettings
from .assembly import build_learner, check_learner
from .experiment import Experiment, Overrides, Source, load_experiment
from .local_ray import connected, cores
from .loop import Counters, Pause, Training
from .parcel import Files
from .pool import LocalPool, Pool, RayPool
from .results import export_if_possible, record_video
from .worker import Assignment

if TYPE_CHECKING:
    from .robots import Robots

log = logging.getLogger("rollyard")
MAX_AUTO_THREADS = 4


@dataclass(frozen=True)
class Result:
    run: Path
    stopped_by: str
    """The `stop` key that ended training, or `learner` if that had nothing left to learn."""
    env_steps: int
    dropped_steps: int
    seconds: float
    best: dict[str, Any]
    """The best evaluation: `env_steps`, `return_mean` and the task's measures."""
    last: dict[str, float]
    """The final policy's evaluation."""
    robot_steps: int = 0
    robot_dropped_steps: int = 0
    """Too old for the learner, or under way when training stopped. All are in the recordings."""
    robot_eval_steps: int = 0
    url: str | None = None
    """Where the run is kept, if `run` is only this machine's copy."""
    scored_on: str = "simulator"
    """Where `best` and `last` come from. Without simulators: `robot` or its training episodes."""


@dataclass(frozen=True)
class Progress:
    run: Path
    experiment: Experiment
    row: Row
    """The newest row of `metrics.jsonl`."""


Listener = Callable[[Progress], None]


def train(
    source: Source,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
    on_progress: Listener | None = None,
) -> Result:
    """Train an experiment into a new run folder, by default under `runs/`.

    Raises `UserError` for a mistake, before anything is written, and `TrainingError` if the run
    cannot go on. On Ctrl-C it saves, and then raises `KeyboardInterrupt`.
    """
    experiment = load_experiment(source, overrides)
    run = Run(out or new_folder(source, experiment))
    run.require_vacant()
    spec, files = inspect(experiment, address)
    with run.created(experiment.to_dict()):
        return _session(experiment, run, spec, files, address, on_progress)


def resume(
    run: str | Path,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    on_progress: Listener | None = None,
) -> Result:
    """Continue a run from its last checkpoint. Overrides stay in its `experiment.yaml`."""
    folder = Run.open(run)
    if folder.sweep_file.exists():
        raise UserError(f"{run} is a sweep: continue it with rollyard.tuning.resume")
    with folder.locked():
        experiment = load_experiment(folder.experiment_file, overrides)
        if folder.checkpoints.newest_first():
            refuse_structural_changes(load_experiment(folder.experiment_file), experiment)
        spec, files = inspect(experiment, address)
        return _session(experiment, folder, spec, files, address, on_progress)


def train_trial(experiment: Experiment, run: Run, pause: Pause, on_progress: Listener) -> Result:
    """Start or continue a run up to a pause. W&B, the export and the report are left out."""
    with run.locked():
        spec, files = inspect(experiment)
        return _session(experiment, run, spec, files, None, on_progress, pause, trial=True)


def new_folder(source: Source, experiment: Experiment) -> Path:
    name = Path(source).stem if isinstance(source, str | Path) else experiment.algorithm.name
    path = first = Path("runs", f"{name.replace(':', '-')}-{time.strftime('%Y%m%d-%H%M%S')}")
    copies = 1
    while path.exists():
        copies += 1
        path = first.with_name(f"{first.name}-{copies}")
    return path


def structural_keys(experiment: Experiment) -> list[str]:
    """The dotted keys that shape a checkpoint."""
    algorithm = experiment.algorithm
    own = [f"algorithm.{key}" for key in ("name", *sorted(algorithm.structural))]
    fronts = ["prior.base", "prior.scale", "prior.encoder"]
    return ["env", "policy", *fronts, *own, *(["envs"] if algorithm.keeps_envs else [])]


def refuse_structural_changes(old: Experiment, new: Experiment) -> None:
    for key in structural_keys(old):
        value = attrgetter("learner_envs" if key == "envs" else key)
        if value(old) != value(new):
            raise UserError(f"{key}: a checkpoint depends on this, so resume cannot change it")


def inspect(experiment: Experiment, address: str | None = None) -> tuple[EnvSpec, list[Path]]:
    """Make one environment, which brings any remaining mistake to light before Ray starts."""
    if address and experiment.workers == 0 and not experiment.robots:
        raise UserError("workers: 0 runs everything in this process, so --address has no use")
    recipe = experiment.recipe()
    with closing(recipe.make(1)) as env:
        spec, files = env.describe(), [*env.model_files, *recipe.files()]
    if experiment.eval.randomize or experiment.eval.env_args is not None:
        with closing(experiment.recipe(evaluation=True).make(1)) as env:
            if (env.observations, env.actions) != (spec.observations, spec.actions):
                raise UserError("eval.env_args: these change the observations or the actions")
    check_learner(experiment, Setup(spec, experiment.learner_envs, experiment.policy))
    if experiment.robots:
        from .robot_places import local_files

        local_files(experiment, address)
    return spec, files


def session_facts(experiment: Experiment, spec: EnvSpec, files: list[Path]) -> dict[str, Any]:
    env = {"env": experiment.env, "env_args": experiment.env_args, "dt": spec.dt, **spec.facts}
    return provenance(Path(experiment.directory), files) | {
        "host": socket.gethostname(),
        "env": env,
    }


def _session(
    experiment: Experiment,
    run: Run,
    spec: EnvSpec,
    files: list[Path],
    address: str | None,
    on_progress: Listener | None,
    pause: Pause | None = None,
    trial: bool = False,
) -> Result:
    saved = run.checkpoints.last()
    counters = Counters(**saved["counters"]) if saved else Counters()
    facts = session_facts(experiment, spec, files) | {"env_steps": counters.env_steps}
    if saved:
        before = restore_policy(saved["policy"], Path(experiment.directory))
        before.require_fit(spec)
        _warn_of_changes(run, facts)
    wanted = min(cores(), experiment.envs) if experiment.workers == "auto" else experiment.workers
    spare = min(max(cores() - (0 if address else wanted), 1), MAX_AUTO_THREADS)
    threads = spare if experiment.threads == "auto" else experiment.threads
    setup = Setup(
        spec,
        experiment.learner_envs,
        experiment.policy,
        experiment.seed,
        experiment.device,
        threads,
        experiment.robot_share,
    )
    robots = None
    if experiment.robots or counters.robots:
        from .robots import Robots

        robots = Robots(experiment, run, counters.robots)
    with ExitStack() as logging_scope:
        with ExitStack() as scope:
            # NumPy's products here are small, and its idle threads would spin on workers' cores.
            scope.enter_context(threadpool_limits(1, "blas"))
            # Loading torch takes seconds, which the wait for Ray can hide.
            loading = scope.enter_context(ThreadPoolExecutor(1)).submit(
                experiment.algorithm.learner
            )
            workers = _workers(experiment, wanted, counters.env_steps, address, robots)
            pool = scope.enter_context(workers)
            loading.result()
            learner = scope.enter_context(closing(build_learner(experiment, setup)))
            if saved:
                learner.restore(saved.pop("learner"))
                # New keys change a controller or a planner without any update.
                counters.unscored |= learner.finished and not learner.policy().same_as(before)
            if robots:
                robots.start(scope, address, counters.env_steps)
            run.begin_session(experiment.to_dict(), facts)
            run.rewind(counters.env_steps, counters.updates)
            config = experiment.to_dict() | {"provenance": facts}
            tracking = WandbSettings(mode="disabled") if trial else experiment.wandb
            wandb = logging_scope.enter_context(WandbLog(run, tracking, config))

            def publish(row: Row) -> None:
                wandb.log(row)
                if on_progress:
                    on_progress(Progress(run.path, experiment, row))

            training = Training(experiment, run, learner, pool, counters, publish, pause, robots)
            training.run_to_end()
        if not trial:
            _write_results(experiment, run)
            wandb.attach_results()
    return Result(
        run=run.path,
        stopped_by=training.finished() or "",
        env_steps=counters.env_steps,
        dropped_steps=counters.dropped_steps,
        seconds=counters.seconds,
        best=training.best or {},
        last=counters.evaluation,
        url=run.url,
        scored_on=experiment.scored_on,
        **robots.totals() if robots else {},
    )


def _warn_of_changes(run: Run, facts: dict[str, Any]) -> None:
    before = run.last_session()["sha256"]
    for path, digest in facts["sha256"].items():
        if before.get(path, digest) != digest:
            log.warning("%s has changed since the run was last trained", path)


@contextmanager
def _workers(
    experiment: Experiment, count: int, env_steps: int, address: str | None, robots: "Robots | None"
) -> Iterator[Pool]:
    if robots and not experiment.envs:
        from .robot_pool import RobotPool

        with connected(address, cores(), punctual=True):
            yield RobotPool(robots)
        return
    # With the step count in the seed, a resumed run does not replay its first episodes.
    job = Assignment(
        experiment.recipe(),
        experiment.recipe(evaluation=True),
        slice(0, experiment.envs),
        (experiment.seed, env_steps),
    )
    if not count:
        with closing(LocalPool(job)) as local:
            yield local
        return
    with connected(address, max(cores(), count), punctual=bool(experiment.robots)):
        limit = None if experiment.workers == "auto" else count
        with closing(RayPool(job, limit, Files(experiment.to_dict()))) as pool:
            yield pool


def _write_results(experiment: Experiment, run: Run) -> None:
    export_if_possible(run.path)
    # A video of the simulator would say nothing about a run on robots alone.
    if experiment.eval.video and experiment.envs:
        try:
            record_video(run.path)
        except Exception as error:  # Many environments refuse to draw, each in its own way.
            log.info("no video: %s", error)
    report(run.path)

"""One job: the ordinary training loop, run up to a trial's next milestone."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..algorithms.stored import StoredPolicy
from ..cluster.experiment import Experiment
from ..cluster.loop import Pause
from ..cluster.results import load_policy
from ..cluster.session import train_trial
from ..tracking.errors import StorageError, TrainingError, UnavailableError, UserError
from ..tracking.run import Run

NEVER = 10**15


@dataclass(frozen=True)
class Job:
    name: str
    run: Run
    experiment: Experiment
    pause: Pause
    cost: str


@dataclass(frozen=True)
class Outcome:
    error: str | None = None
    finished: bool = False
    """Whether the trial has reached its `stop`, and not merely a pause."""
    evaluation: dict[str, float] = field(default_factory=dict)
    env_steps: int = 0
    seconds: float = 0.0
    cost: float | None = None
    solved: bool = False
    temporary: bool = False
    """Whether the error says nothing against the trial, as with a full disk."""


def run_job(job: Job, on_progress: Callable[[], None]) -> Outcome:
    """A trial is scored by its policy at the milestone. The best of many would flatter it."""
    experiment = job.experiment.model_copy(deep=True)
    if experiment.eval.every is None and experiment.stop.score is None:
        experiment.eval.every = NEVER
    try:
        result = train_trial(experiment, job.run, job.pause, lambda _: on_progress())
    except (StorageError, UnavailableError) as error:
        return Outcome(error=str(error), temporary=True)
    except (TrainingError, UserError) as error:
        return Outcome(error=str(error))
    if not result.last:
        return Outcome(error="no robot finished an episode, so the trial has no score")
    cost = None if job.cost == "none" else COSTS[job.cost](load_policy(job.run.path, "last"))
    finished, solved = result.stopped_by != "pause", result.stopped_by == "score"
    return Outcome(None, finished, result.last, result.env_steps, result.seconds, cost, solved)


def parameter_count(policy: StoredPolicy) -> float:
    """The normalizer and the deviation for exploring do not count."""
    arrays = policy.arrays().items()
    return sum(x.size for name, x in arrays if "obs." not in name and "log_std" not in name)


def latency(policy: StoredPolicy) -> float:
    """Seconds for one action from the exported file, on one thread."""
    import onnxruntime

    from ..algorithms.onnx_ops import to_onnx

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(to_onnx(policy, {}), options)
    feed = {x.name: np.zeros([1, *x.shape[1:]], np.float32) for x in session.get_inputs()}
    times = []
    for _ in range(300):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    # The median shrugs off the other trials that share this machine.
    return statistics.median(times)


COSTS = {"parameters": parameter_count, "latency": latency}

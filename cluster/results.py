"""Using a trained run: its policy, scores, video and export. None of this needs torch or Ray."""

from contextlib import closing, suppress
from math import inf
from pathlib import Path
from typing import Any, Literal

from ..algorithms.learner import Request
from ..algorithms.privileged import SIMULATORS_ONLY
from ..algorithms.registry import has_user_class, restore_policy
from ..algorithms.rollout import Rollout
from ..algorithms.stored import NotExportable, StoredPolicy
from ..envs.video import Recorder
from ..tracking.checkpoints import read_state
from ..tracking.errors import UserError, unknown
from ..tracking.files import replacing
from ..tracking.run import Run
from ..tracking.statistics import summarize
from .experiment import Experiment, Overrides, load_experiment, parse_overrides, read_experiment
from .robustness import robustness_view
from .worker import Evaluator

Which = Literal["best", "last"]
EVALUATION_KEYS = ("randomize", "env_args", "eval", "env", "directory")


def _checkpoint(run: Run, which: Which) -> dict[str, Any]:
    if which not in ("best", "last"):
        raise UserError(f"checkpoint: should be best or last (got {which!r})")
    if which == "best" and run.checkpoints.best.exists():
        try:
            return read_state(run.checkpoints.best)
        except UserError as error:
            raise UserError(f"{error}: add `--checkpoint last`, or resume the run") from None
    if (state := run.checkpoints.last(("policy",))) is None:
        raise UserError(f"{run.path} has no checkpoint yet")
    return state


def _under(run: Run, changes: dict[str, Any]) -> Experiment:
    """The run's experiment, with every change made to the conditions that evaluation uses."""
    pinned = {"eval": load_experiment(run.experiment_file).pinned_evaluation()}
    for key, value in changes.items():
        section = key.split(".")[0]
        if section not in EVALUATION_KEYS:
            raise unknown("key for an evaluation", key, EVALUATION_KEYS)
        pinned[f"eval.{key}" if section in ("randomize", "env_args") else key] = value
    return load_experiment(run.experiment_file, pinned)


def load_policy(run: str | Path, checkpoint: Which = "best") -> StoredPolicy:
    """The greedy policy that scored best in evaluation, or the one in the last checkpoint."""
    folder = Run.open(run)
    state = _checkpoint(folder, checkpoint)["policy"]
    # Parsing the experiment takes several times as long as the rest.
    own = read_experiment(folder.experiment_file)["directory"] if has_user_class(state) else "."
    return restore_policy(state, Path(own))


def ready_to_score(
    run: Run, changes: dict[str, Any], episodes: int | None, seed: int, checkpoint: Which
) -> tuple[Experiment, StoredPolicy, range]:
    """The changed experiment, a policy that fits it, and seeds. A seed leaves `changes`."""
    seed = changes.pop("seed", changes.pop("eval.seed", seed))
    experiment = _under(run, changes)
    episodes = experiment.eval.episodes if episodes is None else episodes
    if episodes < 1 or not isinstance(seed, int) or seed < 0:
        raise UserError("episodes should be at least 1, and seed at least 0")
    policy = load_policy(run.path, checkpoint)
    with closing(experiment.recipe(evaluation=True).make(1)) as env:
        policy.require_fit(env.describe())
    return experiment, policy, range(seed, seed + episodes)


def evaluate(
    run: str | Path,
    overrides: Overrides = (),
    *,
    episodes: int | None = None,
    seed: int = 0,
    video: bool = False,
    checkpoint: Which = "best",
    robot: str | Path | None = None,
    robustness: bool = False,
) -> dict[str, Any]:
    """Score a run on the episodes with seeds from `seed` on, under its `eval` conditions.

    The default seeds are not those on which the best checkpoint was chosen. With `robustness`,
    the result and the report also give the score against each randomized parameter.
    """
    folder, changes = Run.open(run), parse_overrides(overrides)
    experiment, policy, seeds = ready_to_score(folder, changes, episodes, seed, checkpoint)
    recipe = experiment.recipe(evaluation=True)
    if robot:
        if video or robustness:
            raise UserError("--video and --robustness use the simulator, so neither takes --robot")
        if getattr(policy, "secrets", None) is not None:
            raise UserError(SIMULATORS_ONLY)
        from ..hardware_actors.deploy import evaluate_on

        limits, recordings = experiment.robot_limits, folder.path / "robots"
        return evaluate_on(robot, policy, recipe, len(seeds), seeds[0], limits, recordings)
    with closing(Evaluator(recipe)) as evaluator:
        scores = summarize(evaluator.play(policy, seeds))
    if robustness:
        steps = _checkpoint(folder, checkpoint).get("evaluation", {}).get("env_steps", inf)
        scores["robustness"] = robustness_view(folder, policy, steps, recipe, seeds)
    if video:
        scores["video"] = str(record_video(run, changes, seed=seeds[0], checkpoint=checkpoint))
    return scores


def record_video(
    run: str | Path, overrides: Overrides = (), *, seed: int = 0, checkpoint: Which = "best"
) -> Path:
    """Write the run's `video.mp4`: a few seconds of greedy episodes. It needs no display."""
    folder, policy = Run.open(run), load_policy(run, checkpoint)
    recipe = _under(folder, parse_overrides(overrides)).recipe(evaluation=True)
    with closing(recipe.make(1, render=True)) as env, replacing(folder.video_file) as partial:
        recorder = Recorder(env)
        Rollout(env, (seed,)).run(Request(policy, recorder.steps), False, recorder.capture)
        recorder.write(partial)
    return folder.video_file


def export_if_possible(run: Path) -> None:
    with suppress(NotExportable):
        export(run)


def export(run: str | Path, *, checkpoint: Which = "best") -> Path:
    """Write the run's `policy.onnx`: raw `obs` in, the final `action` out."""
    from ..algorithms.onnx_ops import to_onnx

    folder = Run.open(run)
    model = to_onnx(load_policy(run, checkpoint), folder.last_session()["env"])
    with replacing(folder.policy_file) as partial:
        partial.write_bytes(model)
    return folder.policy_file

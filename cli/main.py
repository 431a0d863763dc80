"""The commands. Each imports what it needs late, so that `--help` is quick."""

import logging
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..tracking.errors import TrainingError, UserError
from .cluster import app as cluster_commands
from .identify import identify
from .job import app as job_commands
from .output import (
    Json,
    Overrides,
    describe_adversary,
    describe_robustness,
    describe_scores,
    present,
)
from .robot import app as robot_commands

INTERRUPTED = 130

app = typer.Typer(
    help="Train robot controllers on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(robot_commands, name="robot")
app.command()(identify)
app.add_typer(cluster_commands, name="cluster")
app.add_typer(job_commands, name="job")

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to use instead of a private one.")]
Checkpoint = Annotated[Literal["best", "last"], typer.Option(help="Which policy to use.")]


def _describe_training(result: dict[str, Any]) -> str:
    real = f" ({result['robot_steps']:,} on robots)" if result["robot_steps"] else ""
    cause = (
        "Finished" if result["stopped_by"] == "learner" else f"Reached stop.{result['stopped_by']}"
    )
    label = {"simulator": "Best evaluation", "robot": "Best evaluation on the robots"}.get(
        result["scored_on"], "The robots' last training episodes"
    )
    scores = describe_scores(result["best"]) if result["best"] else "none has ended"
    return (
        f"{cause} after {result['env_steps']:,} steps{real} and "
        f"{result['seconds']:.0f} s.\n{label}: {scores}\n"
        f"Run folder: {result['url'] or result['run']}"
    )


@app.command()
def train(
    experiment: Annotated[str, typer.Argument(metavar="PRESET|FILE", help="What to train.")],
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="A new run folder.")] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Train a preset or an experiment file."""
    from .. import cluster
    from .progress import Display

    work = partial(cluster.train, experiment, overrides or (), out=out, address=address)
    present(lambda: Display().follow(work), as_json, _describe_training)


@app.command()
def sweep(
    experiment: Annotated[str, typer.Argument(metavar="PRESET|FILE", help="What to search.")],
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="A new run folder.")] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Search an experiment's `search` block, and write RUN/best.yaml."""
    from .. import tuning
    from .sweep_table import describe_sweep, follow

    work = partial(tuning.sweep, experiment, overrides or (), out=out, address=address)
    present(lambda: follow(work), as_json, describe_sweep)


@app.command()
def resume(
    run: RunFolder, overrides: Overrides = None, address: Address = None, as_json: Json = False
) -> None:
    """Continue a run or a sweep from where it stopped."""
    from .. import cluster, tuning
    from ..tracking.run import Run
    from .progress import Display
    from .sweep_table import describe_sweep, follow

    if Run.open(run).sweep_file.exists():
        search = partial(tuning.resume, run, overrides or (), address=address)
        present(lambda: follow(search), as_json, describe_sweep)
        return
    work = partial(cluster.resume, run, overrides or (), address=address)
    present(lambda: Display().follow(work), as_json, _describe_training)


@app.command("eval")
def evaluate(
    run: RunFolder,
    overrides: Overrides = None,
    episodes: Annotated[int | None, typer.Option(help="By default, eval.episodes.")] = None,
    seed: Annotated[int, typer.Option(help="The first episode's seed.")] = 0,
    video: Annotated[bool, typer.Option("--video", help="Also write RUN/video.mp4.")] = False,
    checkpoint: Checkpoint = "best",
    robot: Annotated[str | None, typer.Option(help="Play on this robot.")] = None,
    adversary: Annotated[
        bool, typer.Option("--adversary", help="Train a disturbance, and plot cost by strength.")
    ] = False,
    robustness: Annotated[
        bool, typer.Option("--robustness", help="Also score it against each randomized parameter.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score a run's policy."""
    from .. import cluster

    if adversary:
        if robot or video or robustness:
            raise UserError("--adversary cannot go with --robot, --video or --robustness")
        attack = partial(cluster.evaluate_adversary, run, overrides or (), episodes=episodes)
        present(partial(attack, seed=seed, checkpoint=checkpoint), as_json, describe_adversary)
        return

    def describe(scores: dict[str, Any]) -> str:
        film = f"\nVideo: {scores['video']}" if video else ""
        view = describe_robustness(scores.get("robustness", {}))
        return f"{view}{scores['episodes']} episodes: {describe_scores(scores)}{film}"

    work = partial(cluster.evaluate, run, overrides or (), episodes=episodes, seed=seed)
    work = partial(work, robustness=robustness)
    present(partial(work, video=video, checkpoint=checkpoint, robot=robot), as_json, describe)


@app.command()
def export(run: RunFolder, checkpoint: Checkpoint = "best", as_json: Json = False) -> None:
    """Write RUN/policy.onnx."""
    from .. import cluster

    present(lambda: {"policy": cluster.export(run, checkpoint=checkpoint)}, as_json, _only_value)


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders to compare.")],
    out: Annotated[Path | None, typer.Option(help="By default, the first run's report.")] = None,
    as_json: Json = False,
) -> None:
    """Write a self-contained report.html."""
    from ..tracking.report import report

    present(lambda: {"report": report(*runs, out=out)}, as_json, _only_value)


def _only_value(result: dict[str, Any]) -> str:
    return str(*result.values())


@app.command("list")
def list_choices(
    envs: Annotated[
        list[str] | None, typer.Argument(metavar="[ENV]...", help="Show these in detail.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show presets, algorithms, robots, and environments with their parameters."""
    from .. import cluster
    from .listing import describe_catalog

    present(lambda: cluster.catalog(*envs or ()), as_json, partial(describe_catalog, bool(envs)))


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("note: %(message)s"))
    logger = logging.getLogger("rollyard")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # On a full disk, each line of W&B's own log would print a traceback.
    logging.raiseExceptions = False
    try:
        app(prog_name="rollyard")
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            # All is saved by now, and W&B's exit hook would wait on a slow server.
            sys.stderr.flush()
            os._exit(INTERRUPTED)
        raise
    except (UserError, TrainingError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)

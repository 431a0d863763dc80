"""The `rollyard robot` commands."""

import json
import signal
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ..tracking.errors import UserError
from .output import Json, describe_scores, present
from .stop import stop_robots

app = typer.Typer(help="Work with physical robots.", no_args_is_help=True, rich_markup_mode=None)

Named = Annotated[
    str,
    typer.Argument(
        metavar="ROBOT", help="A robot file, a running robot's name, or emulated:MODEL."
    ),
]
Episodes = Annotated[int, typer.Option(help="How many episodes.")]
Seed = Annotated[int, typer.Option(help="Seeds the goals and start poses.")]
Rate = Annotated[float | None, typer.Option(help="The control rate in Hz.", min=1)]
POWER = {True: "holding a pose", False: "without power", None: "perhaps with power"}


@app.callback()
def _stop_on_signals() -> None:
    # A shell starts background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def _ask(question: str) -> str:
    print(question, end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        raise UserError("this needs a person's answer, and standard input has ended")
    return answer


@app.command()
def stop(
    robots: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    as_json: Json = False,
) -> None:
    """Stop and disarm at once: the named robots, or all on this machine."""
    stop_robots(robots or [], as_json)


@app.command()
def arm(
    robot: Named,
    parked: Annotated[bool, typer.Option("--parked", help="The arm is in its park pose.")] = False,
    reboot: Annotated[bool, typer.Option("--reboot", help="Reboot faulty servos first.")] = False,
    as_json: Json = False,
) -> None:
    """Give a robot power and allow it to move."""
    from ..hardware_actors import operations

    def work() -> dict[str, Any]:
        try:
            return operations.arm(robot, parked=parked, reboot=reboot)
        except UserError as error:
            if not (str(error).endswith("--parked") and sys.stdin.isatty()):
                raise
            if _ask(f"{error}.\nIs it parked? [y/N] ").strip().lower() not in ("y", "yes"):
                raise UserError("the robot was not armed") from None
            return operations.arm(robot, parked=True, reboot=reboot)

    present(work, as_json, "{name} is armed. Stop it with: rollyard robot stop".format_map)


@app.command()
def release(
    robot: Named,
    force: Annotated[
        bool, typer.Option("--force", help="Do not park: the arm drops unless you hold it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Park slowly, power down and free the port."""
    from ..hardware_actors.operations import release

    present(lambda: {"name": release(robot, force=force)}, as_json, "{name} is released".format_map)


@app.command()
def ready(robot: Named, as_json: Json = False) -> None:
    """Let a robot that waits for its operator begin the next episode."""
    from ..hardware_actors.operations import ready

    present(lambda: {"name": ready(robot)}, as_json, "{name} begins its episode".format_map)


@app.command()
def status(as_json: Json = False) -> None:
    """Show the robots whose guards run on this machine."""
    from ..hardware_actors.operations import describe_state, statuses

    def describe(found: list[dict[str, Any]]) -> str:
        return (
            "\n".join(f"{s['name']}: {describe_state(s)}" for s in found) or "No robot is running."
        )

    present(statuses, as_json, describe)


def _describe_check(result: dict[str, Any]) -> str:
    lines = ["{name}: {model} on {port}".format_map(result)]
    if "identity" in result:
        lines += [
            f"Identity: {result['identity']}",
            f"Calibration: {', '.join(result['calibration']) or 'as stored in the device'}",
            f"State: {'armed' if result['armed'] else 'disarmed'}, {POWER[result['powered']]}",
            "Round trip: {round_trip_ms} ms, enough for {fastest_rate} Hz".format_map(result),
            *([f"Scheduling: {result['scheduling']}"] if result["scheduling"] else []),
        ]
        for joint, (low, high) in result["travel"].items():
            health = "".join(f"  {key} {row[joint]:g}" for key, row in result["health"].items())
            lines.append(f"  {joint:14} {low:5.4g} to {high:.4g} {result['unit']}{health}")
        if result["force"]:
            lines.append(f"Force sensor: {[round(value, 3) for value in result['force']]}")
    return "\n".join(
        lines + ([f"Problem: {text}" for text in result["problems"]] or ["No problems."])
    )


@app.command()
def check(robot: Named, rate: Rate = None, as_json: Json = False) -> None:
    """Report identity, calibration, health and round-trip time. Moves nothing."""
    from ..hardware_actors.check import check

    result = check(robot, rate)
    present(lambda: result, as_json, _describe_check)
    raise typer.Exit(0 if result["ok"] else 1)


@app.command()
def calibrate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The robot file to update.")],
    by_hand: Annotated[bool, typer.Option("--by-hand", help="Even if it has a camera.")] = False,
    poses: Annotated[int, typer.Option(help="How many poses the camera sees.")] = 30,
    as_json: Json = False,
) -> None:
    """Fit joint zeros, signs and the camera's pose."""
    from ..hardware_actors.calibrate import calibrate
    from ..tracking.files import to_yaml

    work = partial(calibrate, file, _ask, by_hand=by_hand, poses=poses)
    present(work, as_json, lambda result: f"{to_yaml(result)}Saved in {file}. Arm the robot again.")


@app.command()
def serve(
    robot: Named, address: Annotated[str, typer.Option(help="The cluster head's HOST:PORT.")]
) -> None:
    """Offer a robot to a Ray cluster, until Ctrl-C."""
    from ..cluster.serve import serve

    with suppress(KeyboardInterrupt):
        serve(robot, address)


def _describe_steps(result: dict[str, Any]) -> str:
    text = "{steps} steps, {late_actions} late actions, {overruns} overruns".format_map(result)
    return text + (f"\nRecording: {result['recording']}" if "recording" in result else "")


@app.command()
def record(
    robot: Named,
    out: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="A new recording.")],
    leader: Annotated[str | None, typer.Option(metavar="FILE", help="Follow this arm.")] = None,
    keyboard: Annotated[bool, typer.Option("--keyboard", help="Steer with keys.")] = False,
    task: Annotated[
        str | None, typer.Option(metavar="PRESET|FILE", help="Demonstrate this experiment's task.")
    ] = None,
    seconds: Annotated[float, typer.Option(help="The length of an episode.")] = 30,
    episodes: Episodes = 1,
    rate: Rate = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Record teleoperation, or else a smooth motion for `rollyard identify`."""
    from ..hardware_actors.record import record

    work = partial(record, robot, out, leader=leader, keyboard=keyboard, seconds=seconds)
    if task:
        from ..cluster.experiment import load_experiment

        experiment = load_experiment(task)
        work = partial(work, recipe=experiment.recipe(), limits=experiment.robot_limits)
    present(partial(work, episodes=episodes, seed=seed, rate=rate), as_json, _describe_steps)


def _run_any(policy: Path, robot: str, **options: Any) -> dict[str, Any]:
    """A run's folder gives its best checkpoint, which can hold what ONNX cannot, and its limits."""
    from ..hardware_actors.deploy import run, run_policy
    from ..tracking.run import Run

    if not Run(policy).experiment_file.is_file():
        return run(policy, robot, **options)
    from ..cluster.experiment import load_experiment
    from ..cluster.results import load_policy

    stored, experiment = load_policy(policy), load_experiment(Run(policy).experiment_file)
    with closing((recipe := experiment.recipe()).make(1)) as env:
        stored.require_fit(env.describe())
    return run_policy(stored, recipe, robot, limits=experiment.robot_limits, **options)


@app.command()
def run(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy.onnx, or a run.")],
    robot: Named,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read, but do not move.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE.jsonl", help="Also record.")] = None,
    episodes: Episodes = 1,
    rate: Rate = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Run a policy through the guard, without Ray or torch."""

    def describe(result: dict[str, Any]) -> str:
        if dry_run:
            return "\n".join(
                ["Nothing moved. It would send:", *map(json.dumps, result["commands"])]
            )
        return f"{describe_scores(result)}\n{_describe_steps(result)}"

    work = partial(_run_any, policy, robot, episodes=episodes, seed=seed, rate=rate)
    present(partial(work, dry_run=dry_run, out=out), as_json, describe)


@app.command()
def convert(
    source: Annotated[Path, typer.Argument(help="A recording, or a Minari dataset's folder.")],
    target: Annotated[Path, typer.Argument(help="A new .jsonl file, or a new dataset's folder.")],
    as_json: Json = False,
) -> None:
    """Turn a recording into a Minari dataset, or back."""
    from ..envs.recording import load_recording, save_recording

    def work() -> dict[str, Any]:
        save_recording(recording := load_recording(source), target)
        return {"path": target, "episodes": len(recording.episodes), "steps": recording.steps}

    present(work, as_json, "{path}: {episodes} episodes, {steps} steps".format_map)


@app.command()
def emulate(
    model: Annotated[str, typer.Argument(metavar="MODEL|FILE", help="A model, or a robot file.")],
    link: Annotated[Path, typer.Option(metavar="PATH", help="Where the serial port appears.")],
    faults: Annotated[float, typer.Option(min=0, max=1, help="The share of spoilt replies.")] = 0,
) -> None:
    """Run an emulated device until Ctrl-C, and print a robot file for it."""
    from ..hardware_actors.emulators.launch import emulating
    from ..tracking.files import to_yaml

    with suppress(KeyboardInterrupt), emulating(model, link, faults) as file:
        print(to_yaml(file.model_dump(mode="json", exclude_defaults=True)), end="", flush=True)
        signal.pause()

"""The `rollyard cluster` commands."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from .job import describe_jobs
from .output import Json, present

app = typer.Typer(help="Run a cluster.", no_args_is_help=True, rich_markup_mode=None)

Host = Annotated[
    str | None, typer.Option(metavar="IP", help="Where the others reach this machine.")
]
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="By default, this machine's.")
]
Cpus = Annotated[int | None, typer.Option(help="How many CPUs to offer.")]
Robots = Annotated[
    list[str] | None, typer.Option("--robot", metavar="FILE", help="Offer this robot. Repeatable.")
]
Block = Annotated[bool, typer.Option("--block", help="Stay, and leave the cluster on a signal.")]


def _start(
    work: Callable[[], Any], as_json: bool, describe: Callable[[Any], str], block: bool
) -> None:
    from ..cluster import machines

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    present(work, as_json, describe)
    if block:
        sys.stdout.flush()
        machines.wait()


def _describe_head(head: dict[str, Any]) -> str:
    return (
        "The cluster is up at {address}.\n"
        "Copy {token_file} to ~/.ray/auth_token on each other machine, and run there:\n\n"
        "    {join}\n\n"
        "Any machine with that token can train on it:\n\n"
        "    rollyard job submit PRESET|FILE --address {address}"
    ).format_map(head)


@app.command()
def up(
    host: Host = None,
    port: Annotated[int | None, typer.Option(help="The head's. By default, Ray's.")] = None,
    job_port: Annotated[int | None, typer.Option(help="The job server's, likewise.")] = None,
    cpus: Cpus = None,
    robots: Robots = None,
    block: Block = False,
    as_json: Json = False,
) -> None:
    """Start a cluster's head on this machine."""
    from ..cluster import machines

    def work() -> dict[str, Any]:
        return machines.up(host, port=port, job_port=job_port, cpus=cpus, robots=robots or ())

    _start(work, as_json, _describe_head, block)


@app.command()
def join(
    address: Annotated[str, typer.Argument(metavar="HOST:PORT", help="As `up` printed it.")],
    host: Host = None,
    cpus: Cpus = None,
    robots: Robots = None,
    token_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="Install this token first. - reads it.")
    ] = None,
    block: Block = False,
    as_json: Json = False,
) -> None:
    """Add this machine to a cluster."""
    from ..cluster import machines

    def work() -> dict[str, Any]:
        return machines.join(
            address, host=host, cpus=cpus, robots=robots or (), token_from=token_file
        )

    def describe(node: dict[str, Any]) -> str:
        offered = ", ".join([f"{node['cpus']} CPUs", *node["robots"]])
        return f"Joined {address} with {offered}."

    _start(work, as_json, describe, block)


def _describe_status(status: dict[str, Any]) -> str:
    def offered(facts: dict[str, Any]) -> str:
        gpus = ", {free_gpus:g} of {gpus:g} GPUs" if facts["gpus"] else ""
        return ("{free_cpus:g} of {cpus:g} CPUs" + gpus + " free").format_map(facts)

    lines = [f"Cluster at {status['address']}: {offered(status['resources'])}", "", "Nodes"]
    for node in status["nodes"]:
        state = offered(node) if node["alive"] else "gone"
        lines.append(f"  {node['host']} ({node['address']}{', head' * node['head']}): {state}")
    robots = ["  {name} on {host}: {state}".format_map(robot) for robot in status["robots"]]
    jobs = (
        "the job server does not answer"
        if status["jobs"] is None
        else describe_jobs(status["jobs"])
    )
    lines += ["", "Robots", *(robots or ["  none"]), "", "Jobs"]
    return "\n".join([*lines, *(f"  {line}" for line in jobs.splitlines())])


@app.command()
def status(address: Address = None, as_json: Json = False) -> None:
    """Show nodes, resources, robots with their leases, and jobs."""
    from ..cluster import machines

    present(lambda: machines.status(address), as_json, _describe_status)


@app.command()
def down(as_json: Json = False) -> None:
    """End what `up` or `join` started on this machine."""
    from ..cluster import machines

    def describe(ended: dict[str, Any]) -> str:
        if not ended["address"]:
            return "Nothing that `up` or `join` started is running here."
        stopped = "".join(f"Stopped {job}.\n" for job in ended["stopped_jobs"])
        return f"{stopped}This machine has left the cluster at {ended['address']}."

    present(machines.down, as_json, describe)

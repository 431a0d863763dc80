"""The `rollyard job` commands."""

from functools import partial
from typing import Annotated, Any

import typer

from .output import Json, Overrides, present

app = typer.Typer(help="Run jobs on a cluster.", no_args_is_help=True, rich_markup_mode=None)

Address = Annotated[
    str | None,
    typer.Option(help="The head's HOST:PORT, or a job server's URL. By default, this machine's."),
]
Id = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]
Out = Annotated[
    str | None, typer.Option(metavar="RUN", help="s3://BUCKET/FOLDER, or a path on the head.")
]


def describe_jobs(jobs: list[dict[str, Any]]) -> str:
    width = max((len(job["id"]) for job in jobs), default=0)
    lines = (
        f"{job['id']:{width}}  {job['status']:9}  {job['started']}  "
        + ("" if job["run"] in (job["id"], None) else job["run"])
        for job in jobs
    )
    return "\n".join(map(str.rstrip, lines)) or "none"


def _describe_new(address: str | None, job: dict[str, Any]) -> str:
    words = job["id"] + (f" --address {address}" if address else "")
    next_steps = f"  rollyard job logs {words} --follow\n  rollyard job fetch {words}"
    return f"Submitted {job['id']}.\n{next_steps}"


@app.command()
def submit(
    experiment: Annotated[str, typer.Argument(metavar="PRESET|FILE", help="What to run.")],
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    sweep: Annotated[
        bool | None, typer.Option(help="By default, an experiment with a `search` block sweeps.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train or sweep on the cluster."""
    from .. import tuning
    from ..cluster import jobs
    from ..cluster.experiment import read_experiment

    def work() -> dict[str, Any]:
        searched = read_experiment(experiment, overrides or ()).get("search") is not None
        send = tuning.submit if (searched if sweep is None else sweep) else jobs.submit
        return send(experiment, overrides or (), out=out, address=address)

    present(work, as_json, partial(_describe_new, address))


@app.command()
def resume(
    run: Annotated[str, typer.Argument(metavar="JOB|RUN", help="A job's id, a URL or a folder.")],
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Continue a run or a sweep as a new job."""
    from ..cluster import jobs

    work = partial(jobs.resume, run, overrides or (), out=out, address=address)
    present(work, as_json, partial(_describe_new, address))


@app.command("list")
def list_jobs(address: Address = None, as_json: Json = False) -> None:
    """Show the cluster's jobs."""
    from ..cluster import jobs

    present(partial(jobs.list_jobs, address), as_json, describe_jobs)


@app.command()
def logs(
    job: Id,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the job ends.")] = False,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Show what a job has printed. With --follow, the exit status is 1 unless it succeeds."""
    from ..cluster import jobs

    pieces = jobs.logs(job, address=address, follow=follow)
    if as_json:
        present(lambda: {"logs": "".join(pieces), **jobs.describe(job, address=address)}, True, str)
    for piece in pieces:
        print(piece, end="", flush=True)
    if follow and jobs.describe(job, address=address)["status"] != "SUCCEEDED":
        raise typer.Exit(1)


@app.command()
def stop(job: Id, address: Address = None, as_json: Json = False) -> None:
    """Stop a job, which saves first."""
    from ..cluster import jobs

    present(partial(jobs.stop, job, address=address), as_json, lambda job: describe_jobs([job]))


@app.command()
def fetch(
    job: Annotated[str, typer.Argument(metavar="JOB|URL", help="A job's id, or a run's URL.")],
    out: Annotated[str | None, typer.Option(metavar="RUN", help="By default, runs/JOB.")] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Copy a job's run folder to this machine."""
    from ..cluster import jobs

    present(
        lambda: {"run": jobs.fetch(job, out=out, address=address)},
        as_json,
        "Run folder: {run}".format_map,
    )


@app.command(hidden=True)
def run() -> None:
    """What a job executes on the head."""
    from ..cluster.job_folder import receive
    from .main import resume

    resume(*receive())  # type: ignore[arg-type]

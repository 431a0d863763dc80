"""Training and sweeps as Ray jobs, which run on the head and outlive whoever submits them."""

import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..tracking.archive import unpack
from ..tracking.checkpoints import is_step
from ..tracking.errors import UserError, unknown
from ..tracking.mirror import continues
from ..tracking.run import Run
from ..tracking.storage import FolderStore, as_url
from . import courier
from .experiment import (
    Experiment,
    Overrides,
    Source,
    load_experiment,
    parse_overrides,
    read_experiment,
)
from .head import find_address
from .job_folder import STAGED, package, stage_copy, stage_new, with_served_robots
from .job_server import POLL_SECONDS, await_end, job_server
from .session import inspect, new_folder

Job = dict[str, Any]
SAVE_SECONDS = 120
"""How long a job that is stopped has to save and upload."""


def submit(
    source: Source,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
    check_search: Callable[[dict[str, Any], str], object] | None = None,
) -> Job:
    """Train on the cluster, into a URL or a folder on the head. `rollyard.tuning.submit` sweeps."""
    address, keys = find_address(address), with_served_robots(read_experiment(source, overrides))
    experiment = load_experiment(keys)
    inspect(experiment, address if experiment.robots else None)
    if sweep := check_search is not None:
        check_search(keys, address)
    job = _new_id(new_folder(source, experiment).name)
    with tempfile.TemporaryDirectory() as scratch:
        stage_new(Path(scratch, STAGED), keys if sweep else experiment.to_dict(), sweep)
        return _send(job, Path(scratch), _location(out) or job, {}, address)


def resume(
    run: str | Path,
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
) -> Job:
    """Continue a job's run, a run at a URL, or a copy of a run on this machine, as a new job."""
    changes = with_served_robots(parse_overrides(overrides))
    # The run may be where only the head can read it, which then checks the rest.
    for section in {key.partition(".")[0] for key in changes} - Experiment.model_fields.keys():
        raise unknown("key", section, Experiment.model_fields)
    job = _new_id(f"resume-{time.strftime('%Y%m%d-%H%M%S')}")
    with tempfile.TemporaryDirectory() as scratch:
        if not as_url(run) and Path(run).is_dir():
            stage_copy(Path(scratch, STAGED), Run.open(run), changes)
            location = _location(out) or job
        elif out:
            raise UserError("--out: only a run on this machine is copied. Others go on in place")
        else:
            with job_server(address) as client:
                location = _run_of(client, str(run))
        return _send(job, Path(scratch), location, changes, address)


def _new_id(name: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_-]', '-', name)}-{secrets.token_hex(2)}"


def _location(out: str | Path | None) -> str | None:
    if out and not (as_url(out) or str(out).startswith(("/", "~"))):
        raise UserError(
            f"--out: should be s3://BUCKET/FOLDER, or an absolute path on the head (got {out})"
        )
    return as_url(out) or str(out) if out else None


def _send(job: str, scratch: Path, location: str, changes: Any, address: str | None) -> Job:
    with job_server(address) as client:
        client.submit_job(
            entrypoint="exec python -m rollyard.cli job run",
            submission_id=job,
            runtime_env={
                "working_dir": str(package(job, scratch, location, changes)),
                "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(SAVE_SECONDS)},
            },
            metadata={"run": location},
        )
        return _described(client.get_job_info(job))


def _described(job: Any) -> Job:
    started = datetime.fromtimestamp((job.start_time or 0) / 1000, UTC)
    return {
        "id": job.submission_id,
        "status": job.status.value,
        "run": (job.metadata or {}).get("run"),
        "started": started.isoformat(timespec="seconds"),
    }


def _jobs(client: Any) -> dict[str, Job]:
    found = sorted(client.list_jobs(), key=lambda job: job.start_time or 0)
    own = (j for j in found if j.submission_id and (j.metadata or {}).get("kind") != courier.KIND)
    return {job.submission_id: _described(job) for job in own}


def _job(client: Any, job: str) -> Job:
    if job not in (known := _jobs(client)):
        raise unknown("job", job, known)
    return known[job]


def _run_of(client: Any, job: str) -> str:
    """A restarted head has forgotten its jobs, but still knows where their runs are."""
    if as_url(job) or job.startswith(("/", "~")) or re.fullmatch(r"[\w-]+-\d{6}[\d-]*-\w{4}", job):
        return as_url(job) or _jobs(client).get(job, {}).get("run") or job
    return str(_job(client, job)["run"] or job)


def list_jobs(address: str | None = None) -> list[Job]:
    """Oldest first, each with Ray's `status`."""
    with job_server(address) as client:
        return list(_jobs(client).values())


def logs(job: str, *, address: str | None = None, follow: bool = False) -> Iterator[str]:
    """What the job has printed and, with `follow`, what it prints until it ends."""
    with job_server(address) as client:
        _job(client, job)
        shown = 0
        while True:
            last = not follow or client.get_job_status(job).is_terminal()
            text = client.get_job_logs(job)
            yield text[shown:]
            if last:
                return
            shown = max(len(text), shown)
            time.sleep(3 * POLL_SECONDS)


def describe(job: str, *, address: str | None = None) -> Job:
    with job_server(address) as client:
        return _job(client, job)


def stop(job: str, *, address: str | None = None) -> Job:
    """Stop a job as Ctrl-C would, and wait until it has saved."""
    with job_server(address) as client:
        _job(client, job)
        client.stop_job(job)
        await_end(client, job, SAVE_SECONDS + 10)
        return _job(client, job)


def stop_all(address: str) -> list[str]:
    with job_server(address) as client:
        active = [
            job for job, facts in _jobs(client).items() if facts["status"] in ("PENDING", "RUNNING")
        ]
        for job in active:
            client.stop_job(job)
        for job in active:
            await_end(client, job, SAVE_SECONDS + 10)
        return active


def fetch(job: str, *, out: str | Path | None = None, address: str | None = None) -> Path:
    """Copy a job's run, as it is now, to this machine. A URL needs no cluster."""
    target = Run(out or Path("runs", Path(job).name))
    if target.url:
        raise UserError("--out: should be a folder on this machine")
    if not target.record_file.exists():
        target.require_vacant()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        if not (url := as_url(job)):
            with job_server(address) as client:
                if not (url := as_url(location := _run_of(client, job))):
                    courier.download(client, location, archive := Path(scratch, "run.zip"))
                    unpack(archive, folder)
        if url:
            (remote := Run.open(url)).refresh(everything=True)
            folder = remote.path
        _copy(FolderStore(folder), folder, target)
    return target.path


def _copy(source: FolderStore, folder: Path, target: Run) -> None:
    with target.locked():
        local, names = FolderStore(target.path), source.listing()
        if (old := local.get("run.json")) and not continues(source.get("run.json"), old):
            raise UserError(
                f"{target.path} holds another run, or one that has been trained here since it was "
                "fetched: choose another --out"
            )
        for name in names:
            (target.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / name, target.path / name)
        for name in filter(is_step, local.listing().keys() - names.keys()):
            local.delete(name)

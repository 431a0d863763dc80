"""What a job consists of: a run folder with the user's files in it, which the head resumes."""

import json
import os
import secrets
import shutil
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..hardware_actors.settings import is_file, read_robot_file
from ..tracking.archive import pack
from ..tracking.errors import UserError
from ..tracking.files import write_text
from ..tracking.ledger import Ledger
from ..tracking.run import Run
from ..tracking.storage import as_url, own_folder, s3_settings
from .experiment import load_experiment, read_experiment
from .node import HEAD_VARIABLE
from .parcel import LARGEST, Files
from .session import refuse_structural_changes

ORDER, STAGED = "job.json", "run"


def _note_of(job: str) -> Path:
    """Where a job's run is. Ray forgets its jobs when the head is restarted."""
    return own_folder("state") / "jobs" / job


def place_on_head(location: str) -> str | Path:
    """A job's id stands for its run."""
    if "/" not in location and _note_of(location).is_file():
        location = _note_of(location).read_text()
    return as_url(location) or own_folder("state") / "runs" / Path(location).expanduser()


def with_served_robots(keys: dict[str, Any]) -> dict[str, Any]:
    """A robot file on this machine means the robot of that name on the cluster."""
    if not isinstance(robots := keys.get("robots"), list):
        return keys
    names = [read_robot_file(r).name if isinstance(r, str) and is_file(r) else r for r in robots]
    return keys | {"robots": names}


def _carry(run: Run, keys: dict[str, Any]) -> dict[str, Any]:
    """Copy the user's files into the run, and give the keys that refer to the copies."""
    if Path(keys["directory"]).is_relative_to(run.files):
        return keys
    parcel = Files(keys).parcel
    return dict(parcel.relocated(keys), directory=str(parcel.unpack(run.files)))


def stage_new(folder: Path, keys: dict[str, Any], sweep: bool) -> None:
    run = Run(folder)
    with run.created(keys):
        run.write_experiment(_carry(run, keys))
        if sweep:
            Ledger(secrets.token_hex(4)).write(run)


def stage_copy(folder: Path, source: Run, changes: dict[str, Any]) -> None:
    """A `directory` among the changes is on this machine, so it is used here and taken out."""
    moved = {"directory": changes.pop("directory")} if "directory" in changes else {}
    experiment = load_experiment(source.experiment_file, moved | changes)
    if source.checkpoints.newest_first():
        refuse_structural_changes(load_experiment(source.experiment_file, moved), experiment)
    for name in source.essentials(Path()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source.path / name, folder / name)
    run = Run(folder)
    own = Path(read_experiment(run.experiment_file)["directory"]).is_relative_to(run.files)
    keys = read_experiment((run if own else source).experiment_file, moved)
    run.write_experiment(_carry(run, with_served_robots(keys)))


def package(job: str, scratch: Path, location: str, overrides: Mapping[str, Any]) -> Path:
    """The job's working directory, as an archive. `scratch` holds the staged run, if any."""
    # Credentials are not among the variables: Ray shows a job's settings to all.
    order = {"job": job, "run": location, "overrides": overrides, "variables": s3_settings()}
    files: dict[str, Path | bytes] = {ORDER: json.dumps(order, default=str).encode()}
    for path in filter(Path.is_file, (scratch / STAGED).rglob("*")):
        if path.name != ".lock":
            files[str(path.relative_to(scratch))] = path
    pack(files, archive := scratch / "job.zip")
    if (size := archive.stat().st_size) > LARGEST:
        raise UserError(
            f"this run has {size >> 20} MiB, and a job can carry {LARGEST >> 20}. "
            "Copy it to a bucket, and resume that URL"
        )
    return archive


def receive() -> tuple[str | Path, dict[str, Any], str | None]:
    """On the head, in the job's working directory: the run, its overrides and Ray's address."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    order = json.loads(Path(ORDER).read_bytes())
    os.environ.update(order["variables"] | s3_settings())
    run = Run(place := place_on_head(order["run"]))
    _note_of(order["job"]).parent.mkdir(parents=True, exist_ok=True)
    write_text(_note_of(order["job"]), str(place))
    if Path(STAGED).exists():
        run.require_vacant()
        with run.locked():
            run.require_vacant()
            shutil.copytree(STAGED, run.path, dirs_exist_ok=True)
    # Workers get the user's files from the trainer, and need no copy of this whole package.
    if config := json.loads(os.environ.get(name := "RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")):
        config["runtime_env"].pop("working_dir", None)
        config["runtime_env"].pop("env_vars", None)
        os.environ[name] = json.dumps(config)
    os.chdir(tempfile.gettempdir() if not run.path.is_dir() else run.path)
    # Where a machine runs several Rays, Ray's own guess can be another one's.
    guessed = os.environ.pop("RAY_ADDRESS", "auto")
    run, address = Run.open(place), os.environ.get(HEAD_VARIABLE, guessed)
    experiment = load_experiment(run.experiment_file, order["overrides"])
    uses_ray = experiment.workers != 0 or experiment.robots or run.sweep_file.exists()
    return place, order["overrides"], address if uses_ray else None

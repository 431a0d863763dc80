"""The run folder."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .checkpoints import Checkpoints, is_step
from .errors import BusyError, StorageError, UserError
from .files import PARTIAL, to_yaml, write_text
from .mirror import Mirror
from .storage import (
    BOOKKEEPING,
    ENDPOINT,
    FolderStore,
    S3Store,
    Store,
    as_url,
    own_folder,
    s3_settings,
)

FORMAT = 1
Row = dict[str, Any]


class Run:
    """A run exists once its `experiment.yaml` does, which is written last.

    A run at a URL, or in another `store`, is read and written through a copy in `path`.
    """

    def __init__(self, path: str | Path, store: Store | None = None) -> None:
        self.url = as_url(path)
        if self.url:
            place = f"{s3_settings().get(ENDPOINT)} {self.url}".encode()
            digest = hashlib.sha256(place).hexdigest()[:16]
            path = own_folder("cache") / "runs" / digest / self.url.rpartition("/")[2]
        self.path = Path(path).expanduser().resolve()
        if not self.url and (self.path / ".url").is_file():
            self.url = (self.path / ".url").read_text()
        self._store = store
        self._mirror: Mirror | None = None
        self._new_id = secrets.token_hex(8)
        self.files = self.path / "files"
        """A job's copy of the user's code and models."""
        self.experiment_file = self.path / "experiment.yaml"
        self.record_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.sweep_file = self.path / "sweep.json"
        self.policy_file = self.path / "policy.onnx"
        self.video_file = self.path / "video.mp4"
        self.report_file = self.path / "report.html"
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        run = cls(path)
        if as_url(path):
            run.refresh()
        if not (run.experiment_file.is_file() and run.record_file.is_file()):
            there = run.path.exists() and not run.url
            cause = "has no experiment.yaml and run.json" if there else "does not exist"
            raise UserError(f"{run.url or path} is not a run: it {cause}")
        if run.record()["format"] > FORMAT:
            raise UserError(f"{path} was written by a newer Rollyard: upgrade to open it")
        return run

    def _mirrored(self) -> Mirror | None:
        if not self._mirror and (store := self._store or (self.url and S3Store(self.url))):
            self._mirror = Mirror(self.path, store, self.url or self.path.name)
        return self._mirror

    def refresh(self, everything: bool = False) -> None:
        """Bring the copy of a run at a URL up to date, unless it is being trained here."""
        if self.url and (mirror := self._mirrored()):
            with suppress(BusyError), self._own_folder():
                mirror.pull(everything)

    def upload(self) -> bool:
        """While `locked`: whether all that has been written is now where the run is kept."""
        with suppress(StorageError, BusyError):
            if self._mirror:
                self._mirror.push()
            return True
        return False

    def essentials(self, base: Path) -> Iterator[Path]:
        """The run's files, as paths under `base`, without W&B's and the older checkpoints."""
        names = sorted(FolderStore(self.path).listing())
        steps = [Path(name) for name in names if is_step(name)]
        older = set(steps) - set({path.parent: path for path in steps}.values())
        return (
            base / name for name in names if not (Path(name) in older or name.startswith("wandb/"))
        )

    def require_vacant(self) -> None:
        """Refuse a folder that holds anything but the leftovers of a start that was cut short."""
        self.refresh()
        if self.experiment_file.exists():
            raise UserError(
                f"{self.url or self.path} already holds a run. Continue it with `rollyard resume`, "
                "or choose another --out."
            )
        first = ("run.json", "sweep.json", "experiment.yaml")
        ours = {*BOOKKEEPING, *first, *(name + PARTIAL for name in first)}
        names = {entry.name for entry in self.path.glob("*")}
        if self.path.is_file() or not names <= (ours if ".lock" in names else set()):
            raise UserError(f"{self.path} exists and is not an empty folder: choose another --out")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The lock ends with the process, however that ends."""
        with (
            self._own_folder(),
            mirror.writing() if (mirror := self._mirrored()) else nullcontext(),
        ):
            yield

    @contextmanager
    def _own_folder(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
            if self.url:
                (self.path / ".url").write_text(self.url)
        except Timeout:
            raise BusyError(f"{self.path} is being trained by another process") from None
        except OSError as error:
            raise UserError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def created(self, experiment: dict[str, Any]) -> Iterator[None]:
        """Make a new run that can be resumed at once. A refusal before it trains removes it."""
        with self.locked():
            self.require_vacant()
            self._write(experiment, [])
            try:
                yield
            except UserError:
                if not self.record()["sessions"]:
                    self.experiment_file.unlink()
                    self.record_file.unlink()
                raise

    def _write(self, experiment: dict[str, Any], sessions: list[dict[str, Any]]) -> None:
        record = {"format": FORMAT, "id": self.id, "sessions": sessions}
        write_text(self.record_file, json.dumps(record, indent=2) + "\n")
        self.write_experiment(experiment)

    @property
    def id(self) -> str:
        """Stays the same wherever the run is copied to."""
        return (
            self.record()["id"] or self._new_id if self.experiment_file.exists() else self._new_id
        )

    def write_experiment(self, experiment: dict[str, Any], file: Path | None = None) -> None:
        """A `directory` among the run's own files, or its sweep's, moves with the run."""
        directory = Path(experiment.get("directory", "."))
        sweep = self.path.parent.parent if self.path.parent.name == "trials" else self.path
        if directory.is_relative_to(sweep / self.files.name):
            experiment = experiment | {"directory": os.path.relpath(directory, self.path)}
        write_text(file or self.experiment_file, to_yaml(experiment))

    def last_session(self) -> dict[str, Any]:
        if not (sessions := self.record()["sessions"]):
            raise UserError(f"{self.path} has not trained yet: resume it")
        return dict(sessions[-1])

    def begin_session(self, experiment: dict[str, Any], session: dict[str, Any]) -> None:
        """Note a start or a resumption, and the experiment as it now stands."""
        earlier = self.record()["sessions"] if self.experiment_file.exists() else []
        self._write(experiment, [*earlier, session])
        self.checkpoints.folder.mkdir(exist_ok=True)
        self.checkpoints.remove_unfinished()

    def record(self) -> dict[str, Any]:
        """The format version and, for each session, the software and models that it used."""
        try:
            record = json.loads(self.record_file.read_bytes())
            known = {"format": int(record["format"]), "sessions": list(record["sessions"])}
            return known | {"id": record.get("id")}
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.record_file} is damaged ({error})") from None

    def log(self, row: Row) -> None:
        if self._mirror and self._mirror.failure:
            raise self._mirror.failure
        try:
            with self.metrics_file.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row) + "\n")
        except OSError as error:
            raise StorageError(f"cannot write {self.metrics_file}: {error.strerror}") from None

    def _rows(self) -> Iterator[tuple[Row, int]]:
        """Each whole row and its length in bytes. A crash can only cut off the last."""
        if self.metrics_file.exists():
            with self.metrics_file.open("rb") as file:
                for number, line in enumerate(file, 1):
                    try:
                        yield json.loads(line), len(line)
                    except ValueError:
                        if line.endswith(b"\n"):
                            raise UserError(
                                f"{self.metrics_file}, line {number}: damaged"
                            ) from None

    def metrics(self) -> list[Row]:
        return [row for row, _ in self._rows()]

    def rewind(self, env_steps: int, updates: int) -> None:
        """Drop the rows logged after a checkpoint, whose training was lost.

        An offline learner takes no steps, and a checkpoint that population-based training took
        from another trial has counted other updates, so neither alone tells which those are.
        """
        if self.metrics_file.exists():
            size = 0
            for row, length in self._rows():
                if (row["env_steps"], row["updates"]) > (env_steps, updates):
                    break
                size += length
            os.truncate(self.metrics_file, size)

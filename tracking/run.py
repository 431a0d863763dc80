"""The run folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .checkpoints import Checkpoints
from .errors import BusyError, StorageError, UserError
from .files import PARTIAL, to_yaml, write_text

FORMAT = 1
Row = dict[str, Any]


class Run:
    """A run exists once its `experiment.yaml` does, which is written last."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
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
        if not (run.experiment_file.is_file() and run.record_file.is_file()):
            cause = "has no experiment.yaml and run.json" if run.path.exists() else "does not exist"
            raise UserError(f"{path} is not a run: it {cause}")
        if run.record()["format"] > FORMAT:
            raise UserError(f"{path} was written by a newer Rollyard: upgrade to open it")
        return run

    def require_vacant(self) -> None:
        """Refuse a folder that holds anything but the leftovers of a start that was cut short."""
        if self.experiment_file.exists():
            raise UserError(
                f"{self.path} already holds a run. Continue it with `rollyard resume`, "
                "or choose another --out."
            )
        first = ("run.json", "sweep.json", "experiment.yaml")
        ours = {".lock", *first, *(name + PARTIAL for name in first)}
        names = {entry.name for entry in self.path.glob("*")}
        if self.path.is_file() or not names <= (ours if ".lock" in names else set()):
            raise UserError(f"{self.path} exists and is not an empty folder: choose another --out")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The lock ends with the process, however that ends."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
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
        record = {"format": FORMAT, "sessions": sessions}
        write_text(self.record_file, json.dumps(record, indent=2) + "\n")
        write_text(self.experiment_file, to_yaml(experiment))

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
            return {"format": int(record["format"]), "sessions": list(record["sessions"])}
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.record_file} is damaged ({error})") from None

    def log(self, row: Row) -> None:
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

    def rewind(self, updates: int) -> None:
        """Drop the rows logged after a checkpoint, whose training was lost."""
        if self.metrics_file.exists():
            size = sum(length for row, length in self._rows() if row["updates"] <= updates)
            os.truncate(self.metrics_file, size)

"""Recordings: a robot's steps on disk, as lines of JSON or as a Minari dataset."""

import json
import os
import queue
import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from ..tracking.errors import StorageError, UserError
from .fragment import Fragment

FORMAT = 1
SYNC_SECONDS = 1.0
NUMBERS = ("obs", "state", "choice", "action", "reward", "next_obs")
FLAGS = ("terminated", "truncated")


def step_line(step: Fragment) -> bytes:
    """A fragment of one step of one environment, as a line of a recording."""
    row = {name: getattr(step, name)[0, 0].tolist() for name in (*NUMBERS, *FLAGS)}
    readings = {name: values[0, 0].tolist() for name, values in step.readings.items()}
    return json.dumps(row | {"fresh": step.fresh, "readings": readings}).encode() + b"\n"


class Journal:
    """Appends to a new recording from a thread of its own, so a slow disk holds up no robot.

    A killed process loses nothing that it had written, and a power cut about a second.
    """

    def __init__(self, path: Path, about: dict[str, Any]) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb")
        except OSError as error:
            raise UserError(f"cannot record to {path}: {error.strerror}") from None
        self.path, self.about, self._failure = path, about, ""
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.append(json.dumps({"format": FORMAT, **about}).encode() + b"\n")
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def append(self, lines: bytes) -> None:
        self._require_written()
        self._lines.put(lines)

    def _require_written(self) -> None:
        if self._failure:
            raise StorageError(f"cannot write {self.path}: {self._failure}")

    def _write(self) -> None:
        synced = time.monotonic()
        try:
            with self._file as file:
                while (lines := self._lines.get()) is not None:
                    file.write(lines)
                    file.flush()
                    if time.monotonic() - synced > SYNC_SECONDS:
                        os.fsync(file)
                        synced = time.monotonic()
                os.fsync(file)
        except OSError as error:
            self._failure = error.strerror or str(error)

    def close(self) -> None:
        self._lines.put(None)
        self._writer.join()

    def complete(self) -> None:
        """Close, and raise unless every line is on the disk."""
        self.close()
        self._require_written()


@dataclass(frozen=True)
class Recording:
    about: dict[str, Any]
    """`robot`, `joints`, `dt`, the task and the bounds of its actions."""
    episodes: list[Fragment]
    """Each has one environment, and ends terminated or truncated."""

    @property
    def steps(self) -> int:
        return sum(episode.steps for episode in self.episodes)


def _episode(rows: Sequence[dict[str, Any]], source: str) -> Fragment:
    arrays = {
        name: np.array([row[name] for row in rows], bool if name in FLAGS else np.float32)[:, None]
        for name in (*NUMBERS, *FLAGS)
    }
    # A fault, a crash or the end of a run cuts an episode short.
    arrays["truncated"][-1] |= ~arrays["terminated"][-1]
    names = rows[0]["readings"]
    readings = {name: np.array([row["readings"][name] for row in rows])[:, None] for name in names}
    valid = np.ones((len(rows), 1), bool)
    return Fragment(**arrays, valid=valid, fresh=True, source=source, readings=readings)  # type: ignore[arg-type]


def _by_episode(rows: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    episode: list[dict[str, Any]] = []
    for row in rows:
        # A policy's state can change its size, as when a learner's warm-up ends.
        if episode and (row["fresh"] or len(row["state"]) != len(episode[0]["state"])):
            yield episode
            episode = []
        episode.append(row)
    if episode:
        yield episode


def load_recording(path: str | Path, skip: int = 0) -> Recording:
    """Read a recording, after its first `skip` steps, or the folder of a Minari dataset."""
    path = Path(path).expanduser()
    if path.is_dir():
        return _load_minari(path)
    try:
        with path.open("rb") as file:
            # A line without its end is one that a crash cut short.
            rows = (from_json(line) for line in file if line.endswith(b"\n"))
            about: dict[str, Any] = next(rows, {})
            if about.pop("format", FORMAT) > FORMAT:
                raise UserError("it was written by a newer Rollyard")
            episodes = _by_episode(islice(rows, skip, None))
            return Recording(about, [_episode(steps, about["robot"]) for steps in episodes])
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a sound recording: {error}") from None


def save_recording(recording: Recording, path: str | Path) -> None:
    """Write a new `.jsonl` recording or, under any other name, a Minari dataset."""
    path = Path(path).expanduser()
    if path.exists():
        raise UserError(f"{path} already exists")
    if not recording.episodes:
        raise UserError("the recording has no steps")
    try:
        (_save_lines if path.suffix == ".jsonl" else _save_minari)(recording, path)
    except (OSError, StorageError) as error:
        # Half a recording would pass for a whole one.
        shutil.rmtree(path, ignore_errors=True)
        if path.is_file():
            path.unlink()
        if isinstance(error, OSError):
            raise StorageError(f"cannot write {path}: {error.strerror or error}") from None
        raise


def _save_lines(recording: Recording, path: Path) -> None:
    journal = Journal(path, recording.about)
    for episode in recording.episodes:
        for at in range(episode.steps):
            journal.append(step_line(episode.part(at, at + 1)))
    journal.complete()


def _minari() -> Any:
    try:
        import minari
    except ImportError:
        raise UserError("Minari datasets need `pip install 'rollyard[minari]'`") from None
    return minari


def _save_minari(recording: Recording, path: Path) -> None:
    minari = _minari()
    from gymnasium.spaces import Box

    about, first = recording.about, recording.episodes[0]
    low, high = np.array(about["action_bounds"], np.float32)
    observations = Box(-np.inf, np.inf, first.obs.shape[2:])
    path.mkdir(parents=True)
    storage = minari.dataset.minari_storage.MinariStorage.new(
        path.resolve() / "data", observations, Box(low, high), data_format="arrow"
    )
    storage.update_episodes(
        minari.data_collector.EpisodeBuffer(
            observations=np.concatenate([episode.obs[:, 0], episode.next_obs[-1:, 0]]),
            actions=episode.action[:, 0],
            rewards=episode.reward[:, 0].tolist(),
            terminations=episode.terminated[:, 0].tolist(),
            truncations=episode.truncated[:, 0].tolist(),
            # Minari has an info for the reset too, and the first step's stands in for it.
            infos={k: np.concatenate([v[:1, 0], v[:, 0]]) for k, v in episode.readings.items()},
        )
        for episode in recording.episodes
    )
    names = {"dataset_id": path.name, "minari_version": minari.__version__}
    storage.update_metadata(names | {"rollyard": {"format": FORMAT, **about}})


def _load_minari(path: Path) -> Recording:
    from gymnasium.spaces import Box

    try:
        dataset = _minari().MinariDataset(path / "data")
    except (KeyError, OSError, ValueError) as error:
        raise UserError(f"cannot read {path} as a Minari dataset: {error}") from None
    actions = dataset.action_space
    if not (isinstance(actions, Box) and isinstance(dataset.observation_space, Box)):
        raise UserError(f"{path}: a robot's observations and actions are boxes, and these are not")
    bounds = [actions.low.ravel().tolist(), actions.high.ravel().tolist()]
    about = {"robot": "minari", "action_bounds": bounds}
    about |= {
        k: v for k, v in dataset.storage.metadata.get("rollyard", {}).items() if k != "format"
    }
    episodes = []
    for data in dataset.iterate_episodes():
        obs, action = (x.reshape(len(x), -1) for x in (data.observations, data.actions))
        infos = {k: v for k, v in (data.infos or {}).items() if np.shape(v)[:1] == (len(obs),)}
        columns = (obs, obs[:, :0], action, action, data.rewards, obs[1:])
        steps = zip(*columns, data.terminations, data.truncations, strict=False)
        rows: list[dict[str, Any]] = [
            dict(zip((*NUMBERS, *FLAGS), step, strict=True), readings={}) for step in steps
        ]
        readings = {name: np.asarray(values)[1:, None] for name, values in infos.items()}
        episodes.append(replace(_episode(rows, str(about["robot"])), readings=readings))
    return Recording(about, episodes)

"""Checkpoints: nested state in safetensors files, so that loading one runs no code."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from .errors import StorageError, UserError
from .files import PARTIAL, replacing

log = logging.getLogger("rollyard")
ARRAY = "$array"


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    """Arrays become tensors. The rest, with references to them, is JSON in the header."""
    arrays: dict[str, Any] = {}

    def plain(value: Any, key: str) -> Any:
        if isinstance(value, Mapping):
            return {name: plain(item, f"{key}/{name}") for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, f"{key}/{index}") for index, item in enumerate(value)]
        if isinstance(value, np.ndarray):
            arrays[key[1:]] = np.asarray(value, order="C")
            return {ARRAY: key[1:]}
        return value.item() if isinstance(value, np.generic) else value

    header = {"state": json.dumps(plain(state, ""))}
    with replacing(path) as partial:
        try:
            save_file(arrays, partial, header)
        except SafetensorError as error:
            raise StorageError(f"cannot write {path}: {error}") from None


def read_state(path: Path, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
    """The state in a file, or just some of its top-level keys."""
    try:
        with safe_open(path, "numpy") as file:

            def filled(value: Any) -> Any:
                if isinstance(value, list):
                    return list(map(filled, value))
                if not isinstance(value, dict):
                    return value
                if ARRAY in value:
                    return file.get_tensor(value[ARRAY])
                return {name: filled(item) for name, item in value.items()}

            state = json.loads(file.metadata()["state"])
            return {key: filled(state[key]) for key in keys or state}
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"the checkpoint {path} is damaged or cut off ({error})") from None


def is_step(name: str) -> bool:
    """Whether a file of a run or a sweep is a full state, which later ones replace."""
    return Path(name).match("checkpoints/step-*")


class Checkpoints:
    """The last few full states, and beside them the best policy so far."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.best = folder, folder / "best.safetensors"

    def newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.safetensors"), reverse=True)

    def save(self, env_steps: int, state: Mapping[str, Any], keep: int) -> None:
        path = self.folder / f"step-{env_steps:012}.safetensors"
        write_state(path, state)
        # A later file can only be a damaged one that `last` passed over. It must not push out this.
        for old in [other for other in self.newest_first() if other <= path][keep:]:
            old.unlink()

    def last(self, keys: tuple[str, ...] | None = None) -> dict[str, Any] | None:
        """The newest state that can be read, or None if none was ever saved."""
        paths = self.newest_first()
        for path in paths:
            try:
                return read_state(path, keys)
            except UserError as error:
                if path == paths[-1]:
                    raise
                log.warning("%s; using the one before it", error)
        return None

    def best_if_whole(self) -> dict[str, Any] | None:
        """For training, which can find another."""
        try:
            return read_state(self.best)
        except UserError as error:
            log.warning("%s; the next evaluation takes its place", error)
            return None

    def remove_unfinished(self) -> None:
        # safetensors writes through a hidden temporary file of its own.
        for path in (*self.folder.glob(f"*{PARTIAL}"), *self.folder.glob(".tmp*")):
            path.unlink()

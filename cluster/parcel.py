"""The user's code and model files, for machines that do not share this one's disk."""

import hashlib
import io
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

from ..envs.recipe import EnvRecipe
from ..tracking.archive import pack, unpack
from ..tracking.errors import UserError
from ..tracking.run import Run
from ..tracking.storage import own_folder
from .auth import known_tokens

log = logging.getLogger("rollyard")
LARGEST = 95 << 20
"""Ray's job server takes 100 MiB."""
IGNORE_FILE = ".rollyardignore"
NOT_FILES = ("directory", "robots", "wandb")


@dataclass(frozen=True)
class Parcel:
    archive: bytes
    directory: str
    """Where in the archive the experiment's `directory` is."""
    renamed: dict[str, str]
    """Absolute paths in the experiment, and the relative ones that stand for them."""

    def unpack(self, folder: Path) -> Path:
        unpack(io.BytesIO(self.archive), folder)
        return folder / self.directory

    def settle(self) -> Path:
        """Unpack once on this machine, let this process import from it, and give `directory`."""
        folder = own_folder("cache") / "files" / hashlib.sha256(self.archive).hexdigest()[:24]
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            self.unpack(fresh := Path(tempfile.mkdtemp(dir=folder.parent)))
            # Another worker may have been quicker.
            with suppress(OSError):
                fresh.rename(folder)
            shutil.rmtree(fresh, ignore_errors=True)
        if str(directory := folder / self.directory) not in sys.path:
            sys.path.insert(0, str(directory))
        return directory

    def relocated(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self.relocated(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.relocated(item) for item in value]
        return self.renamed.get(value, value) if isinstance(value, str) else value

    def recipe(self, recipe: EnvRecipe) -> EnvRecipe:
        return replace(recipe, directory=self.settle(), args=self.relocated(recipe.args))


def identity(folder: Path) -> tuple[int, int] | None:
    """The same on two machines only if they see the same folder."""
    with suppress(OSError):
        return (facts := folder.stat()).st_ino, facts.st_mtime_ns
    return None


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
    elif isinstance(value, str) and value.strip("./"):
        yield value


class Files:
    """What an experiment's keys name, and all of `directory` if they name anything in it."""

    def __init__(self, keys: Mapping[str, Any]) -> None:
        self.directory, self._cwd = Path(keys["directory"]), Path.cwd()
        self._keys = {key: value for key, value in keys.items() if key not in NOT_FILES}

    @cached_property
    def _ignored(self) -> list[str]:
        file = self.directory / IGNORE_FILE
        lines = map(str.strip, file.read_text().splitlines()) if file.is_file() else ()
        return [line.rstrip("/") for line in lines if line and not line.startswith("#")]

    def _is_ignored(self, path: Path) -> bool:
        forms = (path.name, str(path), os.path.relpath(path, self.directory))
        return any(fnmatch(f, p) for f in forms for p in self._ignored)

    def _walk(self, top: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
        """Git's ignore rules play no part: meshes and models are often kept out of git."""
        if top.is_file():
            yield top
        elif (top / "run.json").exists() and (top / "experiment.yaml").exists():
            yield from () if above else Run(top).essentials(top)
        elif top.is_dir() and top.resolve() not in above:
            if any((top / mark).exists() for mark in ("pyvenv.cfg", "conda-meta")):
                return
            for path in sorted(top.iterdir()):
                if not (path.name.startswith((".", "__pycache__")) or self._is_ignored(path)):
                    yield from self._walk(path, (*above, top.resolve()))

    def _holds_module(self, folder: Path) -> bool:
        names = (text.partition(":") for text in _strings(self._keys))
        tops = {module.split(".")[0] for module, colon, _ in names if colon}
        paths = (
            folder / f"{top}{end}" for top in tops if top.isidentifier() for end in ("", ".py")
        )
        return any(path.exists() for path in paths)

    def _named(self) -> Iterator[tuple[str, Path]]:
        priors = set(_strings(self._keys.get("prior")))
        for text in _strings(self._keys):
            path = Path(os.path.normpath(self.directory / os.path.expanduser(text)))  # noqa: PTH111
            if not os.path.exists(path) or self._is_ignored(path):  # noqa: PTH110
                continue
            # Any other absolute folder is taken to be on every machine, as a device or a mount is.
            near = path.is_relative_to(self.directory) or not text.startswith(("/", "~"))
            if near or path.is_file() or text in priors:
                yield text, path

    @cached_property
    def parcel(self) -> Parcel:
        directory, named = self.directory, dict(self._named())
        found = {file: file for path in named.values() for file in self._walk(path)}
        # A model file refers to its meshes, and a module to whatever it likes.
        models = [
            path
            for text, path in named.items()
            if text in set(_strings(self._keys.get("env_args")))
        ]
        if self._holds_module(directory) or any(p.is_relative_to(directory) for p in models):
            found |= {file: file for file in self._walk(directory)}
        if not self._holds_module(directory) and self._holds_module(self._cwd):
            found = {directory / f.relative_to(self._cwd): f for f in self._walk(self._cwd)} | found
        _require_small(list(found.values()), directory)
        found = _without_tokens(found)
        root = Path(os.path.commonpath([directory, *(place.parent for place in found)]))
        files: dict[str, Path | bytes] = {str(p.relative_to(root)): f for p, f in found.items()}
        # An archive and a bucket have no empty folders.
        files[str((directory / ".keep").relative_to(root))] = b""
        pack(files, archive := io.BytesIO())
        renamed = {t: os.path.relpath(p, directory) for t, p in named.items() if t[0] in "/~"}
        return Parcel(archive.getvalue(), str(directory.relative_to(root)), renamed)


def _without_tokens(found: dict[Path, Path]) -> dict[Path, Path]:
    """A copy that was made for `join --token-file` must not end up in a run folder or a bucket."""
    tokens, kept = known_tokens(), {}
    for place, file in found.items():
        try:
            content = file.read_bytes()
        except OSError as error:
            raise UserError(
                f"cannot read {file}: {error.strerror}. If it need not travel, list it in "
                f"{IGNORE_FILE}"
            ) from None
        if any(token in content for token in tokens):
            log.warning("%s holds the cluster's token, and stays on this machine", file)
        else:
            kept[place] = file
    return kept


def _require_small(files: list[Path], directory: Path) -> None:
    sizes = {file: file.stat().st_size for file in files}
    if (total := sum(sizes.values())) > LARGEST:
        largest = ", ".join(map(str, sorted(sizes, key=lambda file: -sizes[file])[:3]))
        raise UserError(
            f"directory: other machines need its files, and {total >> 20} MiB are more than the "
            f"{LARGEST >> 20} that can be sent. The largest are {largest}. List those that need "
            f"not travel in {directory / IGNORE_FILE}"
        )

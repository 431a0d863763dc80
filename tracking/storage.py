"""Places other than this machine's disk where a run folder can live."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from .errors import StorageError, UserError
from .files import PARTIAL, replacing

Stamp = tuple[int, int]
"""A file's size, and when it was written, in nanoseconds."""
ENDPOINT, REGION = "AWS_ENDPOINT_URL", "AWS_REGION"
BOOKKEEPING = {".lock", ".writer", ".ahead", ".url"}


def own_folder(kind: str) -> Path:
    """Rollyard's `cache`, which can be deleted at any time that nothing runs, or its `state`."""
    default = {"cache": "~/.cache", "state": "~/.local/state"}[kind]
    return Path(os.environ.get(f"XDG_{kind.upper()}_HOME") or default, "rollyard").expanduser()


def as_url(location: str | Path) -> str | None:
    """The URL that a location is, if it is one. `Path` has made `s3:/` of `s3://` on its way."""
    if not (match := re.fullmatch(r"([a-z][a-z0-9]+):/+(.*?)/*", str(location))):
        return None
    bucket, *key = match[2].split("/")
    if match[1] != "s3" or not (bucket and key) or {"", ".", ".."} & set(key) or "@" in bucket:
        raise UserError("a run's URL should have the form s3://BUCKET/FOLDER")
    return f"s3://{match[2]}"


def s3_settings() -> dict[str, str]:
    """The server and the region that the environment names, each under its usual variable."""
    names = {
        ENDPOINT: (f"{ENDPOINT}_S3", ENDPOINT),
        REGION: (REGION, "AWS_DEFAULT_REGION"),
    }
    found = {key: next(filter(None, map(os.environ.get, own)), "") for key, own in names.items()}
    return {key: value for key, value in found.items() if value}


def transient(name: str) -> bool:
    last = name.rpartition("/")[2]
    return last in BOOKKEEPING or last.startswith(".tmp") or last.endswith(PARTIAL)


class Store(Protocol):
    """Whole files by their relative names. A failure is a `StorageError`."""

    def listing(self) -> dict[str, Stamp]: ...

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, data: bytes) -> None: ...

    def delete(self, name: str) -> None: ...


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def listing(self) -> dict[str, Stamp]:
        found = {}
        for parent, folders, names in os.walk(self._folder):
            folders[:] = set(folders) - {"__pycache__"}
            for path in (Path(parent, name) for name in names if not transient(name)):
                if stamp := self.stamp(name := path.relative_to(self._folder).as_posix()):
                    found[name] = stamp
        return found

    def stamp(self, name: str) -> Stamp | None:
        with suppress(FileNotFoundError):
            return (facts := (self._folder / name).stat()).st_size, facts.st_mtime_ns
        return None

    def get(self, name: str) -> bytes | None:
        try:
            return (self._folder / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StorageError(f"cannot read {self._folder / name}: {error.strerror}") from None

    def put(self, name: str, data: bytes) -> None:
        path = self._folder / name
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(data)

    def delete(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)


class S3Store:
    """Credentials, `AWS_ENDPOINT_URL` and the region come from the environment, never the URL."""

    def __init__(self, url: str) -> None:
        # Left alone, the client looks for a region and credentials at a cloud metadata address.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        from pyarrow import fs

        settings = s3_settings()
        self._url, self._root, self._fs = url, url.removeprefix("s3://"), fs
        self._files: Any = fs.S3FileSystem(
            endpoint_override=settings.get(ENDPOINT),
            region=settings.get(REGION),
            connect_timeout=5,
            request_timeout=30,
            allow_delayed_open=True,
        )

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            raise StorageError(f"cannot {verb} {self._url}: {error}") from None

    def listing(self) -> dict[str, Stamp]:
        selector = self._fs.FileSelector(self._root, allow_not_found=True, recursive=True)
        with self._explained("list"):
            found = self._files.get_file_info(selector)
        stamps = {f.path[len(self._root) + 1 :]: (f.size, f.mtime_ns) for f in found if f.is_file}
        return {
            name: stamp
            for name, stamp in stamps.items()
            if not (transient(name) or {"", ".."} & set(name.split("/")))
        }

    def get(self, name: str) -> bytes | None:
        path = f"{self._root}/{name}"
        with suppress(FileNotFoundError), self._explained("read"):
            return bytes(self._files.open_input_stream(path, compression=None).read())
        return None

    def put(self, name: str, data: bytes) -> None:
        path = f"{self._root}/{name}"
        with self._explained("write"), self._files.open_output_stream(path, None) as stream:
            stream.write(data)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._explained("write"):
            self._files.delete_file(f"{self._root}/{name}")

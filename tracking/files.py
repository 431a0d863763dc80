"""Reading the YAML that people write, and writing files that survive a crash."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError

from .errors import StorageError, UserError

PARTIAL = ".partial"
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**18, 32, 100_000
"""Of a YAML file. Values count once for each alias that repeats them."""


def _within_limits(data: Any) -> Any:
    level, values = [data], 0
    for _ in range(MAX_DEPTH + 1):
        blocks = [
            x.values() if isinstance(x, dict) else x for x in level if isinstance(x, dict | list)
        ]
        if not blocks:
            return data
        if (values := values + sum(map(len, blocks))) > MAX_VALUES:
            raise ValueError(f"more than {MAX_VALUES:,} values, once aliases are written out")
        level = [value for block in blocks for value in block]
    raise RecursionError


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML 1.2, in which `3e-4` is a number. A repeated key is an error."""
    if len(text) > MAX_BYTES:
        raise UserError(f"{source}: larger than {MAX_BYTES // 1024} KiB")
    reader = YAML(typ="safe", pure=True)
    reader.max_depth = MAX_DEPTH + 1
    try:
        return _within_limits(reader.load(text))
    except (MaxDepthExceededError, RecursionError):
        raise UserError(f"{source}: nested too deeply (the limit is {MAX_DEPTH} levels)") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        if isinstance(error, DuplicateKeyError):
            problem = problem.replace("found duplicate key", "repeated key")
        problem = problem.replace("character '\\t'", "a tab (indent with spaces)")
        raise UserError(f"{source}{f', line {mark.line + 1}' if mark else ''}: {problem}") from None
    except ValueError as error:
        raise UserError(f"{source}: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """The block of keys in a user's file."""
    try:
        with path.open("rb") as file:
            data = parse_yaml(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if not isinstance(data, dict):
        raise UserError(f"{path} should hold lines of the form 'key: value'")
    return data


def to_yaml(data: dict[str, Any]) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.representer.sort_base_mapping_type_on_output = False
    writer.width = 100
    writer.dump(data, text)
    return text.getvalue()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to. It then becomes `path` in one step, or not at all."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        _flush(partial)
        partial.replace(path)
        _flush(path.parent)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

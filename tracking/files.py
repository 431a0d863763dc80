"""Reading the YAML that people write, and writing files that survive a crash."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError

from .errors import StorageError, UserError

PARTIAL = ".partial"


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML 1.2, in which `3e-4` is a number. A repeated key is an error."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        if isinstance(error, DuplicateKeyError):
            problem = problem.replace("found duplicate key", "repeated key")
        problem = problem.replace("character '\\t'", "a tab (indent with spaces)")
        raise UserError(f"{source}{f', line {mark.line + 1}' if mark else ''}: {problem}") from None
    except RecursionError:
        raise UserError(f"{source}: nested too deeply") from None
    except ValueError as error:
        raise UserError(f"{source}: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """The block of keys in a user's file."""
    try:
        data = parse_yaml(path.read_bytes(), str(path))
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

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
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node
from ruamel.yaml.reader import ReaderError

from .errors import StorageError, UserError

PARTIAL = ".partial"
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**18, 32, 100_000
"""Of a YAML file. Values count once for each alias that repeats them."""


def _inspect(root: Node) -> None:
    """Apply the limits before aliases and merges are written out, which can take for ever."""
    level, values = [root], 0
    for _ in range(MAX_DEPTH + 1):
        if not (blocks := [node for node in level if isinstance(node, CollectionNode)]):
            return
        if (values := values + sum(len(block.value) for block in blocks)) > MAX_VALUES:
            raise ValueError(f"more than {MAX_VALUES:,} values, once aliases are written out")
        level = [value for block in blocks for value in _values(block)]
    raise RecursionError


def _values(block: CollectionNode) -> Iterator[Node]:
    if not isinstance(block, MappingNode):
        yield from block.value
        return
    for key, value in block.value:
        if isinstance(key, CollectionNode):
            raise MarkedYAMLError(problem="a key should be a name", problem_mark=key.start_mark)
        # This is what remains of `{lr: 1,5}`.
        if block.flow_style and key.value[:1].isdigit() and value.value == "":
            problem = "a number has a comma: write it like 0.75 or 1000000"
            raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        yield value


def _explain(error: YAMLError, text: str | bytes) -> str:
    if isinstance(error, ReaderError) and error.encoding != "unicode":
        return "it is not UTF-8 text: save it as UTF-8"
    problem = getattr(error, "problem", None) or " ".join(str(error).split())
    if isinstance(error, DuplicateKeyError):
        return problem.replace("found duplicate key", "repeated key")
    if "\N{NO-BREAK SPACE}".encode() in os.fsencode(text):
        problem += " (the text has no-break spaces: replace them with plain ones)"
    problem = problem.replace("but found another document", "`---` begins a second document")
    return problem.replace("character '\\t'", "a tab (indent with spaces)")


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML 1.2, in which `3e-4` is a number. A repeated key is an error."""
    if len(text) > MAX_BYTES:
        raise UserError(f"{source}: larger than {MAX_BYTES // 1024} KiB")
    reader = YAML(typ="safe", pure=True)
    reader.max_depth = MAX_DEPTH + 1
    try:
        if (root := reader.compose(text)) is None:
            return None
        _inspect(root)
        return reader.constructor.construct_document(root)
    except (MaxDepthExceededError, RecursionError):
        raise UserError(f"{source}: nested too deeply (the limit is {MAX_DEPTH} levels)") from None
    except YAMLError as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise UserError(f"{source}{line}: {_explain(error, text)}") from None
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

"""Control over what compiled libraries print, which `contextlib.redirect_stdout` cannot reach."""

import ctypes
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def redirected(descriptor: int, target: int) -> Iterator[None]:
    """Send what is written to one file descriptor to another."""
    saved = os.dup(descriptor)
    _flush()
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        _flush()
        os.dup2(saved, descriptor)
        os.close(saved)


@contextmanager
def silenced() -> Iterator[None]:
    with Path(os.devnull).open("w") as null:  # noqa: SIM117
        with redirected(1, null.fileno()), redirected(2, null.fileno()):
            yield


def pybullet() -> Any:
    """The module, without the banner that it prints when it is first imported."""
    with silenced():
        return importlib.import_module("pybullet")


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)

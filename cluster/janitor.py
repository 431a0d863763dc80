"""A small process that ends a private Ray's helpers when the trainer is gone.

After `kill -9` the kernel ends the raylet, but the agents that it started would spend more than a
minute trying to report that. This file runs by its path, so it imports nothing from Rollyard.
"""

import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def janitor() -> Iterator[None]:
    """Enter this before Ray starts, and leave it after Ray has been shut down."""
    command = [sys.executable, "-P", __file__]
    # However this process ends, the pipe closes. A session of its own keeps Ctrl-C away.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _watch(trainer: psutil.Process) -> None:
    helpers: set[psutil.Process] = set()
    pause = 0.05
    while not select.select([sys.stdin], [], [], pause)[0]:
        with suppress(psutil.Error):
            raylets = [child for child in trainer.children() if child.name() == "raylet"]
            helpers = {*filter(psutil.Process.is_running, helpers)}
            helpers.update(helper for raylet in raylets for helper in raylet.children())
        # The agents come first and stay, so there is little more to find once they are there.
        pause = min(pause * 2, 60) if len(helpers) > 1 else pause
    for helper in helpers:
        with suppress(psutil.Error):
            helper.kill()


if __name__ == "__main__":
    _watch(psutil.Process(psutil.Process().ppid()))

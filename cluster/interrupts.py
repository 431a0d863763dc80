"""Ctrl-C and SIGTERM, which must not land in the middle of an update or a save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupts:
    """While `watching`, both signals raise `KeyboardInterrupt`, but not inside `held`."""

    def __init__(self) -> None:
        self._holding = self.waiting = False

    def _handle(self, *_: Any) -> None:
        # A second signal does not wait.
        if not self._holding or self.waiting:
            raise KeyboardInterrupt
        self.waiting = True

    @contextmanager
    def watching(self) -> Iterator[None]:
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def held(self) -> Iterator[None]:
        self._holding = True
        try:
            yield
        finally:
            waiting, self._holding, self.waiting = self.waiting, False, False
        if waiting:
            raise KeyboardInterrupt

"""Keeping a run folder on this machine and its copy in a store the same."""

import json
import logging
import os
import secrets
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .checkpoints import is_step
from .errors import BusyError, StorageError, UserError
from .storage import BOOKKEEPING, FolderStore, Stamp, Store

log = logging.getLogger("rollyard")
PUSH_SECONDS, BEAT_SECONDS, STALE_SECONDS = 1.0, 2.0, 8.0
UPLOAD_SHARE = 0.2
"""Uploads take at most this share of the time. Files that grow are sent whole each time."""
WRITER, RECORD, LEDGER = ".writer", "run.json", "sweep.json"


def continues(later: bytes | None, earlier: bytes | None) -> bool:
    """Whether the first `run.json` is of the same run as the second, and has all its sessions."""
    with suppress(ValueError, KeyError, TypeError):
        new, old = json.loads(later or b"{}"), json.loads(earlier or b"{}")
        same = new.get("id") == old.get("id")
        return bool(same and new["sessions"][: len(old["sessions"])] == old["sessions"])
    return False


def _turn(name: str) -> int:
    """A file goes after those that it speaks of, so an upload can be cut off at any point."""
    last = name.rpartition("/")[2]
    if last.endswith(".safetensors"):
        return 2
    return {RECORD: 0, LEDGER: 3, "experiment.yaml": 4}.get(last, 1)


def _is_wandb(name: str) -> bool:
    return name.startswith("wandb/")


class Mirror:
    """Training works on the folder, so a slow or absent store holds nothing up."""

    def __init__(self, folder: Path, store: Store, label: str) -> None:
        self._folder, self._store, self._label = folder, store, label
        self._local, self._ahead = FolderStore(folder), folder / ".ahead"
        self._sent: dict[str, Stamp | None] = {}
        self._pushing = threading.Lock()
        self._ticket = ""
        self.failure: BusyError | None = None

    def pull(self, everything: bool = False) -> None:
        """Make the folder like the store, unless it has work that never got there."""
        remote = self._store.listing()
        if remote and RECORD not in remote:
            raise UserError(f"{self._label} is not empty, and holds no run")
        wanted = {name: s for name, s in remote.items() if everything or not _is_wandb(name)}
        local, own = self._local.listing(), self._local.get(RECORD)
        theirs = self._store.get(RECORD) if own and remote else None
        if (ahead := bool(own) and self._ahead.exists()) and (not remote or continues(own, theirs)):
            self._sent = dict.fromkeys(wanted)
            return
        # What was added to a copy of this run, as by `eval --robot`, goes with the next upload.
        sound = not ahead and continues(theirs, own)
        stale = [name for name in local.keys() - remote.keys() if not sound or is_step(name)]
        if ahead or any("robots/" in name for name in stale):
            self._set_aside()
        for name in sorted(wanted, key=_turn):
            # A store's clock can be as coarse as a second, in which a small file changes twice.
            same = local.get(name) == wanted[name] and not name.endswith((".json", ".yaml"))
            if not same and (data := self._store.get(name)) is not None:
                self._local.put(name, data)
                os.utime(self._folder / name, ns=(wanted[name][1],) * 2)
        for name in stale:
            self._local.delete(name)
        self._sent = {name: s for name, s in self._local.listing().items() if name in remote}

    def _set_aside(self) -> None:
        """The store has gone another way. A robot's steps may be only here."""
        aside = self._folder.with_name(f"{self._folder.name}-unsent-{secrets.token_hex(2)}")
        try:
            shutil.copytree(self._folder, aside, ignore=shutil.ignore_patterns(*BOOKKEEPING))
        except OSError as error:
            raise StorageError(f"cannot write {aside}: {error}") from None
        self._ahead.unlink(missing_ok=True)
        log.warning("%s went on elsewhere. This machine's state is kept in %s", self._label, aside)

    def push(self, everything: bool = False) -> None:
        with self._pushing:
            # The ledger must not know of work that the trials' folders, listed after it, lack.
            before = self._local.listing().get(LEDGER), self._local.get(LEDGER)
            local = {
                n: s for n, s in self._local.listing().items() if everything or not _is_wandb(n)
            }
            changed = [name for name, stamp in local.items() if self._sent.get(name) != stamp]
            gone = [name for name in self._sent.keys() - local.keys() if not _is_wandb(name)]
            if changed or gone:
                self._require_turn()
            for name in sorted(changed, key=_turn):
                stamp, data = before if name == LEDGER else (local[name], self._local.get(name))
                if data is None or (is_step(name) and self._local.stamp(name) != stamp):
                    # A newer checkpoint has taken its place. It waits for the rows that led to
                    # it, and the older ones wait for it.
                    return
                self._store.put(name, data)
                self._sent[name] = stamp
            for name in gone:
                self._store.delete(name)
                del self._sent[name]

    def _require_turn(self) -> None:
        if not (self._store.get(WRITER) or b"").startswith(self._ticket.encode()):
            self.failure = BusyError(f"another process has taken over {self._label}")
        if self.failure:
            raise self.failure

    def _beat(self, first: bool = False) -> None:
        if not first:
            self._require_turn()
        self._store.put(WRITER, f"{self._ticket} {time.time()}".encode())

    def _claim(self) -> None:
        """A writer keeps changing its note. Watching for that needs no clocks to agree."""
        note, deadline = self._store.get(WRITER), time.monotonic() + STALE_SECONDS
        while note and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            if (newer := self._store.get(WRITER)) not in (note, None):
                raise BusyError(f"{self._label} is being trained on {note.split()[0].decode()}")
            note = newer
        self._ticket, self.failure = f"{socket.gethostname()} {secrets.token_hex(8)}", None
        self._beat(first=True)

    def _repeat(self, work: Callable[[], None], seconds: float, ending: threading.Event) -> None:
        pause, failing = seconds, False
        while not (ending.wait(pause) or self.failure):
            began = time.monotonic()
            try:
                work()
                failing = False
            except (StorageError, BusyError) as error:
                if not failing and work == self.push:
                    log.warning("%s. The run is kept in %s meanwhile", error, self._folder)
                failing = True
            if work == self.push:
                pause = min(max(seconds, (time.monotonic() - began) / UPLOAD_SHARE), 60)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the store's only writer, and keep it up to date."""
        self._claim()
        ending = threading.Event()
        threads = [
            threading.Thread(target=self._repeat, args=(*work, ending), daemon=True)
            for work in ((self._beat, BEAT_SECONDS), (self.push, PUSH_SECONDS))
        ]
        threads[0].start()
        try:
            self.pull()
            self._ahead.touch()
            threads[1].start()
            try:
                yield
            finally:
                self._finish()
        finally:
            ending.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
            with suppress(StorageError, BusyError):
                self._require_turn()
                self._store.delete(WRITER)

    def _finish(self) -> None:
        try:
            self.push(everything=True)
        except StorageError as error:
            advice = f"The whole run is in {self._folder}, and resuming it here uploads it"
            raise StorageError(f"{error}. {advice}") from None
        self._ahead.unlink()

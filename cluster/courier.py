"""Fetching a run from the head's disk, through the one port that every Ray cluster opens.

Ray's job server hands out nothing but logs. So a small job prints a piece of the run's archive,
waits until it is stopped, and then empties its log.
"""

import base64
import os
import secrets
import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..tracking.archive import pack
from ..tracking.errors import TrainingError, UserError
from ..tracking.run import Run
from ..tracking.storage import FolderStore, own_folder
from .job_folder import place_on_head
from .job_server import POLL_SECONDS

PIECE, PATIENCE = 24 << 20, 600
BEGIN, END = "<<piece ", " piece>>"
KIND = "fetch"


def download(client: Any, location: str, archive: Path) -> None:
    ticket, more = secrets.token_hex(8), True
    with archive.open("wb") as file:
        while more:
            words = ["python", "-m", __name__, location, ticket, str(file.tell())]
            job = client.submit_job(entrypoint=f"exec {shlex.join(words)}", metadata={"kind": KIND})
            try:
                kind, _, text = _printed(client, job).partition(" ")
            finally:
                client.stop_job(job)
            if kind == "mistake":
                raise UserError(text)
            file.write(base64.b64decode(text))
            more = kind == "more"


def _printed(client: Any, job: str) -> str:
    while True:
        ended = client.get_job_status(job).is_terminal()
        if END in (text := client.get_job_logs(job)):
            return str(text[text.index(BEGIN) + len(BEGIN) : text.index(END)])
        if ended:
            raise TrainingError(f"the head could not send the run: {text[-500:]}")
        time.sleep(POLL_SECONDS)


def _piece(location: str, ticket: str, offset: int) -> str:
    archive = own_folder("cache") / f"fetch-{ticket}.zip"
    if not offset:
        path = Run.open(place_on_head(location)).path
        archive.parent.mkdir(parents=True, exist_ok=True)
        # A run that is training can remove a checkpoint between the listing and the reading.
        while True:
            with suppress(FileNotFoundError):
                pack({name: path / name for name in FolderStore(path).listing()}, archive)
                break
    with archive.open("rb") as file:
        file.seek(offset)
        data, more = file.read(PIECE), bool(file.read(1))
    if not more:
        archive.unlink()
    return f"{'more' if more else 'last'} {base64.b64encode(data).decode()}"


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        try:
            piece = _piece(sys.argv[1], sys.argv[2], int(sys.argv[3]))
        except UserError as error:
            piece = f"mistake on the head, {error}"
        print(BEGIN + piece + END, flush=True)
        time.sleep(PATIENCE)
    except SystemExit:
        os.ftruncate(sys.stdout.fileno(), 0)

"""The names and places of the recordings that a run's robots write."""

from pathlib import Path

from ..tracking.storage import own_folder


def recording_name(number: int, source: str) -> str:
    """Each robot of each session of a run has a number of its own."""
    return f"train-{number:03}-{source}.jsonl"


def recordings(folder: Path, source: str = "*") -> list[Path]:
    return sorted(folder.glob(f"train-[0-9][0-9][0-9]-{source}.jsonl"))


def next_number(folder: Path) -> int:
    return max((int(path.name.split("-")[1]) for path in recordings(folder)), default=-1) + 1


def spool(run: str) -> Path:
    """Where a run on another machine is recorded here, until it has every step."""
    return own_folder("state") / "recordings" / run

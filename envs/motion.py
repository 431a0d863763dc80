"""Logs of how a robot moved, from recordings or from users' own CSV files."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from math import pi
from pathlib import Path

import numpy as np

from ..tracking.errors import UserError
from .body import Array
from .recording import load_recording

AXES = ("x", "y", "z")
KINDS = {kind: kind for kind in ("command", "position", "velocity", "tip")}
KINDS |= {"cmd": "command", "target": "command", "goal": "command"}
KINDS |= {"pos": "position", "vel": "velocity"}
TIMES = {"s": 1.0, "sec": 1.0, "ms": 1e-3, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6, "ns": 1e-9}
UNITS = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "rad": 1.0}
UNITS |= dict.fromkeys(("deg", "degrees", "\N{DEGREE SIGN}"), pi / 180)
LONGEST_GAP = 0.5
"""A longer silence, in seconds, splits a log in two."""
MAX_BYTES, MAX_HEADING = 2**30, 200
MAX_PREAMBLE = 200
"""The header is among this many first rows."""


@dataclass(frozen=True)
class Motion:
    """An unbroken stretch. `commands[i]` is in force from `times[i]` until the next time."""

    times: Array
    commands: dict[str, Array]
    """By joint."""
    readings: dict[str, dict[str, Array]]
    """`position` and `velocity` by joint, and `tip` by axis, at those times."""

    def at_period(self, dt: float) -> "Motion":
        """Readings are interpolated, and a command is the mean over its period."""
        times = self.times[0] + dt * np.arange(int(np.ptp(self.times) / dt + 1e-6) + 1)

        def mean(command: Array) -> Array:
            area = np.append(0, np.cumsum(command[:-1] * np.diff(self.times)))
            return np.append(np.diff(np.interp(times, self.times, area)) / dt, command[-1])

        readings = {
            kind: {name: np.interp(times, self.times, x) for name, x in channels.items()}
            for kind, channels in self.readings.items()
        }
        return Motion(times, {name: mean(x) for name, x in self.commands.items()}, readings)


def read_motions(path: Path) -> list[Motion]:
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return _from_csv(path)
    try:
        recording = load_recording(path)
    except UserError as error:
        table = path.is_file() and path.suffix != ".jsonl"
        raise UserError(f"{error}{'. If it is a table, save it as .csv' * table}") from None
    joints, motions = recording.about.get("joints"), []
    for episode in recording.episodes:
        columns = {kind: values[:, 0].T for kind, values in episode.readings.items()}
        if not joints or "command" not in columns:
            raise UserError(f"{path} does not hold the commands that a robot's joints were sent")
        readings: dict[str, dict[str, Array]] = {
            kind: dict(zip(AXES if kind == "tip" else joints, columns[kind], strict=True))
            for kind in ("position", "velocity", "tip")
            if kind in columns
        }
        # A step holds the command that led to its readings. Counting steps, and not the clock,
        # gives the delays as a policy meets them.
        commands = dict(zip(joints, np.roll(columns["command"], -1, axis=1), strict=True))
        motions.append(Motion(np.arange(episode.steps) * recording.about["dt"], commands, readings))
    return motions


def _heading(text: str) -> tuple[str, str, str]:
    """What a column holds, of which joint or axis, and in which unit."""
    if len(text) > MAX_HEADING:
        return "", text, ""
    parts = re.fullmatch(r"(.*?)\s*(?:[(\[](.*)[)\]]|_(deg|rad|mm))?", text.strip(), re.S | re.I)
    assert parts
    name, unit = parts[1], parts[2] or parts[3] or ""
    if found := re.fullmatch(rf"(?:time|t|timestamp)(?:[_/ ]({'|'.join(TIMES)}))?", name.lower()):
        return "time", "", found[1] or unit
    for pattern in (
        r"(?P<kind>[a-z]+)[\s._/:-]+(?P<of>.+)",
        r"(?P<of>.+)[\s._/:-]+(?P<kind>[a-z]+)",
    ):
        if (found := re.fullmatch(pattern, name, re.I)) and found["kind"].lower() in KINDS:
            return KINDS[found["kind"].lower()], found["of"], unit
    return "", name, unit


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]], str]:
    """The header, the numbered rows below it, and the delimiter."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES // 2**30} GiB: split it")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
            for _, header in islice(rows, MAX_PREAMBLE):
                if {"time", "command"} <= {_heading(cell)[0] for cell in header}:
                    return header, [x for x in rows if x[1] != header], delimiter
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}") from None
    raise UserError(f"{path} needs a header row with `time` and columns such as `command.JOINT`")


def _column(
    rows: Sequence[tuple[int, list[str]]], index: int, heading: str, delimiter: str
) -> Array:
    kind, _, unit = _heading(heading)
    units = TIMES if kind == "time" else UNITS
    if (unit := unit.lower().replace(" ", "").removesuffix("/s")) and unit not in units:
        raise UserError(f"column '{heading}': the unit should be one of {', '.join(units)}")
    values = np.full(len(rows), np.nan)
    for at, (line, row) in enumerate(rows):
        cell = row[index].strip() if index < len(row) else ""
        try:
            values[at] = float((cell if delimiter == "," else cell.replace(",", ".")) or "nan")
        except ValueError:
            raise UserError(f"line {line}, column '{heading}': '{cell}' is no number") from None
    return np.asarray(values * units.get(unit, 1.0))


def _require_one_mark(rows: Sequence[tuple[int, list[str]]], columns: Sequence[int]) -> None:
    """Where numbers have both points and commas, one of them groups thousands."""

    def first(mark: str) -> str | None:
        cells = ((line, row[at]) for line, row in rows for at in columns if at < len(row))
        return next((f"'{cell}' in line {line}" for line, cell in cells if mark in cell), None)

    if (comma := first(",")) and (point := first(".")):
        raise UserError(
            f"it has both {point} and {comma}: save it with one decimal mark and no thousands "
            "separators"
        )


def _from_csv(path: Path) -> list[Motion]:
    header, rows, delimiter = _table(path)
    found: dict[str, dict[str, Array]] = {}
    try:
        if len(rows) < 2:
            raise UserError("it has no rows of motion below its header")
        for line, row in rows:
            if any(map(str.strip, row[len(header) :])):
                raise UserError(f"line {line} has more cells than the header")
        if delimiter != ",":
            _require_one_mark(rows, [at for at, cell in enumerate(header) if _heading(cell)[0]])
        for index, heading in enumerate(header):
            kind, name, _ = _heading(heading)
            if kind and (name := name.lower() if kind == "tip" else name) in found.get(kind, {}):
                raise UserError(f"the column '{heading}' is there twice")
            if kind:
                found.setdefault(kind, {})[name] = _column(rows, index, heading, delimiter)
        times = found.pop("time")[""]
        if len(faults := np.flatnonzero(~(np.diff(times, prepend=-np.inf) > 0))):
            raise UserError(f"line {rows[faults[0]][0]}: the time should rise from row to row")
        filled = {
            kind: {name: _filled(times, x, kind, name) for name, x in channels.items()}
            for kind, channels in found.items()
        }
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if np.median(np.diff(times)) > LONGEST_GAP:
        raise UserError(f"{path}: its rows are seconds apart. Name the unit, as in `time (ms)`")
    motions = []
    for part in np.split(np.arange(len(times)), 1 + np.flatnonzero(np.diff(times) > LONGEST_GAP)):
        own = {kind: {k: x[part] for k, x in channels.items()} for kind, channels in filled.items()}
        motions.append(Motion(times[part], own.pop("command"), own))
    return motions


def _filled(times: Array, values: Array, kind: str, name: str) -> Array:
    """Sensors that report at their own rates leave empty cells. A command holds until the next."""
    if not (known := np.isfinite(values)).any():
        raise UserError(f"the column {kind}.{name} is empty")
    if kind == "command":
        return np.asarray(values[known][np.maximum(known.cumsum() - 1, 0)])
    return np.asarray(np.interp(times, times[known], values[known]))

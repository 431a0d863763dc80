"""Showing a training run as it goes."""

import shlex
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console

from ..cluster import Progress, Result
from ..tracking.run import Run

LINE_SECONDS = 10


def say_how_to_resume(console: Console, run: Path) -> None:
    place = shlex.quote(Run(run).url or str(run))
    console.print(f"Stopped. Continue with: rollyard resume {place}", soft_wrap=True)


class Display:
    """A progress bar on a terminal; elsewhere a line every few seconds."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._latest: Progress | None = None
        self._score: float | None = None
        self._speed, self._next_line = 0.0, 0.0

    def follow(self, work: Callable[..., Result]) -> dict[str, Any]:
        """Call `train` or `resume` with this display as its listener."""
        try:
            with self._bar:
                return asdict(work(on_progress=self._show))
        except KeyboardInterrupt:
            if self._latest:
                say_how_to_resume(self._console, self._latest.run)
            raise

    def _show(self, latest: Progress) -> None:
        row, stop = latest.row, latest.experiment.stop
        self._latest, self._score = latest, row.get("eval_return_mean", self._score)
        self._speed += (0.2 if self._speed else 1) * (row.get("steps_per_second", 0) - self._speed)
        parts = [f"{row['env_steps']:,} steps", f"{row['seconds']:.0f} s", f"{self._speed:,.0f}/s"]
        parts += [f"robot {row['robot_steps']:,}"] if "robot_steps" in row else []
        for label, value in (("return", row["episode_return"]), ("eval", self._score)):
            parts += [] if value is None else [f"{label} {value:.1f}"]
        shares = stop.used(row["env_steps"], row["seconds"], row["updates"])
        text = "  ".join(parts)
        total, done = (1, min(max(shares), 1)) if shares else (None, 0)
        self._bar.update(self._task, description=text, total=total, completed=done)
        if self._bar.disable and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + LINE_SECONDS
            self._console.print(text, soft_wrap=True)

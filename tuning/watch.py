"""Following a sweep's trials as they train: one W&B run for each, and one for the result."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..tracking.ledger import Ledger, Trial, trial_run
from ..tracking.run import Row
from ..tracking.wandb_log import WandbLog, WandbSettings
from .planner import Planner

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class SweepProgress:
    run: Path
    ledger: Ledger
    latest: dict[str, Row]
    """The newest row of metrics of each trial that is training."""
    planned: float
    """How many trials there will be. Infinite under a time budget."""


@dataclass
class _Followed:
    log: WandbLog
    position: int = 0
    rows: int = 0
    last_line: bytes = b""
    latest: Row = field(default_factory=dict)


class Watcher:
    def __init__(self, planner: Planner, on_progress: Callable[[SweepProgress], None] | None):
        self._planner, self._on_progress = planner, on_progress
        self._settings = planner.space.base.wandb or WandbSettings(mode="offline")
        self._open: dict[str, _Followed] = {}
        self._logs: list[WandbLog] = []
        self._closed = {trial.name for trial in self._trials() if trial.state != "running"}
        self._polled = 0.0

    def _trials(self) -> list[Trial]:
        return [*self._planner.ledger.trials, *self._planner.ledger.repeats]

    def start_log(self, name: str, config: dict[str, Any], run_id: str | None = None) -> WandbLog:
        run = self._planner.run
        title = f"{self._settings.name or run.path.name}-{name}"
        settings = self._settings.model_copy(update={"name": title})
        self._logs.append(WandbLog(run, settings, config, run_id))
        return self._logs[-1]

    def poll(self, now: bool = False) -> None:
        if not now and time.monotonic() - self._polled < POLL_SECONDS:
            return
        self._polled, planner = time.monotonic(), self._planner
        for trial in self._trials():
            if trial.name not in self._closed:
                self._follow(trial)
        if self._on_progress:
            latest = {name: followed.latest for name, followed in self._open.items()}
            self._on_progress(
                SweepProgress(planner.run.path, planner.ledger, latest, planner.limit)
            )

    def _follow(self, trial: Trial) -> None:
        planner, file = self._planner, trial_run(self._planner.run, trial).metrics_file
        if trial.name not in self._open:
            if trial.state == "running" and not file.exists():
                return
            # With the same id, a trial that was interrupted stays one W&B run.
            run_id = f"{planner.ledger.id}-{trial.name}"
            self._open[trial.name] = _Followed(
                self.start_log(trial.name, planner.config(trial), run_id)
            )
        followed = self._open[trial.name]
        if file.exists():
            with file.open("rb") as stream:
                stream.seek(followed.position - len(followed.last_line))
                if stream.read(len(followed.last_line)) != followed.last_line:
                    # The trial went back to a checkpoint. W&B skips the steps that it already has.
                    followed.position, followed.rows, followed.last_line = stream.seek(0), 0, b""
                *lines, _ = stream.read().split(b"\n")
            for line in lines:
                followed.last_line = line + b"\n"
                followed.position += len(followed.last_line)
                followed.latest, followed.rows = json.loads(line), followed.rows + 1
                followed.log.log(followed.latest, step=followed.rows)
        if trial.state != "running":
            self._close(trial)

    def _close(self, trial: Trial) -> None:
        log = self._open.pop(trial.name).log
        state = "interrupted" if trial.state == "running" else trial.state
        summary = {"state": state, "score": trial.score, "cost": trial.cost, "error": trial.error}
        log.update(self._planner.config(trial), summary)
        log.finish(exit_code=int(state in ("failed", "interrupted")))
        self._closed.add(trial.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        self.poll(now=True)
        for name in list(self._open):
            self._close(self._planner.trial(name))
        WandbLog.wait_for(self._logs, hurried=fault is KeyboardInterrupt)

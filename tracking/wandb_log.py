"""Logging to Weights & Biases, on a thread, so that it can neither stall nor stop training."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, Self

from .run import Row, Run
from .settings import Settings

log = logging.getLogger("rollyard")
CONNECT_SECONDS, UPLOAD_SECONDS, HURRIED_SECONDS = 10, 20, 5
_starting = threading.Lock()
_unreachable: set[Path] = set()
"""Folders whose runs could not go online. A sweep's later trials do not wait to find that out."""


class WandbSettings(Settings):
    project: str = "rollyard"
    """The W&B project."""
    entity: str | None = None
    """The W&B team or user."""
    name: str | None = None
    """The W&B run's name. By default, the run folder's."""
    group: str | None = None
    """The W&B group. By default the run folder's name, which joins a run to its resumptions."""
    tags: list[str] = []
    """Tags for the W&B run."""
    mode: Literal["online", "offline", "disabled"] = "online"
    """Without a login or a connection, `online` falls back to `offline`."""


class WandbLog:
    """One W&B run. Without settings it stays offline, in the run folder."""

    def __init__(
        self,
        run: Run,
        settings: WandbSettings | None,
        config: dict[str, Any],
        run_id: str | None = None,
    ) -> None:
        """With a `run_id`, an online run of that id is continued."""
        self._run, self._config, self._id = run, config, run_id
        self._settings = settings or WandbSettings(mode="offline")
        self._work: queue.SimpleQueue[Callable[[Any], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="wandb", daemon=True)
        if self._settings.mode != "disabled":
            self._thread.start()

    def log(self, row: Row, step: int | None = None) -> None:
        """W&B drops a row whose `step` it has already passed."""
        values = {key: value for key, value in row.items() if value is not None}
        self._submit(lambda run: run.log(values, step=step, commit=True))

    def log_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        def send(run: Any) -> None:
            import wandb

            data = [list(row.values()) for row in rows]
            run.log({name: wandb.Table(list(rows[0]), data, allow_mixed_types=True)})

        self._submit(send)

    def update(self, config: dict[str, Any], summary: dict[str, Any]) -> None:
        self._submit(lambda run: run.config.update(config, allow_val_change=True))
        self._submit(lambda run: run.summary.update(summary))

    def attach_results(self, *others: Path) -> None:
        """Send the run folder's policy and video, and other files."""
        files, video = (self._run.policy_file, *others), self._run.video_file

        def send(run: Any) -> None:
            import wandb

            for file in filter(Path.exists, files):
                run.save(file, base_path=file.parent, policy="now", glob=False)
            if video.exists():
                run.log({"video": wandb.Video(str(video), format="mp4")})

        self._submit(send)

    def finish(self, exit_code: int) -> None:
        """Close the W&B run without waiting for its upload."""
        self._submit(lambda run: run.finish(exit_code))
        self._work.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        self.finish(int(fault is not None))
        self.wait_for([self], hurried=fault is KeyboardInterrupt)

    @staticmethod
    def wait_for(logs: Iterable["WandbLog"], hurried: bool) -> None:
        """Give finished runs time to upload. What does not make it stays in the run folder."""
        patience = HURRIED_SECONDS if hurried else CONNECT_SECONDS + UPLOAD_SECONDS + 10
        threads, deadline = [each._thread for each in logs], time.monotonic() + patience
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(deadline - time.monotonic(), 0))
        if any(thread.is_alive() for thread in threads):
            log.warning("W&B has not got everything. `wandb sync` uploads the rest.")

    def _submit(self, task: Callable[[Any], None]) -> None:
        if self._thread.is_alive():
            self._work.put(task)

    def _serve(self) -> None:
        try:
            # The client's first use sets up state that all runs share.
            with _starting:
                run = self._connect()
            run.define_metric("*", step_metric="env_steps")
            for task in iter(self._work.get, None):
                task(run)
        except Exception as error:
            log.warning("W&B failed, and training goes on without it: %s", error)

    def _connect(self) -> Any:
        # Left alone, the client reports to its makers even when it is offline.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        import wandb

        asked = os.environ.get("WANDB_MODE") in (None, "", "online")
        if self._settings.mode == "online" and asked and self._run.path not in _unreachable:
            try:
                if wandb.login(prompt=False, verify=False):
                    return self._start("online")
                cause = "no login: run `wandb login`"
            except wandb.Error as error:
                cause = str(error)
            _unreachable.add(self._run.path)
            log.warning("W&B stays offline (%s). `wandb sync` uploads the run later.", cause)
        return self._start("disabled" if os.environ.get("WANDB_MODE") == "disabled" else "offline")

    def _start(self, mode: Literal["online", "offline", "disabled"]) -> Any:
        import wandb

        settings = self._settings
        return wandb.init(
            project=settings.project,
            entity=settings.entity,
            name=settings.name or self._run.path.name,
            group=settings.group or self._run.path.name,
            tags=settings.tags,
            config=self._config,
            dir=self._run.path,
            mode=mode,
            id=self._id,
            resume="allow" if self._id and mode == "online" else None,
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                symlink=False,
                init_timeout=CONNECT_SECONDS,
                finish_timeout=UPLOAD_SECONDS,
                x_disable_stats=True,
                x_disable_machine_info=True,
            ),
        )

"""Logging to Weights & Biases, on a thread, so that it can neither stall nor stop training."""

import logging
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, Literal, Self

from .run import Row, Run
from .settings import Settings

log = logging.getLogger("rollyard")
CONNECT_SECONDS, UPLOAD_SECONDS = 10, 20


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

    def __init__(self, run: Run, settings: WandbSettings | None, config: dict[str, Any]) -> None:
        self._run, self._config = run, config
        self._settings = settings or WandbSettings(mode="offline")
        self._work: queue.SimpleQueue[Callable[[Any], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="wandb", daemon=True)
        if self._settings.mode != "disabled":
            self._thread.start()

    def log(self, row: Row) -> None:
        self._submit(lambda run: run.log({k: v for k, v in row.items() if v is not None}))

    def attach_results(self) -> None:
        """Send the run folder's policy and video."""
        policy, video = self._run.policy_file, self._run.video_file

        def send(run: Any) -> None:
            import wandb

            if policy.exists():
                run.save(policy, base_path=policy.parent, policy="now")
            if video.exists():
                run.log({"video": wandb.Video(str(video), format="mp4")})

        self._submit(send)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        if self._thread.is_alive():
            self._work.put(lambda run: run.finish(exit_code=int(fault is not None)))
            self._work.put(None)
            self._thread.join(CONNECT_SECONDS + UPLOAD_SECONDS + 10)

    def _submit(self, task: Callable[[Any], None]) -> None:
        if self._thread.is_alive():
            self._work.put(task)

    def _serve(self) -> None:
        try:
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
        if self._settings.mode == "online" and asked:
            try:
                if wandb.login(prompt=False, verify=False):
                    return self._start("online")
                cause = "no login: run `wandb login`"
            except wandb.Error as error:
                cause = str(error)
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

"""Videos of an environment, with no display."""

import os
from pathlib import Path
from unittest.mock import patch

from ..tracking.errors import UserError
from .batch import BatchEnv
from .body import Array

SECONDS, MAX_FRAME_RATE = 6, 20


class Recorder:
    """Call `capture` after each of `steps` steps, then `write`. The video plays in real time."""

    def __init__(self, env: BatchEnv) -> None:
        rate = 1 / env.dt if env.dt else MAX_FRAME_RATE
        self._env, self._stride = env, max(round(rate / MAX_FRAME_RATE), 1)
        self._rate, self._count = rate / self._stride, 0
        self._frames: list[Array] = []
        self.steps = max(round(SECONDS * rate), 1)

    def capture(self) -> None:
        self._count += 1
        if (self._count - 1) % self._stride:
            return
        headless = (
            {} if "DISPLAY" in os.environ else {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy"}
        )
        try:
            with patch.dict(os.environ, headless | dict(os.environ)):
                self._frames.append(self._env.picture())
        except Exception as error:
            hint = " Without a display, MuJoCo needs EGL (Debian: libegl1)." * ("GL" in repr(error))
            raise UserError(f"cannot draw the environment: {error!r}.{hint}") from None

    def write(self, path: Path) -> None:
        from imageio_ffmpeg import write_frames

        height, width, _ = self._frames[0].shape
        options = ["-f", "mp4", "-preset", "veryfast"]
        writer = write_frames(
            str(path),
            (width, height),
            fps=self._rate,
            ffmpeg_log_level="error",
            output_params=options,
        )
        writer.send(None)
        for frame in self._frames:
            writer.send(frame.tobytes())
        writer.close()

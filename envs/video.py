"""Videos of an environment, with no display."""

import os
import subprocess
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
        """imageio's own writer would not tell that the end of the file was lost."""
        from imageio_ffmpeg import get_ffmpeg_exe

        height, width, _ = self._frames[0].shape
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self._rate:.2f} -i -"
        coding = "-vcodec libx264 -pix_fmt yuv420p -crf 25 -preset veryfast -f mp4"
        options = f"-y -v error {source} -vf pad=ceil(iw/2)*2:ceil(ih/2)*2 {coding}".split()
        pixels = b"".join(frame.tobytes() for frame in self._frames)
        done = subprocess.run([get_ffmpeg_exe(), *options, path], input=pixels, capture_output=True)
        if done.returncode:
            first = done.stderr.decode(errors="replace").partition("\n")[0]
            raise OSError(first.rpartition(": ")[2] or f"ffmpeg ended with {done.returncode}")

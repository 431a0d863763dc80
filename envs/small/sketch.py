"""Line drawings of planar bodies, for videos."""

from itertools import pairwise

import numpy as np

from ..body import Array

HEIGHT, WIDTH = 240, 320
PAPER, INK, GOAL = 245, (50, 55, 65), (60, 170, 90)


def sketch(chain: Array, marker: Array | None, centre: tuple[float, float], span: float) -> Array:
    """Points joined by rods, in a view `span` metres wide. `marker` is (x, y, z), seen along y."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    pixels = np.stack((columns - WIDTH / 2, HEIGHT / 2 - rows), axis=-1) * span / WIDTH + centre
    picture = np.full((HEIGHT, WIDTH, 3), PAPER, np.uint8)
    if marker is not None:
        picture[np.linalg.norm(pixels - marker[::2], axis=-1) < span / 50] = GOAL
    for start, end in pairwise(chain):
        rod, offset = end - start, pixels - start
        along = (offset @ rod / max(rod @ rod, 1e-12)).clip(0, 1)
        picture[np.linalg.norm(offset - along[..., None] * rod, axis=-1) < span / 120] = INK
    return picture

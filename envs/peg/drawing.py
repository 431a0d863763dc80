"""Two sections through the peg and the plate, for videos."""

import numpy as np

from ..body import Array

SIDE, PIXELS_PER_METRE, METRES_PER_NEWTON = 320, 11_000, 3e-4
SHIFT = 4
"""Fractional bits in OpenCV's coordinates."""


def sections(peg: Array, radius: float, hole: Array, half: float, force: Array) -> Array:
    """The x-z and y-z views side by side, each with the contact force as an arrow."""
    import cv2

    def pixels(points: Array) -> Array:
        exact = SIDE / 2 + PIXELS_PER_METRE * points * [1, -1]
        return np.asarray(exact * 2**SHIFT, np.int32)

    views = []
    for axis, turn, sign in ((0, 4, -1), (1, 3, 1)):
        view = np.full((SIDE, SIDE, 3), 245, np.uint8)
        blocks = (
            (hole, (-0.03, -half, -0.03, 0), (150, 155, 165)),
            (hole, (half, 0.03, -0.03, 0), (150, 155, 165)),
            (peg, (-radius, radius, 0, 0.04), (215, 150, 50)),
        )
        for pose, (left, right, bottom, top), colour in blocks:
            cos, sin = np.cos(pose[turn]), sign * np.sin(pose[turn])
            corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
            placed = corners @ [[cos, sin], [-sin, cos]] + pose[[axis, 2]]
            cv2.fillPoly(view, [pixels(placed)], colour, cv2.LINE_AA, SHIFT)
        arrow = peg[[axis, 2]] + np.outer([0, METRES_PER_NEWTON], force[[axis, 2]])
        start, end = pixels(arrow).tolist()
        cv2.arrowedLine(view, start, end, (200, 30, 30), 2, cv2.LINE_AA, SHIFT)
        views.append(view)
    return np.hstack(views)

"""Pictures of a soft arm: from the side, and along its length."""

import numpy as np

from ..body import Array
from .design import SoftArm

PANEL = 320
SKINS = ((235, 130, 70), (70, 140, 215))
GOAL, DARK = (25, 180, 50), (60, 60, 60)


def draw_arm(arm: SoftArm, line: Array, marker: Array | None, loaded: bool) -> Array:
    """`line` holds points along the centre line."""
    import cv2

    along, left, third = arm.axes
    scale = PANEL / (1.5 * arm.length)
    segment = np.arange(len(line)) * arm.segments // len(line)
    side = (along, left, third) if arm.pointing == "forward" else (left, np.eye(3)[2], -third)
    panels = []
    for right, up, towards in (side, (left, third, along)):
        panel = np.full((PANEL, PANEL, 3), 250, np.uint8)
        view = scale * np.array([right, -up])
        origin = PANEL / 2 - view @ along * 0.6 * arm.length
        discs = [(np.zeros(3), 1.8 * arm.radius, np.array(DARK))]
        for index in np.argsort(line @ towards + 1e-3 * line @ along):
            shade = 0.7 + 0.3 * index / len(line)
            discs.append((line[index], arm.radius, shade * np.array(SKINS[segment[index] % 2])))
        discs.append((line[-1], arm.radius * (0.8 if loaded else 0.35), np.array(DARK)))
        if marker is not None:
            discs.append((marker, arm.radius / 4, np.array(GOAL)))
        for point, radius, colour in discs:
            # Four bits of each coordinate are a fraction of a pixel.
            x, y = (16 * (origin + view @ point)).round().astype(int).tolist()
            cv2.circle(
                panel, (x, y), round(16 * scale * radius), colour.tolist(), -1, cv2.LINE_AA, 4
            )
        panels.append(panel)
    return np.hstack(panels)

"""A camera that watches an emulated arm's tip, and keeps its latest picture in a file."""

import math
from pathlib import Path

import cv2
import numpy as np

from ...envs.body import Array
from ...envs.kinematics import rotation
from ..camera import aruco_corners, aruco_dictionary, intrinsics
from ..settings import Camera, CameraPose

WIDTH, HEIGHT, GREY = 640, 480, 190


class EmulatedCamera:
    def __init__(self, settings: Camera, pose: CameraPose, path: Path) -> None:
        self._settings, self._path = settings, path
        self._rotation, self._position = rotation(np.array(pose.rotation)), np.array(pose.position)
        self._lens = intrinsics(settings, WIDTH, HEIGHT)
        self._background = np.full((HEIGHT, WIDTH, 3), GREY, np.uint8)
        self.covered = False

    def shoot(self, tip: Array) -> None:
        picture, point = self._background.copy(), (tip - self._position) @ self._rotation
        if not self.covered and point[2] > 2 * self._settings.size:
            (self._ball if self._settings.marker == "blob" else self._square)(picture, point)
        partial = self._path.with_suffix(".partial")
        partial.write_bytes(cv2.imencode(".bmp", picture)[1].tobytes())
        partial.replace(self._path)

    def _project(self, points: Array) -> Array:
        pixels: Array = (points / points[:, 2:] @ self._lens.T)[:, :2]
        return pixels

    def _ball(self, picture: Array, point: Array) -> None:
        # The rays that graze a ball form a cone around the ray to its centre.
        axis = point / np.linalg.norm(point)
        spread = math.tan(math.asin(self._settings.size / 2 / np.linalg.norm(point)))
        across = np.cross(axis, (0, 1, 0)) / math.hypot(axis[0], axis[2])
        turn = np.linspace(0, 2 * math.pi, 64, endpoint=False)[:, None]
        rim = self._project(
            axis + spread * (np.cos(turn) * across + np.sin(turn) * np.cross(axis, across))
        )
        left, top = np.clip(rim.min(axis=0) - 2, 0, (WIDTH - 1, HEIGHT - 1)).astype(int)
        right, bottom = np.clip(rim.max(axis=0) + 3, (left + 1, top + 1), (WIDTH, HEIGHT)).astype(
            int
        )
        down, along = np.mgrid[top:bottom, left:right]
        rays = np.stack([along, down, np.ones_like(down)], axis=-1) @ np.linalg.inv(self._lens).T
        angle = np.arccos((rays @ axis / np.linalg.norm(rays, axis=-1)).clip(-1, 1))
        # The share of each pixel that the ball covers gives its edge a real camera's blur.
        per_pixel = np.hypot(*np.gradient(angle)) if min(angle.shape) > 1 else 0
        covered = (0.5 + (math.atan(spread) - angle) / (per_pixel + 1e-12)).clip(0, 1)
        hsv = np.array([[[self._settings.hue / 2, 255, 200]]], np.uint8)
        colour = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0].astype(float)
        picture[top:bottom, left:right] = np.rint(GREY + covered[..., None] * (colour - GREY))

    def _square(self, picture: Array, point: Array) -> None:
        side = 60
        marker = cv2.aruco.generateImageMarker(aruco_dictionary(), self._settings.aruco_id, side)
        edges = np.array([(0, 0), (side, 0), (side, side), (0, side)], np.float32) - 0.5
        seen = self._project(point + aruco_corners(self._settings.size) * (1, -1, 1))
        warp = cv2.getPerspectiveTransform(edges, seen.astype(np.float32))
        grey = cv2.warpPerspective(marker, warp, (WIDTH, HEIGHT), borderValue=(255,))
        picture[:] = grey[..., None]

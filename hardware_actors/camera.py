"""Following a marker on the tip with one camera. Its known size gives the depth."""

import math
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..envs.body import Array
from ..tracking.errors import UserError
from .faults import LostSight
from .processes import keep_time
from .settings import Camera

Shot = tuple[float, Array | None]
"""A picture, if there is one, and its time."""
PICTURES = (".bmp", ".jpeg", ".jpg", ".png", ".ppm")
FRESH = 0.12
"""A sighting that is older than this many seconds is not used."""
FASTEST_TIP = 3.0
"""In m/s. A marker that seems faster is something else of the same colour."""
COARSE = 4
ACROSS = np.linspace(-3, 3, 25)
"""Where the colour is sampled across the ball's edge, in pixels."""


def intrinsics(camera: Camera, width: int, height: int) -> Array:
    focal = width / 2 / math.tan(math.radians(camera.field_of_view) / 2)
    return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])


def aruco_dictionary() -> Any:
    return cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)


def aruco_corners(side: float) -> Array:
    return np.asarray(side / 2 * np.array([(-1, 1, 0), (1, 1, 0), (1, -1, 0), (-1, -1, 0)]))


class Locator:
    """From a BGR picture to the marker's centre in the camera's frame."""

    def __init__(self, camera: Camera) -> None:
        self._camera, self._distortion = camera, np.array(camera.distortion, float)
        options = cv2.aruco.DetectorParameters()
        options.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
        self._detector = cv2.aruco.ArucoDetector(aruco_dictionary(), options)

    def __call__(self, picture: Array) -> Array | None:
        lens = intrinsics(self._camera, picture.shape[1], picture.shape[0])
        return (self._ball if self._camera.marker == "blob" else self._square)(picture, lens)

    def _square(self, picture: Array, lens: Array) -> Array | None:
        corners, ids, _ = self._detector.detectMarkers(picture)
        found = [] if ids is None else np.flatnonzero(ids.ravel() == self._camera.aruco_id).tolist()
        if len(found) != 1:
            return None
        square, seen = aruco_corners(self._camera.size), corners[found[0]].reshape(4, 2)
        solved, _, centre = cv2.solvePnP(
            square, seen, lens, self._distortion, flags=cv2.SOLVEPNP_SQPNP
        )
        return np.ravel(centre) if solved else None

    def _outline(self, picture: Array) -> Array | None:
        """The edge of the largest patch of the ball's colour."""
        hue, saturation, value = cv2.split(cv2.cvtColor(picture, cv2.COLOR_BGR2HSV))
        off = np.abs((hue.astype(np.int16) - round(self._camera.hue / 2) + 90) % 180 - 90)
        mask = ((off <= 12) & (saturation >= 110) & (value >= 50)).astype(np.uint8)
        patches, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        return max(patches, key=len).reshape(-1, 2) if patches else None

    def _refined(self, picture: Array, edge: Array) -> Array:
        """The edge to a fraction of a pixel: a tenth of one is millimetres of depth."""
        outward = edge - edge.mean(axis=0)
        outward /= np.linalg.norm(outward, axis=1, keepdims=True) + 1e-9
        places = (edge[:, None] + ACROSS[:, None] * outward[:, None]).astype(np.float32)
        colours = cv2.remap(
            picture, places[..., 0], places[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        ).astype(float)
        # Each sample is a mixture of the colours at the two ends of its line.
        contrast = colours[:, :1] - colours[:, -1:]
        share = np.vecdot(colours - colours[:, -1:], contrast) / (np.vecdot(contrast, contrast) + 1)
        offset = ACROSS[0] + np.trapezoid(share.clip(0, 1), ACROSS)
        return np.asarray(edge + np.asarray(offset)[:, None] * outward)

    def _ball(self, picture: Array, lens: Array) -> Array | None:
        # Searching a small copy first leaves the processor to the control loop.
        small = cv2.resize(picture, None, None, 1 / COARSE, 1 / COARSE, cv2.INTER_NEAREST)
        if (rough := self._outline(small)) is None:
            return None
        left, top = np.maximum(COARSE * (rough.min(axis=0) - 2), 0)
        right, bottom = COARSE * (rough.max(axis=0) + 3)
        if (edge := self._outline(picture[top:bottom, left:right])) is None or len(edge) < 24:
            return None
        edge = self._refined(picture, edge + np.array([left, top]))
        flat = cv2.undistortPoints(edge[:, None], lens, self._distortion)[:, 0]
        rays = np.column_stack([flat, np.ones(len(flat))])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        # Rays that graze a ball all make the same angle with the ray to its centre.
        axis = np.linalg.lstsq(rays, np.ones(len(rays)))[0]
        secant = float(np.linalg.norm(axis))
        angles = np.arccos(np.clip(rays @ axis / secant, -1, 1))
        # A ball that is partly hidden is not round, and would seem further away than it is.
        if secant <= 1 or angles.std() > 0.06 * angles.mean():
            return None
        centre: Array = axis / secant * self._camera.size / 2 / math.sin(angles.mean())
        return centre


class Tracker:
    """Looks on a thread of its own, so that the control loop never waits for a picture."""

    def __init__(self, camera: Camera) -> None:
        cv2.setNumThreads(1)
        self._locate, self._closed = Locator(camera), threading.Event()
        self._seen: tuple[float, Array] = (-math.inf, np.zeros(3))
        self._news = threading.Condition()
        source = camera.source
        if isinstance(source, str) and source.lower().endswith(PICTURES):
            pictures = self._watch_file(Path(source))
        else:
            capture = cv2.VideoCapture(source)
            if not capture.isOpened():
                raise UserError(f"sensors.camera.source: cannot open the camera {source!r}")
            pictures = self._watch_device(capture, source)
        self._thread = threading.Thread(target=self._follow, args=[pictures], daemon=True)
        self._thread.start()

    def _watch_file(self, path: Path) -> Iterator[Shot]:
        stamp = 0
        while not self._closed.wait(0.01):
            try:
                new = path.stat().st_mtime_ns
            except OSError:
                continue
            if new != stamp:
                # The first picture may have been lying there for days.
                age = min(max(time.time() - new / 1e9, 0), FRESH / 2)
                yield time.monotonic() - age, cv2.imread(str(path)) if stamp else None
                stamp = new

    def _watch_device(self, capture: Any, source: int | str) -> Iterator[Shot]:
        while not self._closed.is_set():
            got, picture = capture.read()
            if not got and not self._closed.wait(0.5):
                capture.open(source)
            yield time.monotonic(), picture if got else None
        capture.release()

    def _follow(self, pictures: Iterator[Shot]) -> None:
        keep_time(real_time=False)
        for now, picture in pictures:
            then, last = self._seen
            point = None if picture is None else self._locate(picture)
            reach = 0.03 + FASTEST_TIP * (now - then)
            if point is not None and np.linalg.norm(point - last) < reach:
                with self._news:
                    self._seen = (now, point)
                    self._news.notify_all()

    def look(self, wait: float) -> tuple[float, Array]:
        """When the marker was last seen, and where in the camera's frame."""
        with self._news:
            if not self._news.wait_for(lambda: time.monotonic() - self._seen[0] < FRESH, wait):
                raise LostSight("the camera does not see the marker")
            return self._seen

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2)

"""Where the links of a URDF model are, for many poses at once and without a simulator."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ..tracking.errors import UserError, unknown
from .body import Array


def cross_matrix(axis: Array) -> Array:
    return np.cross(np.eye(3), axis)


def rotation(vector: Array) -> Array:
    """The matrix of a rotation given as axis times angle."""
    angle = np.linalg.norm(vector)
    cross = cross_matrix(np.asarray(vector) / (angle or 1))
    matrix: Array = np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    return matrix


@dataclass(frozen=True)
class _Joint:
    name: str
    parent: str
    child: str
    kind: str
    offset: Array
    turn: Array
    """Three matrices, weighted by 1, sin and 1 - cos of the angle: Rodrigues' formula."""
    travel: tuple[float, float]
    effort: float

    @classmethod
    def of(cls, element: ElementTree.Element) -> "_Joint":
        def text(tag: str, key: str, default: str = "") -> str:
            found = element.find(tag)
            return default if found is None else found.get(key, default)

        def vector(tag: str, key: str, default: str) -> Array:
            return np.array(text(tag, key, default).split(), float).reshape(3)

        roll, pitch, yaw = map(rotation, np.diag(vector("origin", "rpy", "0 0 0")))
        axis = vector("axis", "xyz", "1 0 0")
        cross = cross_matrix(axis / (np.linalg.norm(axis) or 1))
        low, high = (float(text("limit", key, "0")) for key in ("lower", "upper"))
        return cls(
            element.attrib["name"],
            text("parent", "link"),
            text("child", "link"),
            element.attrib["type"],
            vector("origin", "xyz", "0 0 0"),
            yaw @ pitch @ roll @ np.array([np.eye(3), cross, cross @ cross]),
            (low, high) if low < high else (-np.pi, np.pi),
            float(text("limit", "effort", "0")) or 1e3,  # URDF files write 0 for "no limit"
        )


class Skeleton:
    """The origins of a model's links, and the bones that join each one to its parent's."""

    rest: Array | None = None
    """A pose in which the real arm lies folded, so whose gaps are known to be enough."""

    def __init__(self, urdf: Path, joints: list[str], tip: str | None) -> None:
        try:
            found = [_Joint.of(e) for e in ElementTree.parse(urdf).getroot().findall("joint")]
        except OSError as error:
            raise UserError(f"urdf: cannot read {urdf}: {error.strerror}") from None
        except (ElementTree.ParseError, KeyError, ValueError) as error:
            raise UserError(f"urdf: {urdf} is not a valid URDF file: {error}") from None
        turning = {j.name: j for j in found if j.kind in ("revolute", "continuous")}
        for name in joints:
            if name not in turning:
                raise unknown("revolute joint", name, turning)
        links = list({j.parent for j in found} - {j.child for j in found})
        if len(links) != 1 or len({j.child for j in found}) < len(found):
            raise UserError(f"urdf: the links of {urdf} do not form one tree")
        self._chain: list[tuple[int, int | None, _Joint]] = []
        for parent, link in enumerate(links):
            for joint in (j for j in found if j.parent == link):
                column = joints.index(joint.name) if joint.name in joints else None
                self._chain.append((parent, column, joint))
                links.append(joint.child)
        if tip is not None and tip not in links:
            raise unknown("link", tip, links)
        self.tip_link = tip or links[-1]
        self._tip = links.index(self.tip_link)
        self.low, self.high = np.array([turning[name].travel for name in joints]).T
        self.turning = list(turning)
        self.effort = np.array([turning[name].effort for name in joints])
        self.bones = np.array([(parent, i + 1) for i, (parent, _, _) in enumerate(self._chain)])
        self._to_tip: list[int] = []
        at = self._tip
        while at:
            self._to_tip[:0] = [at] * bool(self._chain[at - 1][2].offset.any())
            at = self._chain[at - 1][0]
        joints_on_the_way = (self._chain[link - 1][2] for link in self._to_tip)
        self.lengths = {j.parent: float(np.linalg.norm(j.offset)) for j in joints_on_the_way}
        """From each link's origin to the next one's, on the way to the tip."""

    def points(self, poses: Array) -> Array:
        """`[pose, link, 3]` positions in the frame of the base, from `[pose, joint]` angles."""
        return self._frames(poses)[0]

    def _frames(self, poses: Array) -> tuple[Array, list[Array]]:
        count = len(poses)
        weights = np.stack([np.ones_like(poses), np.sin(poses), 1 - np.cos(poses)], axis=-1)
        points = np.zeros((count, len(self._chain) + 1, 3))
        frames = [np.eye(3)]
        for link, (parent, column, joint) in enumerate(self._chain, 1):
            points[:, link] = points[:, parent] + frames[parent] @ joint.offset
            turn = joint.turn[0]
            if column is not None:
                turn = (weights[:, column] @ joint.turn.reshape(3, 9)).reshape(count, 3, 3)
            frames.append(frames[parent] @ turn)
        return points, frames

    def tip(self, poses: Array) -> Array:
        return self.points(poses)[:, self._tip]

    def tip_frame(self, poses: Array) -> tuple[Array, Array]:
        """The tip link's origin and its `[pose, 3, 3]` rotation."""
        points, frames = self._frames(poses)
        return points[:, self._tip], np.broadcast_to(frames[self._tip], (len(poses), 3, 3))

    def stretched_tip(self, poses: Array, lengths: Array) -> Array:
        """The tip, with `[pose, link]` values in place of `self.lengths`."""
        points, ends = self.points(poses), np.array(self._to_tip)
        bones = points[:, ends] - points[:, self.bones[ends - 1, 0]]
        return np.asarray(np.einsum("pl,plx->px", lengths / list(self.lengths.values()), bones))


def segment_distance(a: Array, b: Array, c: Array, d: Array) -> Array:
    """The distance between the segments ab and cd, over any leading axes."""
    u, v, w = b - a, d - c, a - c
    uu, uv, vv = np.vecdot(u, u) + 1e-12, np.vecdot(u, v), np.vecdot(v, v) + 1e-12
    uw, vw = np.vecdot(u, w), np.vecdot(v, w)
    s = ((uv * vw - vv * uw) / np.maximum(uu * vv - uv * uv, 1e-18)).clip(0, 1)
    t = ((uv * s + vw) / vv).clip(0, 1)
    s = ((uv * t - uw) / uu).clip(0, 1)
    gap = w + s[..., None] * u - t[..., None] * v
    distance: Array = np.sqrt(np.vecdot(gap, gap))
    return distance

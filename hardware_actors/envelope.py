"""The poses that a robot may be sent to, and the ways from one to another.

A pose is one command for each joint: angles, tendon pulls or pressures.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from ..envs.body import Array
from ..envs.kinematics import Skeleton, segment_distance
from ..tracking.errors import UserError, unknown
from .faults import Fault
from .settings import Limits, RunLimits

SPACE_MARGIN = 0.002
"""What a servo's rounding amounts to at the end of an arm, in metres."""
_SHORTER = np.array([0.0, 1.0, 0.5, 0.25])[:, None]


def tightened(limits: Limits, wanted: RunLimits) -> Limits:
    """The robot file's limits with a run's on top. Asking for more room is an error."""
    result = limits.model_copy(deep=True)
    for key, value in wanted:
        if isinstance(value, float | int):
            allowed = getattr(limits, key)
            _refuse_if(allowed is not None and value > allowed, key, value, allowed)
            setattr(result, key, value)
    boxes = {"joints": result.joints, "workspace": vars(result.workspace)}
    for group, spans in (("joints", wanted.joints), ("workspace", vars(wanted.workspace))):
        for key, span in spans.items():
            if span:
                low, high = boxes[group].get(key) or span
                _refuse_if(span[0] < low or span[1] > high, f"{group}.{key}", span, (low, high))
                boxes[group][key] = span
    return result


def _refuse_if(looser: bool, key: str, value: object, allowed: object) -> None:
    if looser:
        raise UserError(
            f"robot_limits.{key}: {value} is looser than the robot file's {allowed}, "
            "and a run can only tighten limits"
        )


@dataclass(frozen=True)
class Bounds:
    """What a mechanism makes of its limits, in the units of its commands."""

    low: Array
    high: Array
    margin: float
    """Keeps targets off the end stops, and inside the limits once a device has rounded them."""
    speed: float
    homing_speed: float
    following_error: float


class Envelope:
    """Each joint's range, and how fast it may change."""

    def __init__(
        self, joints: list[str], limits: Limits, bounds: Bounds, travel: Array | None = None
    ) -> None:
        """`travel` is the `[2, joint]` range that the device itself allows."""
        self.limits, self.travel = limits, travel
        self.speed, self.homing_speed = bounds.speed, min(bounds.homing_speed, bounds.speed)
        self.following_error = bounds.following_error
        low, high = bounds.low.copy(), bounds.high.copy()
        for name, span in limits.joints.items():
            if name not in joints:
                raise unknown("joint", name, joints)
            i = joints.index(name)
            low[i], high[i] = max(low[i], span[0]), min(high[i], span[1])
        if travel is not None:
            low, high = np.maximum(low, travel[0]), np.minimum(high, travel[1])
        self.low, self.high = low + bounds.margin, high - bounds.margin
        for i in np.flatnonzero(self.low > self.high).tolist():
            raise UserError(f"the limits and calibration leave {joints[i]} no room to move")

    def excess(self, poses: Array, room: float = 0.0) -> Array:
        """How far each pose breaks each limit: `[pose, limit]`, zero where it does not.

        The table and the workspace's walls, where known, count as `room` metres closer.
        """
        return np.asarray(np.maximum(self.low - poses, poses - self.high).clip(min=0))

    def allows(self, pose: Array) -> bool:
        return not self.excess(pose[None]).any()

    def clip(self, pose: Array) -> Array:
        return np.asarray(np.clip(pose, self.low, self.high))

    def step(self, start: Array, wanted: Array, reach: float) -> Array:
        """As much of the move to `wanted` as is allowed. From outside, only ways back in are.

        No joint moves further than `reach`.
        """
        low, high = np.minimum(self.low, start), np.maximum(self.high, start)
        move = np.clip(np.clip(wanted, low, high) - start, -reach, reach)
        # Clipped again, since a rounding error beyond a limit would forfeit half the step.
        poses = np.clip(start + _SHORTER * move, low, high)
        excess = self.excess(poses)
        allowed = np.flatnonzero((excess <= excess[0] + 1e-12).all(axis=1))
        pose: Array = poses[allowed[min(1, len(allowed) - 1)]]
        return pose

    def route(
        self, start: Array, end: Array, seconds: float, run: "Envelope | None" = None
    ) -> Array:
        """Poses that lead to `end` at the homing speed, one for every `seconds`.

        They have the speed of a `run`, and leave its limits no further than `start` or `end` does.
        """
        run = run or self
        reach, leeway = run.homing_speed * seconds, run.excess(np.array([start, end])).max(axis=0)
        one_by_one, alone = np.tri(len(start), dtype=bool), np.eye(len(start), dtype=bool)
        ways: list[list[Array]] = [
            [end],
            [self.clip(np.zeros_like(start)), end],
            list(np.where(one_by_one, end, start)),
            list(np.where(one_by_one.T[::-1], end, start)),
            *([corner, end] for corner in np.where(np.vstack([alone, ~alone]), end, start)),
        ]
        for corners in ways:
            legs = [
                np.linspace(a, b, 2 + int(np.abs(b - a).max() / reach))[1:]
                for a, b in itertools.pairwise([start, *corners])
            ]
            poses = np.concatenate([[start], *legs])
            inwards = (np.diff(self.excess(poses), axis=0) <= 1e-12).all()
            if inwards and (run is self or (run.excess(poses) <= leeway + 1e-12).all()):
                return poses
        raise Fault(f"no way to the pose {end.round(2).tolist()} stays inside the limits")


class ArmEnvelope(Envelope):
    """Also the table, the workspace and self-collision, for an arm whose links are known."""

    def __init__(
        self,
        skeleton: Skeleton,
        joints: list[str],
        limits: Limits,
        bounds: Bounds,
        travel: Array | None = None,
    ) -> None:
        super().__init__(joints, limits, bounds, travel)
        self._skeleton = skeleton
        box = np.array([span or (-1e3, 1e3) for span in vars(limits.workspace).values()]).T
        box[0, 2] = max(box[0, 2], limits.floor)
        self._box = box + np.array([[SPACE_MARGIN], [-SPACE_MARGIN]])
        self._find_what_can_collide()

    def _find_what_can_collide(self) -> None:
        skeleton = self._skeleton
        poses = np.random.default_rng(0).uniform(
            skeleton.low, skeleton.high, (64, len(skeleton.low))
        )
        points = skeleton.points(poses)
        self._moving = np.flatnonzero(np.ptp(points, axis=0).max(axis=1) > 1e-6)
        pairs = [(*a, *b) for a, b in itertools.combinations(skeleton.bones, 2)]
        self._pairs = np.array(pairs, int).reshape(-1, 4).T
        # Bones that are always close are neighbours, and their joint's travel protects them.
        gaps = self._gaps(points)
        apart = (gaps.max(axis=0) > self.limits.clearance + 0.01) & (np.ptp(gaps, axis=0) > 1e-4)
        self._pairs = self._pairs[:, apart]
        self._clearance = np.full(apart.sum(), self.limits.clearance + SPACE_MARGIN)
        if skeleton.rest is not None:
            folded = self._gaps(skeleton.points(skeleton.rest[None]))[0]
            self._clearance = np.minimum(self._clearance, folded - SPACE_MARGIN)

    def _gaps(self, points: Array) -> Array:
        return segment_distance(*(points[:, ends] for ends in self._pairs))

    def excess(self, poses: Array, room: float = 0.0) -> Array:
        points = self._skeleton.points(poses)
        moving = points[:, self._moving]
        outside = room + np.maximum(self._box[0] - moving, moving - self._box[1])
        close = self._clearance - self._gaps(points)
        parts = [outside.max(axis=1, initial=0), close, super().excess(poses)]
        return np.asarray(np.concatenate(parts, axis=1).clip(min=0))

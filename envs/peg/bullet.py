"""The peg in PyBullet.

PyBullet rounds every edge by a collision margin of 0.001 units. In metres that is a chamfer of
ten clearances, so this scene is in tenths of a millimetre.
"""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from ..body import Array
from ..native import pybullet
from .survey import survey
from .wrist import RADIUS, SENSOR_LAG, Wrist

pb = pybullet()

MARGIN = 0.001
WALL, PLATE, PEG = 0.012, 0.04, 0.024
"""The plate's width and thickness, and the peg's length."""
BLOCKS = 10
"""Of a round hole."""
INERTIA = 0.005
"""Of each joint, per unit of damping. Without it, a contact lost for one substep would hit hard."""
LONGEST, SHORTEST = INERTIA, 5e-5
"""Substeps, in seconds. In a longer one the damping would overshoot."""
ALLOWED = 0.1
"""A substep that ends deeper in the plate than this share of the clearance is tried again."""
EASY, HARD = (50, 1e-5), (1500, 3e-7)
"""The solver's most sweeps, and the m/s at which it stops. It tries hard where the peg sinks into
the plate, and inside the hole, where a jammed peg would creep."""
LINKS = [1, 0, 2, 3, 4, 5]
"""Of each axis. A slide carries the later ones, so y comes first: it can then be held alone."""


def _joints(poses: Array) -> Array:
    return np.hstack((poses[:, :3], Rotation.from_rotvec(poses[:, 3:]).as_euler("XYZ")))


class BulletPeg(Wrist):
    """Three slides and three hinges at the peg's tip. Their base moves in place of the plate.

    The plate is made of blocks that are tangent to the hole. A round one would need a hundred, so
    it has a few that go where the peg is about to touch. The instances take turns in one scene,
    each with substeps of its own length. All contact forces are PyBullet's.
    """

    def __init__(
        self, size: int, dt: float, square: bool, clearance: float, scale: float = 10_000
    ) -> None:
        """`scale` is the scene's units per metre."""
        super().__init__(size, dt, square, clearance)
        self._scale, self._units = scale, np.repeat([scale, 1], 3)
        self._half = RADIUS + clearance / 2
        self._rates = np.zeros((size, 6))
        self._client: int = pb.connect(pb.DIRECT)
        self._world = {"physicsClientId": self._client}
        pb.setPhysicsEngineParameter(
            contactERP=0.1,  # More makes a jammed peg chatter, and so creep.
            deterministicOverlappingPairs=1,
            **self._world,
        )
        self._blocks = self._build_blocks(4 if square else BLOCKS)
        self._laid, self._flipped = [0.0] * len(self._blocks), [False] * len(self._blocks)
        self._wrist = self._build_wrist(self._peg_shape())

    def _build_blocks(self, count: int) -> list[int]:
        world, extents = self._world, np.array([WALL / 2, RADIUS + WALL, PLATE / 2])
        box = pb.createCollisionShape(pb.GEOM_BOX, halfExtents=self._scale * extents, **world)
        blocks = [
            pb.createMultiBody(0, box, useMaximalCoordinates=1, **world) for _ in range(count)
        ]
        for block in blocks:
            # Bullet multiplies the two frictions in a contact, so the peg's own value decides.
            pb.changeDynamics(block, -1, lateralFriction=1.0, **world)
        return blocks

    def _peg_shape(self) -> int:
        radius, length = RADIUS * self._scale, PEG * self._scale
        if not self.square:
            size = {"height": length, "collisionFramePosition": (0, 0, length / 2)}
            return int(pb.createCollisionShape(pb.GEOM_CYLINDER, radius, **size, **self._world))
        # Two boxes touch only once they overlap. A hull's contacts begin before that.
        sides = (MARGIN - radius, radius - MARGIN)
        corners = [(x, y, z) for x in sides for y in sides for z in (MARGIN, length)]
        return int(pb.createCollisionShape(pb.GEOM_MESH, vertices=corners, **self._world))

    def _build_wrist(self, peg: int) -> int:
        world, origins, upright = self._world, [(0, 0, 0)] * 6, [(0, 0, 0, 1)] * 6
        wrist: int = pb.createMultiBody(
            linkMasses=[1] * 6,
            linkCollisionShapeIndices=[-1] * 5 + [peg],
            linkVisualShapeIndices=[-1] * 6,
            linkPositions=origins,
            linkOrientations=upright,
            linkInertialFramePositions=origins,
            linkInertialFrameOrientations=upright,
            linkParentIndices=range(6),
            linkJointTypes=[pb.JOINT_PRISMATIC] * 3 + [pb.JOINT_REVOLUTE] * 3,
            linkJointAxis=np.eye(3)[np.mod(LINKS, 3)].tolist(),
            **world,
        )
        pb.changeDynamics(
            wrist, -1, linearDamping=0, angularDamping=0, maxJointVelocity=1e9, **world
        )
        pb.setJointMotorControlArray(wrist, LINKS, pb.VELOCITY_CONTROL, forces=[0] * 6, **world)
        return wrist

    def _lay(self, bearings: list[float]) -> None:
        """Put each block at its bearing or, if that is infinite, out of reach."""
        reach, below = self._scale * (self._half + WALL / 2), -self._scale * PLATE / 2
        for slot, angle in enumerate(bearings):
            if angle == self._laid[slot]:
                continue
            # Bullet would keep a moved block's old contacts. Turning it over tears them apart.
            self._laid[slot], self._flipped[slot] = angle, not self._flipped[slot]
            place, turn = (0.0, 0.0, 10 * below), (0.0, 0.0, 0.0, 1.0)
            if angle < math.inf:
                cos, sin = math.cos(angle / 2), math.sin(angle / 2)
                place = (reach * math.cos(angle), reach * math.sin(angle), below)
                turn = (cos, sin, 0, 0) if self._flipped[slot] else (0, 0, sin, cos)
            pb.resetBasePositionAndOrientation(self._blocks[slot], place, turn, self._client)

    def _put(self, joints: Array, rates: Array) -> None:
        state = ((x * self._units)[:, None].tolist() for x in (joints, rates))
        pb.resetJointStatesMultiDof(self._wrist, LINKS, *state, **self._world)

    def _stage(self, index: int) -> Array:
        """Clear the scene, and give it this instance's hole and parameters. Return its inertia."""
        world, wrist = self._world, self._wrist
        self._lay([math.inf] * len(self._blocks))
        self._flipped = [False] * len(self._blocks)
        self._half = RADIUS + self._values["clearance"][index, 0] / 2
        pb.performCollisionDetection(**world)
        turn = Rotation.from_rotvec(-self._hole[index, 3:])
        base = -self._scale * turn.apply(self._hole[index, :3])
        pb.resetBasePositionAndOrientation(wrist, base, turn.as_quat(), **world)
        inertia: Array = INERTIA * self._values["damping"][index]
        inertia[[2, 0, 1]] = np.maximum.accumulate(inertia[[2, 0, 1]])
        masses = [inertia[1] - inertia[0], inertia[0] - inertia[2], 0, 0, 0, inertia[2]]
        for link, mass in enumerate(masses):
            turning = inertia[3:] * self._scale**2 * (link == 5) + 1e-12
            pb.changeDynamics(wrist, link, mass=mass + 1e-9, localInertiaDiagonal=turning, **world)
        pb.changeDynamics(wrist, 5, lateralFriction=self._values["friction"][index, 0], **world)
        return inertia

    def _substep(self, pull: Array, h: float, hard: bool) -> Array:
        """The joints and their rates afterwards."""
        client, forces = self._client, (pull * self._scale**2 / self._units).tolist()
        sweeps, settled = HARD if hard else EASY
        pb.setPhysicsEngineParameter(
            fixedTimeStep=h,
            numSolverIterations=sweeps,
            solverResidualThreshold=(settled * self._scale) ** 2,
            physicsClientId=client,
        )
        pb.setJointMotorControlArray(
            self._wrist, LINKS, pb.TORQUE_CONTROL, forces=forces, physicsClientId=client
        )
        pb.stepSimulation(client)
        states = [row[:2] for row in pb.getJointStates(self._wrist, LINKS, client)]
        return np.asarray(np.array(states).T / self._units)

    def _follow(
        self, index: int, stiffness: Array, joints: Array, start: Array, end: Array
    ) -> Array:
        """Take one instance through a period, and return its joints."""
        inertia, damping = self._stage(index), self._values["damping"][index]
        rates, force, peak = self._rates[index], self._force[index], 0.0
        bearings = np.arange(4) * math.pi / 2 if self.square else np.full(BLOCKS, math.inf)
        scene = self._hole[index], self.square, self._half, bearings, np.zeros(BLOCKS, int)
        clearance = self._values["clearance"][index, 0]
        allowed, slope = ALLOWED * clearance, (end - start) / self.dt
        self._put(joints, rates)
        (gap, overlap), time, h = survey(joints, *scene), 0.0, LONGEST
        refused = False
        while time < self.dt - 1e-9:
            may_refuse = h > SHORTEST
            h = (self.dt - time) / math.ceil((self.dt - time) / h - 1e-6)
            self._lay(bearings.tolist())
            pull = stiffness * (start + slope * (time + h) - joints) - damping * rates
            hard = refused or gap < -allowed / 2 or overlap < 2 * allowed
            tried, next_rates = self._substep(pull, h, hard)
            next_gap, next_overlap = survey(tried.copy(), *scene)
            # A peg that slides over the plate must not jump across the place where it would fit.
            slide = h * math.hypot(next_rates[0], next_rates[1])
            jumped = gap < allowed < overlap and slide > max(overlap, clearance)
            if may_refuse and (jumped or next_gap < min(-allowed, gap)):
                self._put(joints, rates)
                h, refused = max(h / 2, SHORTEST), True
                continue
            contact = inertia * (next_rates - rates) / h - pull
            force -= math.expm1(-h / SENSOR_LAG) * (contact - force)
            peak = max(peak, math.hypot(*force[:3].tolist()))
            joints, rates, gap, overlap = tried, next_rates, next_gap, next_overlap
            refused = False
            time, h = time + h, min(1.5 * h, LONGEST)
        self._rates[index], self._peak[index] = rates, peak
        return joints

    def _place(self, ids: Array) -> None:
        self._rates[ids] = 0

    def _move(self, ids: Array, stiffness: Array) -> None:
        paths = map(_joints, (self._pose[ids], *self._references[:, ids]))
        rows = zip(ids, stiffness[ids], *paths, strict=True)
        joints = np.array([self._follow(*row) for row in rows])
        turns = Rotation.from_euler("XYZ", joints[:, 3:]).as_rotvec()
        self._pose[ids] = np.hstack((joints[:, :3], turns))

    def close(self) -> None:
        if self._world:
            pb.disconnect(**self._world)
            self._world = {}

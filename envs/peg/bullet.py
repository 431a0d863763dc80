"""The peg in PyBullet.

PyBullet rounds every edge by a collision margin of 0.001 units. In metres that is a chamfer of
ten clearances, so this scene is in tenths of a millimetre.
"""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from ..body import Array
from ..native import pybullet
from .wrist import RADIUS, SENSOR_LAG, Wrist

pb = pybullet()

MARGIN = 0.001
WALL, PLATE, PEG = 0.008, 0.016, 0.024
"""The plate's width and thickness, and the peg's length."""
SPACING = 0.2
"""Instances share one world, because a world costs tens of megabytes."""
INERTIA = 0.005
"""Of each joint, per unit of damping. Without it, a contact lost for one substep would hit hard."""
LINKS = [1, 0, 2, 3, 4, 5]
"""Of each axis. A slide carries the later ones, so y comes first: it can then be held alone."""


def _joints(poses: Array) -> Array:
    return np.hstack((poses[:, :3], Rotation.from_rotvec(poses[:, 3:]).as_euler("XYZ")))


class BulletPeg(Wrist):
    """Three slides and three hinges at the peg's tip. Their base moves in place of the plate.

    A round hole is a ring of boxes whose corners lie a tenth of the clearance outside the circle.
    """

    def __init__(
        self, size: int, dt: float, square: bool, clearance: float, scale: float = 10_000
    ) -> None:
        """`scale` is the scene's units per metre."""
        super().__init__(size, dt, square, clearance)
        self._scale, self._units = scale, np.repeat([scale, 1], 3)
        # A tighter hole needs shorter substeps: 2 ms at 0.1 mm, and 0.9 ms at 0.02 mm.
        self._substeps = math.ceil(dt / min(0.2 * math.sqrt(clearance), 0.002) - 1e-9)
        self._origins = SPACING * np.column_stack((*np.divmod(self._all, 32), np.zeros(size)))
        self._rates, self._present = np.zeros((size, 6)), np.zeros(size, bool)
        self._world = {"physicsClientId": pb.connect(pb.DIRECT)}
        pb.setPhysicsEngineParameter(
            fixedTimeStep=dt / self._substeps,
            solverResidualThreshold=(1e-6 * scale) ** 2,
            contactERP=0.1,  # More makes a jammed peg chatter, and so creep.
            minimumSolverIslandSize=1,
            deterministicOverlappingPairs=1,
            **self._world,
        )
        self._build_plates(clearance)
        peg = self._peg_shape()
        self._wrists = [self._build_wrist(peg) for _ in range(size)]
        self._withdraw(self._all)

    def _build_plates(self, clearance: float) -> None:
        world, half = self._world, RADIUS + clearance / 2
        count = 4 if self.square else math.ceil(math.pi * math.sqrt(5 * RADIUS / clearance))
        extents = np.array([WALL / 2, (half + WALL) * math.tan(math.pi / count), PLATE / 2])
        box = pb.createCollisionShape(pb.GEOM_BOX, halfExtents=self._scale * extents, **world)
        for angle in np.arange(count) * math.tau / count:
            centre = [*(half + WALL / 2) * np.array([np.cos(angle), np.sin(angle)]), -PLATE / 2]
            turn = pb.getQuaternionFromEuler((0, 0, angle))
            for place in self._scale * (self._origins + centre):
                block = pb.createMultiBody(
                    0, box, -1, place, turn, useMaximalCoordinates=1, **world
                )
                # Bullet multiplies the two frictions in a contact, so the peg's own value decides.
                pb.changeDynamics(block, -1, lateralFriction=1.0, **world)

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

    def _inertia(self, ids: Array) -> Array:
        inertia: Array = INERTIA * self._values["damping"][ids]
        inertia[:, [2, 0, 1]] = np.maximum.accumulate(inertia[:, [2, 0, 1]], axis=1)
        return inertia

    def _put(self, index: int, place: Array, turn: Array, joints: Array, rates: Array) -> None:
        wrist, base = self._wrists[index], self._scale * (self._origins[index] + place)
        pb.resetBasePositionAndOrientation(wrist, base, turn, **self._world)
        state = ((x * self._units)[:, None].tolist() for x in (joints, rates))
        pb.resetJointStatesMultiDof(wrist, LINKS, *state, **self._world)

    def _withdraw(self, ids: Array) -> None:
        """Lift pegs out of reach, where they cost little and lose their old contacts."""
        for index in ids:
            self._put(index, np.array([0, 0, SPACING]), np.eye(4)[3], *np.zeros((2, 6)))
        self._present[ids] = False
        if len(ids):
            pb.performCollisionDetection(**self._world)

    def _bring(self, index: int) -> None:
        world, wrist, rows = self._world, self._wrists[index], np.array([index])
        turn, inertia = Rotation.from_rotvec(-self._hole[index, 3:]), self._inertia(rows)[0]
        place, joints = -turn.apply(self._hole[index, :3]), _joints(self._pose[rows])[0]
        self._put(index, place, turn.as_quat(), joints, self._rates[index])
        masses = [inertia[1] - inertia[0], inertia[0] - inertia[2], 0, 0, 0, inertia[2]]
        for link, mass in enumerate(masses):
            turning = inertia[3:] * self._scale**2 * (link == 5) + 1e-12
            pb.changeDynamics(wrist, link, mass=mass + 1e-9, localInertiaDiagonal=turning, **world)
        pb.changeDynamics(wrist, 5, lateralFriction=self._values["friction"][index, 0], **world)
        self._present[index] = True

    def _place(self, ids: Array) -> None:
        self._rates[ids] = 0
        self._withdraw(ids)

    def _move(self, ids: Array, stiffness: Array) -> None:
        self._withdraw(np.setdiff1d(np.flatnonzero(self._present), ids))
        for index in ids[~self._present[ids]]:
            self._bring(index)
        client, h = self._world["physicsClientId"], self.dt / self._substeps
        wrists, smoothing = [self._wrists[index] for index in ids], -math.expm1(-h / SENSOR_LAG)
        stiffness, damping, inertia = (
            stiffness[ids],
            self._values["damping"][ids],
            self._inertia(ids),
        )
        joints, start, end = map(_joints, (self._pose[ids], *self._references[:, ids]))
        rates, force, peak = self._rates[ids], self._force[ids], np.zeros(len(ids))
        for reference in np.linspace(start, end, self._substeps + 1)[1:]:
            pull, before = stiffness * (reference - joints) - damping * rates, rates
            for wrist, row in zip(
                wrists, (pull * self._scale**2 / self._units).tolist(), strict=True
            ):
                pb.setJointMotorControlArray(
                    wrist, LINKS, pb.TORQUE_CONTROL, forces=row, physicsClientId=client
                )
            pb.stepSimulation(client)
            states = [[row[:2] for row in pb.getJointStates(w, LINKS, client)] for w in wrists]
            joints, rates = np.moveaxis(states, 2, 0) / self._units
            force += smoothing * (inertia * (rates - before) / h - pull - force)
            peak = np.maximum(peak, np.linalg.norm(force[:, :3], axis=1))
        turns = Rotation.from_euler("XYZ", joints[:, 3:]).as_rotvec()
        self._pose[ids], self._rates[ids] = np.hstack((joints[:, :3], turns)), rates
        self._force[ids], self._peak[ids] = force, peak

    def close(self) -> None:
        if self._world:
            pb.disconnect(**self._world)
            self._world = {}

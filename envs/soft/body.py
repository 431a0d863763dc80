"""The Cosserat body: a batch of soft arms, each with its own parameters."""

from math import ceil
from typing import Any

import numpy as np

from ..body import Array, Body, Parameter, Readings
from .design import ARMS, REST, WIDEST_HYSTERESIS, SoftArm, section_moduli
from .drawing import draw_arm
from .kinematics import backbone
from .storage import PLAYS, allocate

SETTLING_STEPS, SETTLING_STEP, CREEP = 100, 1e3, 8
"""An arm settles by creeping: in steps so long that inertia vanishes, against a viscosity that
takes `CREEP` steps to relax."""
TOLERANCE, RETRIES = 0.02, 4
"""A step that misses its extrapolation by this angle is taken again in three, so many times."""
TINY = 1e-9
UNITS = {
    "length": "m",
    "radius": "m",
    "youngs_modulus": "Pa",
    "poisson_ratio": "ratio",
    "density": "kg/m^3",
    "viscosity": "Pa s",
    "damping": "1/s",
    "gravity": "m/s^2",
    "fluid_density": "kg/m^3",
    "drag": "ratio",
    "tip_mass": "kg",
    "load_time": "s",
    "tip_force": "N",
    "tip_moment": "N m",
    "gain": "ratio",
    "lag": "s",
    "hysteresis": "ratio",
    "ballooning": "ratio",
    "tendon_stiffness": "N/m",
}


def _parameters(arm: SoftArm) -> dict[str, Parameter]:
    nominal = arm.model_dump() | {"length": arm.length / arm.segments, "gain": 1}
    segments = [f"segment_{i + 1}" for i in range(arm.segments)]
    own = {"pressure": ["ballooning"], "pull": ["tendon_stiffness"]}.get(arm.actuation, [])
    groups: list[tuple[list[str], Any, float]] = [
        (["length", "radius", "youngs_modulus", "density"], segments, TINY),
        (["poisson_ratio", "viscosity"], segments, 0),
        (["damping", "gravity", "fluid_density", "drag", "tip_mass", "load_time"], ["all"], 0),
        (["tip_force", "tip_moment"], "xyz", -np.inf),
        (["gain", *own] + ["lag", "hysteresis"] * (arm.actuation != "wrench"), arm.joints, 0),
    ]
    return {
        name: Parameter.of(nominal[name], UNITS[name], parts, minimum)
        for names, parts, minimum in groups
        for name in names
    }


class CosseratBody(Body):
    """Copies of a `SoftArm`.

    Readings: `tip`, `strain` and `strain_rate` (six for each piece), and the actuators' `pressure`,
    `tension`, or `pull` and `tension`. A pose is a command, under which the arm comes to rest.
    """

    def __init__(self, arm: SoftArm, size: int = 1, dt: float = 0.01) -> None:
        self.arm, self.size, self.dt, self.joints = arm, size, dt, arm.joints
        self.takes = {"pressure": "pressures", "pull": "pulls"}.get(arm.actuation, "")
        self.noise = {"tip": arm.tip_noise}
        self.high = np.full(len(self.joints), arm.full_command)
        self.low = -self.high if arm.actuation == "wrench" else 0 * self.high
        self.parameters = _parameters(arm)
        self._values = {name: np.tile(p.nominal, (size, 1)) for name, p in self.parameters.items()}
        self._table, self._columns, self._work = allocate(arm, size)
        self._substeps = ceil(dt / arm.max_step - TINY)
        self._all, self._dofs = np.arange(size), np.array(arm.dofs)
        self._lower = np.tri(len(arm.dofs), dtype=bool)
        self._rest, self._time = np.tile(REST, arm.piece_count), np.zeros(size)
        self._stale, self._loads_vary = True, False
        self._push: Array | float = 0.0

    def set(self, name: str, ids: Array, values: Array) -> None:
        self._values[name][ids] = values
        self._stale = True

    def _derive(self) -> None:
        """Turn the parameters into what the compiled rod needs."""
        arm, values, columns = self.arm, self._values, self._columns
        length, radius, young, poisson, density, viscosity = (
            values[name].repeat(arm.pieces, axis=1)
            for name in "length radius youngs_modulus poisson_ratio density viscosity".split()  # noqa: SIM905
        )
        area, span = np.pi * radius**2, length / arm.pieces
        columns.length[:], columns.mass[:] = span, density * area
        columns.rotary[:] = density * area * radius**2 / 4
        columns.heavy[:] = (density - values["fluid_density"]) * area
        columns.drag[:] = values["fluid_density"] * values["drag"] * radius
        # An incompressible material's viscosity in stretch is three times that in shear.
        for column, moduli in (
            (columns.stiffness, section_moduli(radius, young, poisson, arm.shear_factor)),
            (columns.viscosity, section_moduli(radius, 3 * viscosity, 0.5, 1.0)),
        ):
            column[:] = (span[..., None] * moduli).reshape(self.size, -1)[:, self._dofs]
        columns.gravity[:, 0, 2], columns.damping[:] = -values["gravity"][:, 0], values["damping"]
        columns.tip_moment[:, 0] = values["tip_moment"]
        if arm.actuation != "wrench":
            unit = {"pressure": arm.chamber_area, "tension": -1, "pull": 1}[arm.actuation]
            columns.gain[:] = values["gain"] * unit * arm.full_command
            columns.lag[:] = values["lag"] + TINY
            share = np.minimum(values["hysteresis"], WIDEST_HYSTERESIS)
            columns.hysteresis[:] = share / (2 * sum(PLAYS))
            columns.ballooning[:] = values.get("ballooning", 0)
            columns.tendon[:] = values.get("tendon_stiffness", 0)
        self._stale, self._loads_vary = False, True

    def _advance(self, ids: Array, steps: int, step: float = 0.0, creep: float = 0.0) -> None:
        # Loading the compiled code takes a moment, which merely listing the body need not.
        from .stepping import advance

        if self._stale:
            self._derive()
        if self._loads_vary:
            values, columns = self._values, self._columns
            attached = self._time[:, None] + TINY >= values["load_time"]
            columns.tip_mass[:] = values["tip_mass"] * attached
            columns.tip_force[:, 0] = values["tip_force"] + self._push
            self._loads_vary = bool(values["load_time"].any() or np.any(self._push))
        ids = np.asarray(ids, np.int64)
        for left in range(0 if creep else RETRIES, -1, -1):
            refused = advance(
                self._table, ids, self._work, steps, step, creep, TOLERANCE * (left > 0)
            )
            if not refused:
                break
            ids, steps, step = self._work.refused[:refused].copy(), 3 * steps, step / 3

    def _command(self, ids: Array | slice, command: Array) -> None:
        command = np.minimum(np.maximum(command, self.low), self.high)
        if self.arm.actuation == "wrench":
            self._columns.wrench[ids] = command * self._values["gain"][ids]
        else:
            self._columns.command[ids] = command / self.arm.full_command

    def straighten(self, ids: Array) -> None:
        """Begin an episode straight and still, with the actuators relaxed."""
        self._table[ids, : self._work.changing], self._time[ids] = 0, 0
        self._loads_vary = True
        self._advance(ids, 0)

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        self.straighten(ids)
        self._command(ids, position)
        self._columns.drive[ids] = self._columns.command[ids]
        self.settle(ids)

    def settle(self, ids: Array, patience: int = 1) -> None:
        """Let the arms come to rest. Loads many times the buckling load need more `patience`."""
        steps, creep = SETTLING_STEPS * patience, CREEP * SETTLING_STEP * patience**0.5
        self._advance(ids, steps, SETTLING_STEP, creep)
        for name in ("rate", "accel", "moved", "sped"):
            getattr(self._columns, name)[ids] = 0

    def push(self, force: Array) -> None:
        self._push, self._loads_vary = force, True

    def step(self, command: Array, ids: Array | None = None) -> None:
        self._command(slice(None), command)
        self._advance(self._all if ids is None else ids, self._substeps, self.dt / self._substeps)
        self._time += self.dt
        self._push = 0.0

    def read(self) -> Readings:
        arm, columns = self.arm, self._columns
        readings = {
            "tip": columns.tip[:, 0].copy(),
            "strain": columns.strain + self._rest,
            "strain_rate": columns.rate.copy(),
        }
        if arm.actuation != "wrench":
            readings[arm.actuation] = columns.drive * arm.full_command
        if arm.actuation == "pull":
            readings["tension"] = np.maximum(-columns.effort, 0)
        return readings

    def dynamics(self, strain: Array, rate: Array) -> tuple[Array, Array]:
        """M and f, where M q'' = f + piece length x wrench. It moves the first arm there.

        `strain` is q: the free strains, counted from rest.
        """
        columns = self._columns
        columns.strain[0, self._dofs], columns.rate[0, self._dofs] = strain, rate
        self._advance(self._all[:1], 0)
        lower = self._work.matrix[..., 0]
        inner = columns.stiffness[0] * strain + columns.viscosity[0] * rate
        return np.where(self._lower, lower, lower.T), self._work.force[:, 0] - inner

    def material(self) -> tuple[Array, Array]:
        """The diagonals of the first arm's stiffness and viscosity, in the terms of `dynamics`."""
        if self._stale:
            self._derive()
        return self._columns.stiffness[0], self._columns.viscosity[0]

    def render(self, marker: Array | None = None) -> Array:
        strain = self.read()["strain"][0].reshape(-1, 6)
        line = backbone(strain, self._columns.length[0], self.arm.axes, samples=12)
        return draw_arm(self.arm, line, marker, loaded=self._columns.tip_mass[0, 0] > 0)


def pneumatic_arm(size: int = 1, dt: float = 0.01) -> CosseratBody:
    return CosseratBody(ARMS["pneumatic"], size, dt)


def tendon_arm(size: int = 1, dt: float = 0.01) -> CosseratBody:
    return CosseratBody(ARMS["tendon"], size, dt)

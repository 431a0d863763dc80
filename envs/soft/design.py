"""The description of a soft arm, and the arms that the tasks know."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ...tracking.settings import Count, NonNegative, Positive, Settings, parse
from ..body import Array

STRAINS = {
    "all": (0, 1, 2, 3, 4, 5),
    "unshearable": (0, 1, 2, 3),
    "kirchhoff": (0, 1, 2),
    "curvature": (1, 2, 3),
}
"""Which of torsion, two bendings, stretch and two shears may change."""
REST = np.array([0.0, 0, 0, 1, 0, 0])
WIDEST_HYSTERESIS = 0.3
Vector = tuple[float, float, float]


class SoftArm(Settings):
    """A round rod, clamped at the origin. The defaults are a silicone arm with air chambers."""

    length: Positive = 0.155
    radius: Positive = 0.01
    segments: Count = 2
    """Each has its own actuators."""
    pieces: Count = 2
    """Pieces of constant strain in each segment."""
    strains: Literal["all", "unshearable", "kirchhoff", "curvature"] = "all"
    """`curvature` (bending and stretch) with one piece is the constant-curvature model."""
    pointing: Literal["down", "up", "forward"] = "down"
    youngs_modulus: Positive = 400e3
    poisson_ratio: Annotated[float, Field(gt=-1, le=0.5)] = 0.45
    shear_factor: Positive = 1.0
    density: Positive = 1100
    viscosity: NonNegative = 3000
    """The material's shear viscosity, in Pa s."""
    damping: NonNegative = 0
    """Damping in proportion to momentum, in 1/s."""
    gravity: NonNegative = 9.81
    fluid_density: NonNegative = 0
    """Of the water around it, for buoyancy and drag."""
    drag: NonNegative = 0.82
    """The coefficient of drag across the arm."""
    tip_mass: NonNegative = 0
    load_time: NonNegative = 0
    """Seconds into an episode at which `tip_mass` is attached."""
    tip_force: Vector = (0, 0, 0)
    tip_moment: Vector = (0, 0, 0)
    """Like the force, in the base's fixed axes."""
    actuation: Literal["pressure", "pull", "tension", "wrench"] = "pressure"
    """Commands: Pa, metres of tendon wound in, N, or a moment or force for each free strain."""
    actuators: Count = 3
    """Chambers or tendons to a segment, evenly spaced. A tendon runs from the base."""
    offset: NonNegative = 0.0055
    """Their distance from the centre line."""
    full_command: Positive = 180e3
    chamber_area: Positive = 45e-6
    ballooning: NonNegative = 0.2
    """The share by which full pressure widens a chamber's area."""
    tendon_stiffness: Positive = 2000
    """In N/m, with that of the winch."""
    lag: NonNegative = 0.04
    """The time constant of the valves or motors."""
    hysteresis: Annotated[float, Field(ge=0, le=WIDEST_HYSTERESIS)] = 0.05
    """The widest gap between a rising and a falling command, as a share of the full one."""
    tip_noise: NonNegative = 1e-4
    max_step: Positive = 0.01
    """The longest time step of the simulation."""
    quadrature: Annotated[int, Field(ge=2, le=10)] = 3
    """Gauss points in each piece."""

    @model_validator(mode="after")
    def _inside(self) -> Self:
        if self.offset > self.radius:
            raise ValueError(f"offset ({self.offset:g}) is outside the radius ({self.radius:g})")
        return self

    def changed(self, **changes: object) -> "SoftArm":
        return SoftArm.model_validate(self.model_dump() | changes)

    @property
    def piece_count(self) -> int:
        return self.segments * self.pieces

    @property
    def free(self) -> tuple[int, ...]:
        return STRAINS[self.strains]

    @property
    def dofs(self) -> tuple[int, ...]:
        """Where the free strains lie among all pieces' six."""
        return tuple(6 * piece + i for piece in range(self.piece_count) for i in self.free)

    @property
    def mass(self) -> float:
        return self.density * np.pi * self.radius**2 * self.length

    @property
    def axes(self) -> Array:
        """The rows are the base section's axes, the first along the arm."""
        down = {"down": 1, "up": -1, "forward": 0}[self.pointing]
        return np.array([[1 - abs(down), 0, -down], [0, 1, 0], [down, 0, 1 - abs(down)]], float)

    @property
    def joints(self) -> list[str]:
        if self.actuation == "wrench":
            names = ("twist", "bend_y", "bend_z", "stretch", "shear_y", "shear_z")
            return [f"{names[dof % 6]}_{dof // 6 + 1}" for dof in self.dofs]
        kind = "chamber" if self.actuation == "pressure" else "tendon"
        return [f"{kind}_{i + 1}" for i in range(self.segments * self.actuators)]

    @property
    def routing(self) -> Array:
        """How far each actuator's path grows with each strain, per metre of arm."""
        count = 0 if self.actuation == "wrench" else self.segments * self.actuators
        segment, place = np.divmod(np.arange(count), self.actuators)
        angle = 2 * np.pi * place / self.actuators
        section = np.zeros((count, 6))
        section[:, 1], section[:, 2] = self.offset * np.sin(angle), -self.offset * np.cos(angle)
        section[:, 3] = 1
        crosses = np.equal if self.actuation == "pressure" else np.greater_equal
        inside = crosses(segment[:, None], np.arange(self.piece_count) // self.pieces)
        return (inside[..., None] * section[:, None]).reshape(count, 6 * self.piece_count)

    @property
    def stiffness(self) -> Array:
        """Of a section, for each of its six strains."""
        return section_moduli(
            self.radius, self.youngs_modulus, self.poisson_ratio, self.shear_factor
        )

    @property
    def frequency(self) -> float:
        """An estimate of the first bending frequency of the bare arm, in rad/s."""
        elastic = 12.36 * self.stiffness[1] / (self.mass * self.length**3)
        pendulum = -1.57 * self.axes[0, 2] * self.gravity / self.length
        return float(np.sqrt(max(elastic + pendulum, elastic / 10)))

    def linear_statics(self) -> Array:
        """`[actuator, strain]`: what a full command does to a weightless arm of ideal actuators."""
        routing, span = self.routing, self.length / self.piece_count
        free = np.isin(np.arange(6 * self.piece_count), self.dofs)
        compliance = routing * free / np.tile(self.stiffness, self.piece_count)
        if self.actuation == "pull":
            give = span * compliance @ routing.T + np.eye(len(routing)) / self.tendon_stiffness
            return np.asarray(-self.full_command * np.linalg.solve(give, compliance))
        force = self.chamber_area if self.actuation == "pressure" else -1
        return np.asarray(self.full_command * force * compliance)


def section_moduli(
    radius: Array | float, young: Array | float, poisson: Array | float, shear_factor: float
) -> Array:
    """GJ, EI, EI, EA, GA and GA along a new last axis."""
    area, shear = np.pi * radius**2, young / (2 + 2 * poisson)
    inertia, across = area * radius**2 / 4, shear_factor * shear * area
    moduli = (2 * shear * inertia, young * inertia, young * inertia, young * area, across, across)
    return np.stack(np.broadcast_arrays(*moduli), axis=-1)


ARMS = {
    # The length is that of Ho et al. 2018. The rest are estimates for fibre-wound silicone.
    "pneumatic": SoftArm(),
    "tendon": SoftArm(
        segments=1, pieces=4, actuation="pull", offset=0.008, full_command=0.03, lag=0.03
    ),
    # The arm of Molu and Chen 2024: under water, weightless, and with every strain driven.
    "octopus": SoftArm(
        length=2.0,
        radius=0.1,
        segments=1,
        pieces=10,
        pointing="forward",
        youngs_modulus=110e3,
        density=2000,
        gravity=0,
        fluid_density=997,
        tip_force=(0, 10, 0),
        actuation="wrench",
        full_command=5000,
        tip_noise=0,
    ),
}


def designed(name: str, changes: dict[str, Any]) -> SoftArm:
    return parse(SoftArm, ARMS[name].model_dump() | changes, "env_args.design")

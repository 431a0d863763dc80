"""Where the compiled rod keeps its numbers: a row for each instance, and room for four at work."""

from collections import namedtuple
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..body import Array
from .design import SoftArm
from .lanes import WIDTH

PLAYS = (0.05, 0.15, 0.25)
"""Half widths of the play operators that make up an actuator's hysteresis, over its range."""
Shapes = dict[str, tuple[int, ...]]


def _shapes(pieces: int, free: int, actuators: int) -> tuple[Shapes, Shapes, Shapes]:
    """What a step changes, what it only reads, and its scratch space."""
    dofs = pieces * free

    def named(names: str, *shape: int) -> Shapes:
        return dict.fromkeys(names.split(), shape)

    return (
        named("strain rate", 6 * pieces)
        | named("accel moved sped held", dofs)
        | named("drive effort", actuators)
        | {"plays": (actuators, len(PLAYS)), "tip": (1, 3)},
        named("length mass rotary heavy drag", pieces)
        | named("stiffness viscosity wrench", dofs)
        | named("command lag gain ballooning hysteresis tendon", actuators)
        | named("gravity tip_force tip_moment", 1, 3)
        | named("tip_mass damping", 1),
        named("trial trial_rate", 6 * pieces)
        | named("force ahead path", dofs)
        | {"surprise": (1,)}
        | named("motion momentum", dofs, 2, 3)
        | named("base axes", 3, 3)
        | {"matrix": (dofs, dofs), "totals": (pieces, 6, 3), "masses": (pieces,)}
        | {"own": (free, 2, 3)},
    )


_SHARED = ["flat", "changing", "free", "dofs", "piece", "nodes", "weights", "routing", "pulled"]
_SHARED += ["angular", "refused"]
Work = namedtuple("Work", [name for group in _shapes(0, 0, 0) for name in group] + _SHARED)  # type: ignore[misc]


def _carve(flat: Array, shapes: Shapes) -> dict[str, Array]:
    """Named views of consecutive rows."""
    edges = np.cumsum([0, *map(prod, shapes.values())])
    return {
        name: flat[start:stop].reshape(*shape, flat.shape[1])
        for (name, shape), start, stop in zip(shapes.items(), edges, edges[1:], strict=False)
    }


def allocate(arm: SoftArm, size: int) -> tuple[Array, SimpleNamespace, Any]:
    """The table, its columns as `[instance, ...]` views by name, and the `Work`."""
    routing = np.ascontiguousarray(arm.routing[:, list(arm.dofs)])
    changing, fixed, scratch = _shapes(arm.piece_count, len(arm.free), len(routing))
    counts = np.cumsum([sum(map(prod, group.values())) for group in (changing, fixed, scratch)])
    table = np.zeros((size, counts[1]))
    columns = {k: np.moveaxis(v, -1, 0) for k, v in _carve(table.T, changing | fixed).items()}
    # A register that straddles two cache lines loads at half the speed.
    memory = np.zeros((counts[2] + 1) * WIDTH)
    flat = memory[-memory.ctypes.data // 8 % WIDTH :][: counts[2] * WIDTH].reshape(-1, WIDTH)
    nodes, weights = np.polynomial.legendre.leggauss(arm.quadrature)
    views: dict[str, Any] = _carve(flat, changing | fixed | scratch)
    views["base"][:] = arm.axes[..., None]
    views |= {
        "flat": flat,
        "changing": int(counts[0]),
        "free": np.array(arm.free),
        "dofs": np.array(arm.dofs, np.uint64),
        "piece": np.array(arm.dofs, np.uint64) // 6,
        "nodes": np.append((nodes + 1) / 2, 1.0),
        "weights": weights / 2,
        "angular": np.array(arm.dofs) % 6 < 3,
        "refused": np.zeros(size, np.int64),
        "routing": routing,
        "pulled": arm.actuation == "pull",
    }
    return table, SimpleNamespace(**columns), Work(**views)

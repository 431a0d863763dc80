"""Arms, controllers and measurements for the soft robots' tests and for benchmarks/soft.py."""

import numpy as np
from rollyard.envs.soft.body import CosseratBody
from rollyard.envs.soft.design import ARMS
from scipy.linalg import eigh

FIRST = np.zeros(1, int)
DRY = ARMS["octopus"].changed(fluid_density=0, viscosity=0, tip_force=(0, 0, 0))
EI = 8.63938
FALLING = ARMS["pneumatic"].changed(
    pointing="forward",
    segments=1,
    viscosity=0,
    quadrature=2,
    damping=2,
    shear_factor=27 / 28,
    tip_force=(0, 0.15, 0),
)
"""A swing in three dimensions, with the shear factor and the damping that PyElastica has."""
CONTROLLERS = {
    "jacobian-fixed": {"name": "jacobian", "estimator": "none"},
    "jacobian-optimization": {"name": "jacobian", "estimator": "optimization"},
    "jacobian-kalman": {"name": "jacobian"},
    "jacobian-probed": {"name": "jacobian", "samples": 24},
    "jacobian-image": {"name": "jacobian"},
    "curvature-fixed": {"name": "curvature", "estimator": "none"},
    "curvature-online": {"name": "curvature"},
    "curvature-corrected": {"name": "curvature", "samples": 200},
    "local-gp": {"name": "local"},
    "local-lwr": {"name": "local", "method": "lwr"},
    **{
        f"{mapping}-{regressor}": {"name": "inverse", "mapping": mapping, "regressor": regressor}
        for mapping in ("statics", "kinematics")
        for regressor in ("mlp", "distal", "elm", "neighbours", "mixture")
        if (mapping, regressor) != ("kinematics", "distal")
    },
    "statics-goals": {"name": "inverse", "babbling": "goal"},
    **{
        f"statics-{redundancy}": {"name": "inverse", "redundancy": redundancy}
        for redundancy in ("cost", "weighting", "bias")
    },
}


def resting(arm, command=0.0):
    body = CosseratBody(arm)
    body.reset(FIRST, np.broadcast_to(command, (1, len(body.joints))))
    body.settle(FIRST, patience=20)
    return body


def tip(body):
    return body.read()["tip"][0]


def play(body, commands):
    return np.array([(body.step(np.atleast_2d(u)), body.read()["tip"])[1] for u in commands])


def first_frequency(arm):
    body = CosseratBody(arm)
    stiffness, _ = body.material()
    return (
        eigh(body.dynamics(0 * stiffness, 0 * stiffness)[0], np.diag(stiffness), eigvals_only=True)[
            -1
        ]
        ** -0.5
    )


def decay(obs, dt, kp=10, kq=2):
    """The rate at which backstepping's Lyapunov function falls, from a straight line to its log."""
    strain, rate, target = np.split(obs.astype(float), 3, axis=1)
    error = strain - target
    value = (kp * error**2 + kq * (rate + error) ** 2).sum(axis=1)
    return -np.polyfit(dt * np.arange(len(value)), np.log(value), 1)[0]

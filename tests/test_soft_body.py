"""The Cosserat body against closed forms, published values and an independent Lagrangian."""

import subprocess
import sys

import numpy as np
import pytest
from rollyard.envs.soft.body import CosseratBody
from rollyard.envs.soft.design import ARMS, REST
from rollyard.envs.soft.kinematics import backbone
from scipy.linalg import expm
from soft_cases import DRY, EI, FALLING, FIRST, first_frequency, play, resting, tip


@pytest.mark.parametrize(
    ("load", "four", "ten", "x", "angle"),
    [
        (1, 0.297526, 0.301051, 0.943567, 0.461352),
        (2, 0.487645, 0.492533, 0.839358, 0.781750),
        (5, 0.706103, 0.712573, 0.612372, 1.215368),
        (10, 0.799922, 0.808929, 0.445004, 1.430286),
    ],
)
def test_elastica(load, four, ten, x, angle):
    arm = DRY.changed(strains="kirchhoff", tip_force=(0, load * EI / 4, 0))
    assert tip(resting(arm.changed(pieces=4)))[1] / 2 == pytest.approx(four, abs=2e-6)
    assert tip(resting(arm))[1] / 2 == pytest.approx(ten, abs=2e-6)
    fine = resting(arm.changed(pieces=25))
    assert tip(fine)[0] / 2 == pytest.approx(x, abs=5e-4)
    assert 2 * fine.read()["strain"][0, 2::6].mean() == pytest.approx(angle, abs=5e-4)


@pytest.mark.parametrize("pieces", [1, 3])
@pytest.mark.parametrize("turns", [0.3, 1.0])
def test_pure_moment_gives_an_arc(pieces, turns):
    curvature = np.pi * turns
    body = resting(DRY.changed(pieces=pieces, tip_moment=(0, 0, EI * curvature)))
    arc = np.array([np.sin(2 * curvature), 1 - np.cos(2 * curvature), 0]) / curvature
    assert tip(body) == pytest.approx(arc, abs=1e-6)


@pytest.mark.parametrize(("pieces", "c"), [(1, 4.4721), (2, 3.6948), (4, 3.5591), (10, 3.5228)])
def test_first_bending_frequency(pieces, c):
    thin = DRY.changed(pieces=pieces, strains="kirchhoff", radius=1e-3, offset=0)
    unit = np.sqrt(thin.stiffness[1] / (thin.mass * thin.length**3))
    assert first_frequency(thin) / unit == pytest.approx(c, abs=1e-4)


def test_a_released_arm_swings_at_its_frequency():
    assert first_frequency(DRY) == pytest.approx(0.32474, abs=1e-5)
    body = CosseratBody(DRY.changed(max_step=0.05, viscosity=3000, tip_force=(0, 0.01, 0)), dt=0.05)
    body.reset(FIRST, np.zeros((1, 60)))
    body.set("tip_force", FIRST, np.zeros((1, 3)))
    y = play(body, np.zeros((2400, 60)))[:, 0, 1]
    crossings = np.flatnonzero(np.diff(np.sign(y)))[2:]
    assert np.pi / (0.05 * np.diff(crossings).mean()) == pytest.approx(0.32474, rel=2e-3)


def test_a_falling_arm_follows_pyelastica():
    # The tip in mm, every 0.15 s, by `elastica_reference` in benchmarks/soft_peers.py.
    reference = [
        [101.37, 62.94, -87.85],
        [135.0, 40.04, -58.94],
        [145.8, 30.78, -38.16],
        [102.34, 61.94, -87.09],
        [146.22, 27.57, -39.39],
        [124.31, 53.09, -67.49],
        [126.32, 46.91, -69.01],
        [141.05, 36.71, -47.45],
        [118.41, 55.76, -73.96],
        [137.07, 38.16, -55.67],
        [130.57, 48.22, -60.76],
        [126.2, 48.85, -67.68],
        [136.48, 40.36, -55.22],
    ]
    body = CosseratBody(FALLING.changed(pieces=16, max_step=0.001))
    tips = 1e3 * play(body, np.zeros((195, 3)))[14::15, 0]
    assert np.linalg.norm(tips - reference, axis=1).max() < 0.01 * 155


def test_a_second_start_compiles_nothing():
    resting(DRY)
    script = """
from rollyard.envs.soft import stepping, tasks
tasks.soft_reach().reset()
assert stepping.advance.stats.cache_hits and not stepping.advance.stats.cache_misses
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def pose(strain, s):
    """By matrix exponentials, for two pieces of 1 m."""
    frame = np.eye(4)
    for twist, span in zip(strain.reshape(2, 6), (min(s, 1), max(s - 1, 0)), strict=True):
        hat = np.zeros((4, 4))
        hat[:3, :3], hat[:3, 3] = np.cross(np.eye(3), twist[:3]), twist[3:]
        frame = frame @ expm(span * hat)
    return frame


def test_mass_matrix_and_forces_are_those_of_the_lagrangian():
    arm = DRY.changed(pieces=2, gravity=9.81, tip_mass=7, quadrature=6)
    rng, body, h = np.random.default_rng(0), CosseratBody(arm), 1e-5
    strain, rate = np.tile(REST, 2) + rng.normal(0, 0.5, 12), rng.normal(0, 1, 12)
    nodes, weights = np.polynomial.legendre.leggauss(6)
    places = [*(nodes + 1) / 2, *(nodes + 3) / 2, 2]
    masses = np.array([*np.tile(weights, 2) * arm.mass / 4, 7])

    def terms(q, v):
        return body.dynamics(q - np.tile(REST, 2), v)

    energy = 0
    for s, mass in zip(places, masses, strict=True):
        change = pose(strain + h * rate, s) - pose(strain - h * rate, s)
        twist = np.linalg.solve(pose(strain, s), change) / (2 * h)
        spin = twist[[2, 0, 1], [1, 2, 0]] ** 2 @ [2, 1, 1] * arm.radius**2 / 4 * (s < 2)
        energy += mass * (twist[:3, 3] @ twist[:3, 3] + spin)
    matrix, force = terms(strain, rate)
    assert rate @ matrix @ rate == pytest.approx(energy, rel=1e-6)
    assert tip(body) == pytest.approx(pose(strain, 2)[:3, 3])
    assert backbone(strain.reshape(2, 6), np.ones(2), arm.axes)[-1] == pytest.approx(tip(body))

    def lagrangian(q):
        height = masses @ [pose(q, s)[2, 3] for s in places]
        elastic = np.tile(arm.stiffness, 2) @ (q - np.tile(REST, 2)) ** 2
        return (rate @ terms(q, rate)[0] @ rate - elastic) / 2 - 9.81 * height

    slope = np.array([lagrangian(strain + d) - lagrangian(strain - d) for d in h * np.eye(12)])
    growth = terms(strain + h * rate, rate)[0] - terms(strain - h * rate, rate)[0]
    assert force == pytest.approx((slope - growth @ rate) / (2 * h), rel=1e-5, abs=1e-4)


def test_the_step_is_of_second_order():
    commands = np.random.default_rng(1).uniform(0, 180e3, (10, 6))
    tips = []
    for step in (0.005, 0.0025, 0.0002):
        body = CosseratBody(ARMS["pneumatic"].changed(max_step=step), dt=0.05)
        body.reset(FIRST, np.zeros((1, 6)))
        tips.append(play(body, commands))
    coarse, fine = (np.abs(x - tips[-1]).max() for x in tips[:2])
    assert coarse < 1e-3
    assert 3 < coarse / fine < 5


def test_drag_and_buoyancy():
    body = CosseratBody(DRY.changed(pieces=1, fluid_density=997, gravity=9.81))
    force = body.dynamics(np.zeros(6), np.array([0, 0, 0, 0, 0.5, 0]))[1]
    # Shear at the rate v moves the point s at v s, so drag does the work of the integral of s^3.
    assert force[4] == pytest.approx(-997 * 0.82 * 0.1 * 0.5**2 * 2**4 / 4)
    assert force[5] == pytest.approx(-(2000 - 997) * np.pi * 0.1**2 * 9.81 * 2**2 / 2)


@pytest.mark.parametrize("actuation", ["pressure", "tension", "pull"])
def test_a_weightless_arm_takes_constant_curvature(actuation):
    full = {"pressure": 180e3, "tension": 5, "pull": 0.03}[actuation]
    ideal = {"gravity": 0, "hysteresis": 0, "ballooning": 0}
    arm = ARMS["pneumatic"].changed(actuation=actuation, full_command=full, **ideal)
    shares = np.array([0.4, 0.35, 0.35, 0.75, 0.6, 0.65])
    body = resting(arm, full * shares)
    strain = body.read()["strain"][0]
    assert strain - np.tile(REST, 4) == pytest.approx(shares @ arm.linear_statics(), abs=1e-6)
    reduced = resting(arm.changed(strains="curvature", pieces=1), full * shares)
    assert tip(reduced) == pytest.approx(tip(body))
    # A chamber bends the arm away from itself, and a tendon towards itself.
    assert np.sign(tip(body)[1]) == (-1 if actuation == "pressure" else 1)


def test_tendons_pull_and_never_push():
    body = resting(ARMS["tendon"].changed(gravity=0, hysteresis=0), [0.01, 0, 0])
    readings, arm = body.read(), body.arm
    stiffness = arm.stiffness
    give = arm.length * (1 / stiffness[3] + arm.offset**2 / stiffness[1]) + 1 / 2000
    assert readings["tension"][0, 0] > 0.01 / give * 0.99
    body = resting(arm.changed(tip_force=(0, 0, 0.01)), [0, 0, 0])
    assert body.read()["tension"][0] == pytest.approx(0)
    assert tip(body)[2] == pytest.approx(-arm.length * (1 - 0.01 / stiffness[3]))


def test_lag_and_hysteresis():
    arm = ARMS["pneumatic"].changed(gravity=0, ballooning=0, hysteresis=0.1)
    body = CosseratBody(arm, dt=0.04)
    body.reset(FIRST, np.zeros((1, 6)))
    body.step(np.full((1, 6), 1e5))
    assert body.read()["pressure"][0] == pytest.approx(1e5 * (1 - np.exp(-1)), rel=1e-5)
    depths = [play(body, np.full((25, 6), p))[-1, 0, 2] for p in (0, 90e3, 180e3, 90e3)]
    full = 3 * 180e3 * arm.chamber_area / arm.stiffness[3] * arm.length
    assert depths[1] - depths[3] == pytest.approx(0.1 * full, rel=1e-3)


@pytest.mark.parametrize("name", ["pneumatic", "tendon"])
def test_instances_are_independent_and_every_parameter_matters(name):
    arm = ARMS[name].changed(fluid_density=500, tip_mass=0.01)
    names = list(CosseratBody(arm).parameters)
    body, alone = CosseratBody(arm, len(names) + 1), CosseratBody(arm)
    for index, key in enumerate(names):
        nominal = body.parameters[key].nominal
        body.set(key, np.array([index]), np.where(nominal, 0.9 * nominal, 0.01))
    rng = np.random.default_rng(2)
    commands = rng.uniform(0, arm.full_command, (10, 1, len(arm.joints))).repeat(5, axis=0)
    for each in (body, alone):
        each.reset(np.arange(each.size), np.zeros((each.size, len(arm.joints))))
    tips = play(body, commands.repeat(body.size, axis=1))
    assert np.array_equal(tips[:, -1], play(alone, commands)[:, 0])
    changes = np.abs(tips[:, :-1] - tips[:, -1:]).max(axis=(0, 2))
    assert [key for key, change in zip(names, changes, strict=True) if not change > 1e-7] == []


@pytest.mark.parametrize("name", ["pneumatic", "tendon"])
def test_violent_commands_stay_stable(name):
    arm, rng, ids = ARMS[name], np.random.default_rng(3), np.arange(32)
    body = CosseratBody(arm, 32, dt=0.2)
    body.set("tip_mass", ids, rng.uniform(0, arm.mass, (32, 1)))
    body.set("youngs_modulus", ids, arm.youngs_modulus * rng.uniform(0.7, 1.5, (32, 1)))
    body.set("viscosity", ids, arm.viscosity * rng.uniform(0.1, 2, (32, 1)))
    body.reset(ids, np.zeros((32, len(arm.joints))))
    tips = play(body, arm.full_command * rng.integers(0, 2, (50, 32, len(arm.joints))))
    assert np.linalg.norm(tips, axis=2).max() < 1.5 * arm.length

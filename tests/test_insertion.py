"""The insertion controllers and learners, on known answers and on tasks with known best returns."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from rollyard.algorithms.insertion.movement import fit, integrate
from rollyard.algorithms.insertion.pearl import product
from rollyard.algorithms.trajectory.local_models import local_moments, regress
from rollyard.algorithms.trajectory.lqr import Expansion
from rollyard.algorithms.trajectory.trust import Controller, Plant, pulled, within
from rollyard.cluster import evaluate, load_experiment, load_policy
from rollyard.cluster.experiment import PRESETS
from rollyard.cluster.session import inspect
from rollyard.tracking.errors import UserError
from support import assert_same, build, experiment, learn, score, trained

PEG = {"env_args": {"engine": "exact"}}
PEARL = {"name": "pearl", "batch": 64, "warmup": 0, "buffer": 8000, "lr": 5e-3, "gamma": 0}
PEARL |= {"latent": 2, "encoder": [16], "context": 4, "temperature": 0.02}


def peg(algorithm, **keys):
    return experiment("rollyard/PegInsert-v0", algorithm, **PEG | keys)


def test_the_spiral_inserts_and_is_stored():
    run = trained("run", peg({"name": "spiral"}))
    scores = evaluate(run, episodes=32)
    assert scores["success_rate"] > 0.9
    assert scores["peak_force_mean"] < 30


def test_the_spiral_s_path_has_its_pitch_and_speed():
    spiral = build(peg({"name": "spiral", "pitch": 5e-4, "radius": 0.003}))[0].policy()
    points = spiral.point(np.arange(0.005, 0.1, 1e-5))
    assert np.abs(np.diff(points)) == pytest.approx(1e-5, rel=0.01)
    assert np.abs(points).max() == pytest.approx(0.003, rel=1e-3)
    turns, outward = np.unwrap(np.angle(points)) / (2 * np.pi), slice(4000)
    assert np.polyfit(turns[outward], np.abs(points[outward]), 1)[0] == pytest.approx(5e-4)


def test_a_movement_primitive_follows_its_demonstrations_and_settles():
    def path(t):
        return np.stack((10 * t**3 - 15 * t**4 + 6 * t**5, np.sin(np.pi * t) ** 2), axis=1)

    goal, weights = fit([path(np.linspace(0, 1, n)) for n in (40, 55)], 15)
    times = np.array([0.25, 0.5, 0.8, 3.0])
    states = integrate(np.zeros((4, 5)), times, goal, weights)
    assert states[:, 1:3] == pytest.approx(path(times.clip(max=1)), abs=0.02)


def test_a_fitted_movement_inserts_over_the_hole_and_waits_beside_it():
    data = peg({"name": "dmp"}, prior={"expert": "spiral", "episodes": 4})
    data["env_args"] = data["env_args"] | {"offset": 0, "tilt": 0, "seconds": 3}
    policy = load_policy(trained("run", data))
    assert score(data, policy, "success") == 1
    data["env_args"]["offset"] = 0.004
    assert score(data, policy, "success") < 0.2
    assert score(data, policy, "peak_force") < 22


def test_gaussian_factors_multiply():
    mean, precision = product(torch.tensor([[[1.0], [4.0]]]), torch.tensor([[[2.0], [1.0]]]))
    assert (mean.item(), precision.item()) == (1.5, 4)


def test_pearl_adapts_to_a_task_that_only_past_trials_reveal():
    data = experiment("hidden_goal:HiddenGoal", PEARL, envs=32)
    run = trained("meta", data | {"stop": {"steps": 320}})
    for side in (-1, 1):
        keys = {"env_args": {"side": side}, "prior": {"start": run}, "stop": {"updates": 4}}
        adapt = data | keys | {"envs": 1, "algorithm": PEARL | {"name": "pearl.adapt"}}
        adapted = load_policy(trained(f"adapted{side}", adapt), "last")
        assert score(adapt, adapted) > -0.1
    with pytest.raises(UserError, match=r"prior\.start"):
        learn(adapt | {"prior": {}}, 1)


def test_a_pearl_task_comes_back_with_other_noise():
    learner, rollout = build(peg(PEARL, envs=2, env_args={"engine": "exact", "seconds": 0.3}))
    firsts, holes = [], []
    for _ in range(2):
        fragment = rollout.run(learner.request())
        learner.update([fragment], 0.0)
        firsts.append(fragment.obs[0])
        holes.append(rollout.env.body.read()["hole"])
    assert (holes[0] == holes[1]).all() and (firsts[0] != firsts[1]).any(axis=1).all()


def linear_plant(steps=6):
    jacobian = np.tile([[1, 0.1, 0], [0, 1, 0.1]], (steps, 1, 1))
    hessian = np.tile(np.diag([1, 0.1, 0.01]), (steps + 1, 1, 1))
    model = Expansion(jacobian, np.zeros((steps + 1, 3)), hessian, np.full((steps, 2), 0.05))
    old = Controller(
        np.full((steps, 1, 2), -0.3), np.full((steps, 1), 0.2), np.full((steps, 1, 1), 4)
    )
    return Plant(
        model, np.tile(0.01 * np.eye(2), (steps, 1, 1)), np.array([1.0, 0]), np.eye(2) / 4
    ), old


def test_the_trust_region_s_divergence_matches_sampling():
    (plant, old), rng = linear_plant(), np.random.default_rng(0)
    new, _ = within(plant, old, 0.5, 1.0)
    x, log_ratio = plant.mean + rng.normal(0, 0.5, (40_000, 2)), 0.0
    for t in range(6):
        means = [x @ c.gain[t, 0] + c.offset[t] for c in (new, old)]
        sharp = [c.precision[t, 0, 0] for c in (new, old)]
        u = rng.normal(means[0], sharp[0] ** -0.5)
        own, other = (np.log(p) - p * (u - m) ** 2 for m, p in zip(means, sharp, strict=True))
        log_ratio += (own - other).mean() / 12
        x = np.c_[x, u] @ plant.model.jacobian[t].T + 0.05 + rng.normal(0, 0.1, x.shape)
    assert plant.divergence(new, old) == pytest.approx(log_ratio, rel=0.03)
    assert 0.35 < log_ratio < 0.6
    assert plant.divergence(pulled(plant.model, old, 1e9), old) == pytest.approx(0, abs=1e-9)
    free = replace(plant.model, hessian=0 * plant.model.hessian)
    assert pulled(free, old, 1).offset == pytest.approx(old.offset)


def test_three_samples_and_the_prior_recover_linear_dynamics():
    rng, matrix = np.random.default_rng(0), np.array([[1.0, -2, 0.5, 3]])
    inputs = rng.normal(size=(20, 5, 3, 4))
    points = np.concatenate((inputs, inputs @ matrix.T + 7), axis=3)
    mean, covariance = local_moments(points, np.ones((20, 5, 3), bool), 2, 10, rng)
    slope, offset, _ = regress(mean[0], covariance[0], slice(4), slice(4, 5))
    assert slope == pytest.approx(np.tile(matrix, (5, 1, 1)), abs=0.05)
    assert offset == pytest.approx(7, abs=0.05)


def test_guided_policy_search_steers_a_point_home():
    data = experiment(
        "hidden_goal:homing", {"name": "gps", "gradient_steps": 60, "lr": 5e-3}, envs=40
    )
    assert score(data, build(data)[0].policy(), "error") > 0.4
    assert score(data, learn(data, 6 * 400).policy(), "error") < 0.1


@pytest.mark.parametrize(
    "data",
    [
        experiment("hidden_goal:homing", {"name": "gps", "gradient_steps": 3}, envs=10),
        experiment("hidden_goal:HiddenGoal", PEARL),
    ],
)
def test_a_restored_learner_goes_on_alike(data):
    learner, (twin, rollout) = learn(data, 16), build(data)
    twin.restore(learner.state())
    assert twin.request().seeds == learner.request().seeds
    fragment = rollout.run(learner.request())
    for one in (learner, twin):
        one.update([fragment], 0.0)
    assert_same(twin.state(), learner.state())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (experiment(algorithm="spiral"), "PoseSteps"),
        (experiment(algorithm="gps"), "Guidance"),
        (peg("gps", envs=10), "policy.privileged: critic"),
        (peg("dmp"), "prior.data"),
        (peg("spiral", env_args={"actions": "discrete"}), "PoseSteps"),
    ],
)
def test_unmet_needs_are_refused(data, message):
    with pytest.raises(UserError, match=message):
        inspect(load_experiment(data))


@pytest.mark.parametrize("name", [n for n in PRESETS if n.startswith("peg-")])
def test_presets_fit_the_task(name):
    spec, _ = inspect(load_experiment(name))
    assert spec.dt == 0.1

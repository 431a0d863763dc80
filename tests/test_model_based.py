"""Gaussian processes against scikit-learn, moments against Monte Carlo, and the two learners."""

from dataclasses import dataclass, replace

import numpy as np
import onnxruntime
import pytest
from rollyard.algorithms.learner import Setup
from rollyard.algorithms.model_based.gp_fit import evidence, fit
from rollyard.algorithms.model_based.moment_search import Propagation, tensor
from rollyard.algorithms.model_based.moments import sines
from rollyard.algorithms.model_based.mpc_policy import StoredCost
from rollyard.algorithms.model_based.particles import Particles, Problem
from rollyard.algorithms.model_based.rbf import RbfPolicy
from rollyard.algorithms.onnx_ops import to_onnx
from rollyard.algorithms.registry import restore_policy
from rollyard.cluster import evaluate, resume, train
from rollyard.envs.small.cost import SaturatingCost, StateCost, features
from rollyard.envs.spec import ActionLayout, ObservationLayout, Part
from rollyard.tracking.checkpoints import read_state, write_state
from rollyard.tracking.errors import UserError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from support import assert_same, build, experiment, learn, score
from threadpoolctl import threadpool_limits

ARM = "rollyard/LowCostArm-v0"
ONE_JOINT = {"joints": 1, "motion": "incremental", "steps": 8}
PLANNER = {"horizon": 3, "samples": 24, "elites": 4, "iterations": 3}
COST = SaturatingCost(
    angles=(0,), point=((1, 0.5, 0), (0, 0, 1)), target=(0.2, 0.5), widths=(0.3, 1)
)


@dataclass(frozen=True, kw_only=True)
class Quartic(StateCost):
    weight: float = 1.0

    def __call__(self, obs):
        return self.weight * obs[..., 1] ** 4 + obs[..., 0]


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    with threadpool_limits(1):
        yield


def wavy(count, inputs, rng):
    x = rng.uniform(-1.5, 1.5, (count, inputs))
    y = np.stack([np.sin(2 * x[:, 0]) * x[:, -1], np.cos(x[:, 1] + x[:, -2])], axis=1)
    return x, 0.5 * y + rng.normal(0, 0.02, y.shape)


@pytest.fixture(scope="module")
def case():
    """An angle and a plain value, two actions, one remembered action, and a sparse model."""
    rng = np.random.default_rng(0)
    observations = ObservationLayout((Part("", 0, (2,)),))
    actions = ActionLayout((Part("", 0, (2,)),), (-2.0, 0.0), (2.0, 1.0), (), ())
    seen = rng.normal(0.2, 0.7, (50, 4))
    policy = RbfPolicy(observations, actions, (0,), np.full(5, 0.1), np.full(5, 0.8), {})
    drawn = policy.redrawn(seen, 4, rng).parameters
    parameters = {name: x + rng.normal(0, 0.4, x.shape) for name, x in drawn.items()}
    problem = Problem(fit(*wavy(40, 7, rng), 15, rng), COST, 4, np.array([[0.7, -0.3]]), 0.4, 0.2)
    return problem, replace(policy, parameters=parameters)


def test_the_gaussian_process_is_scikit_learns():
    rng = np.random.default_rng(0)
    (x, y), (fresh, _) = wavy(60, 3, rng), wavy(20, 3, rng)
    model = fit(x, y, 300, rng)
    mean, variance = model.mean(fresh).T, model.variance(fresh).T
    for i in range(2):
        kernel = model.signal[i] * RBF(model.lengths[i]) + WhiteKernel(model.noise[i])
        peer = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(x, y[:, i])
        expected = peer.predict(fresh, return_std=True)
        np.testing.assert_allclose((mean[i], variance[i] ** 0.5), expected, atol=1e-7)
        assert model.noise[i] ** 0.5 == pytest.approx(0.02, rel=0.4)
    logs = rng.normal(0, 0.5, 5)
    theta = [2 * logs[3], *logs[:3], 2 * (logs[3] + logs[4])]
    likelihood, slope = peer.log_marginal_likelihood(theta, eval_gradient=True)
    value, gradient = evidence(logs, x, y[:, 1])
    assert value + 30 * np.log(2 * np.pi) == pytest.approx(-likelihood)
    np.testing.assert_allclose(-gradient, [*slope[1:4], 2 * (slope[0] + slope[4]), 2 * slope[4]])


def test_the_sparse_model_is_close_to_the_exact_one():
    rng = np.random.default_rng(0)
    (x, y), (fresh, _) = wavy(160, 2, rng), wavy(50, 2, rng)
    exact, sparse = (fit(x, y, count, np.random.default_rng(0)) for count in (300, 50))
    assert sparse.points.shape == (2, 50, 2)
    expected, found = ((model.mean(fresh), model.variance(fresh)) for model in (exact, sparse))
    np.testing.assert_allclose(found[0], expected[0], atol=2e-3)
    np.testing.assert_allclose(found[1], expected[1], rtol=0.05)


def test_moment_matching_agrees_with_monte_carlo(case):
    """The model's input is sampled as the Gaussian that moment matching takes it for."""
    (problem, _), rng, count = case, np.random.default_rng(1), 400_000
    mean, root = rng.normal(0, 0.5, 7), rng.normal(0, 0.3, (7, 7))
    x, model = mean + rng.standard_normal((count, 7)) @ root, problem.model
    given = tensor(mean), tensor(root.T @ root)
    parts = [(model.mean(rows), model.variance(rows)) for rows in np.split(x, 200)]
    centre, variance = np.concatenate(parts, axis=1)
    rates, phases = rng.normal(size=(7, 2)), rng.normal(size=2)
    for found, y in (
        (Propagation(*case).change(*given), rng.normal(centre, variance**0.5)),
        (sines(*given, tensor(rates), tensor(phases)), np.sin(x @ rates + phases)),
    ):
        together = np.cov(np.hstack((x, y)).T)
        scale = 5 * np.sqrt(2 / count) * np.sqrt(together.diagonal())
        assert (np.abs(found.mean.numpy() - y.mean(axis=0)) < scale[7:]).all()
        expected = np.vstack(((given[1] @ found.slope).numpy(), found.covariance.numpy()))
        assert (np.abs(expected - together[:, 7:]) < scale[:, None] * y.std(axis=0)).all()


@pytest.mark.parametrize("cost", [COST, Quartic(angles=(0,))])
def test_a_whole_step_and_its_cost_agree_with_particles(case, cost):
    """With a narrow start, the step's inner distributions are close to Gaussian."""
    problem, policy = replace(case[0], cost=cost, start_spread=0.05, horizon=1), case[1]
    draws = problem.draw(100_000, np.random.default_rng(0))
    reached, propagation = (
        Particles(problem, policy, *draws).states[1],
        Propagation(problem, policy),
    )
    start = tensor([0.7, -0.3, 0, 0]), tensor(np.diag([0.05**2] * 2 + [0] * 2))
    mean, covariance, squares = propagation.step(
        *start, {k: tensor(v) for k, v in policy.parameters.items()}
    )
    spread = reached.std(axis=0)
    assert squares.item() == pytest.approx(np.square(reached[:, 2:]).mean(), rel=0.01)
    assert (np.abs(mean.numpy() - reached.mean(axis=0)) < 0.02 * spread).all()
    assert (np.abs(covariance.numpy() - np.cov(reached.T)) < 0.03 * np.outer(spread, spread)).all()
    # The saturating cost's expectation is exact where the angle is certain.
    mean, wide = mean.numpy(), np.diag([1e-8, 0.2, 1, 1])
    expected = cost(np.random.default_rng(0).multivariate_normal(mean, wide, 400_000)[:, :2]).mean()
    found = propagation.cost(tensor(mean), tensor(wide)).item()
    assert found == pytest.approx(expected, rel=0.003 if cost is COST else 0.05)


@pytest.mark.parametrize("cost", [COST, Quartic(angles=(0,))])
def test_the_particles_adjoint_matches_finite_differences(case, cost):
    problem, policy, rng = replace(case[0], cost=cost), case[1], np.random.default_rng(0)
    draws = problem.draw(5, rng)
    for name, slope in Particles(problem, policy, *draws).gradient().items():
        nudge, old = rng.normal(0, 1e-5, slope.shape), policy.parameters
        moved = (replace(policy, parameters=old | {name: old[name] + h}) for h in (nudge, -nudge))
        above, below = (Particles(problem, other, *draws).cost for other in moved)
        assert np.vdot(slope, nudge) == pytest.approx((above - below) / 2, rel=1e-4)


def test_the_compiled_rollout_follows_the_policy_and_the_model(case):
    (problem, policy), (starts, noise) = case, case[0].draw(5, np.random.default_rng(0))
    states = Particles(problem, policy, starts, noise).states
    for now, then, shock in zip(states[:-1], states[1:], noise, strict=True):
        unit = policy.act(now[:, :2], now[:, 2:])[1]
        x, model = np.hstack((features(now, (0,)), unit)), problem.model
        reached = now[:, :2] + model.mean(x) + model.variance(x) ** 0.5 * shock
        np.testing.assert_allclose(then, np.hstack((reached, unit)), atol=1e-6)


def test_rescaling_and_exporting_keep_the_policy(case):
    policy, seen = case[1], np.random.default_rng(0).normal(1, 2, (30, 4)).astype(np.float32)
    obs, state = seen[:, :2].copy(), seen[:, 2:].copy()
    expected = policy.act(obs, state)[:2]
    session = onnxruntime.InferenceSession(to_onnx(policy, {}))
    np.testing.assert_allclose(session.run(None, {"obs": obs, "state": state}), expected, atol=1e-4)
    np.testing.assert_allclose(policy.rescaled(seen).act(obs, state)[:2], expected, atol=1e-5)


def test_a_cost_of_ones_own_survives_a_checkpoint():
    for cost in (COST, Quartic(weight=2.0)):
        assert StoredCost.of(cost).function == cost


@pytest.mark.parametrize(
    "algorithm",
    [
        {"name": "pilco", "bases": 0, "iterations": 60, "restarts": 0, "lr": 0.1},
        {"name": "pilco", "bases": 0, "iterations": 8, "restarts": 0, "method": "moments"},
        {"name": "mpc", "planner": PLANNER},
    ],
)
def test_one_joint_reaches_its_goal_in_four_episodes(algorithm):
    data = experiment(ARM, algorithm, env_args=ONE_JOINT, envs=1)
    assert score(data, learn(data, 32).policy(), "success") > 0.9


def test_past_inputs_let_a_network_model_a_late_arm():
    errors = []
    for past in (0, 1):
        algorithm = {"name": "mpc", "model": "network", "past": past, "planner": PLANNER}
        algorithm |= {"hidden": [32], "fit_steps": 300, "lr": 0.02}
        late = {"action_delay": {"range": [0.1, 0.1]}}
        data = experiment(
            ARM, algorithm, env_args=ONE_JOINT | {"steps": 12}, randomize=late, envs=16
        )
        errors.append(score(data, learn(data, 1).policy(), "error"))
    assert errors[1] < 0.01 < errors[0]


@pytest.mark.parametrize(
    "algorithm",
    [
        {"name": "pilco", "bases": 3, "past": 1, "iterations": 3},
        {"name": "mpc", "planner": PLANNER, "past": 1},
        {"name": "mpc", "planner": PLANNER, "model": "network", "fit_steps": 5},
    ],
)
def test_a_restored_learner_goes_on_exactly(algorithm, tmp_path):
    data = experiment(ARM, algorithm, env_args=ONE_JOINT, envs=1)
    (first, rollout), (second, _) = build(data), build(data | {"seed": 1})
    first.update([rollout.run(first.request())], 0)
    write_state(tmp_path / "state", {"learner": first.state(), "policy": first.policy().state()})
    saved = read_state(tmp_path / "state")
    second.restore(saved["learner"])
    assert score(data, restore_policy(saved["policy"])) == score(data, first.policy())
    fragment = rollout.run(first.request())
    for learner in (first, second):
        learner.update([fragment], 0)
    assert_same(first.policy().arrays(), second.policy().arrays())


def test_a_gymnasium_task_trains_on_a_cost_from_the_experiment(tmp_path):
    algorithm = {"name": "pilco", "cost": {"target": [1, 0, None]}, "horizon": 5, "iterations": 3}
    keys = {"env_args": {"max_episode_steps": 10}, "envs": 1, "stop": {"updates": 1}}
    train(experiment("Pendulum-v1", algorithm, **keys), out=tmp_path / "run")
    assert resume(tmp_path / "run", ["stop.updates=2"]).env_steps == 20
    assert evaluate(tmp_path / "run", episodes=2)["return_mean"] < 0
    assert (tmp_path / "run/policy.onnx").exists()


def test_random_actions_are_held_and_kept_in_units_of_their_limits():
    algorithm = {"name": "mpc", "hold": 5}
    learner, rollout = build(experiment("rollyard/CartPoleSwingUp-v0", algorithm, envs=1))
    fragment = rollout.run(learner.request())
    forces = fragment.action.reshape(5, 5)
    assert (forces == forces[:, :1]).all() and len(set(forces[:, 0])) == 5
    learner.update([fragment], 0)
    np.testing.assert_allclose(learner.steps["action"].ravel(), forces.ravel() / 10, rtol=1e-6)


def test_pilco_explores_with_noise_that_it_remembers_and_is_scored_without():
    algorithm = {"name": "pilco", "noise": 0.2, "past": 1}
    learner, _ = build(experiment(ARM, algorithm, env_args=ONE_JOINT, envs=1))
    given = np.zeros((4000, 3)), np.zeros((4000, 1)), np.random.default_rng(0)
    greedy, (noisy, state, _) = learner.policy().act(*given)[0], learner.explorer().act(*given)
    assert np.ptp(greedy) < 1e-6 and (noisy - greedy).std() == pytest.approx(0.2, rel=0.05)
    np.testing.assert_allclose(state, noisy, atol=1e-6)


def test_a_plan_pays_for_effort():
    data = experiment(ARM, {"name": "mpc", "planner": PLANNER}, env_args=ONE_JOINT, envs=1)
    learner = learn(data, 16)
    policy, start = learner.policy(), learner.steps["obs"][:1]
    state = np.zeros((1, policy.state_size), np.float32)
    free, costly = (replace(policy, effort=e).act(start, state)[0].item() for e in (0, 100))
    assert abs(costly) < 0.1 < 0.5 < abs(free)


def test_recorded_episodes_stand_in_for_the_random_ones():
    algorithm = {"name": "pilco", "bases": 0, "iterations": 60, "restarts": 0, "lr": 0.1}
    data = experiment(ARM, algorithm, env_args=ONE_JOINT, envs=8)
    first, rollout = build(data)
    setup = Setup(first.env, 1, None, data=[rollout.run(first.request())])
    learner = type(first)(first.settings, setup)
    assert learner.request() is None
    learner.update([], 0)
    assert isinstance(learner.request().policy, RbfPolicy)
    assert score(data, learner.policy(), "success") > 0.9


def test_episodes_that_arrive_in_pieces_keep_their_history():
    data = experiment(ARM, {"name": "mpc"}, env_args=ONE_JOINT, envs=1)
    (learner, rollout), steps = build(data), 12
    whole = replace(rollout.run(replace(learner.request(), steps=steps)), source="arm")
    between = rollout.run(learner.request())
    for piece in (
        whole.part(0, 1),
        between,
        whole.part(1, 3),
        whole.part(3, 10),
        whole.part(10, 12),
    ):
        learner.update([piece], 0)
    own, age = np.r_[0, 9:20], np.arange(steps) % 8
    obs, action = (column[own] for column in learner.earlier(2))
    then = np.arange(steps) - np.minimum(age, 2)
    np.testing.assert_array_equal(learner.steps["age"][own], age)
    np.testing.assert_array_equal(obs, whole.obs[then, 0])
    np.testing.assert_allclose(action, whole.action[then, 0] * (age >= 2)[:, None], atol=1e-6)


@pytest.mark.parametrize("name", ["pilco", "mpc"])
@pytest.mark.parametrize(("slow", "kept"), [(3, 5), (6, 8)])
def test_a_robots_slow_steps_are_left_out_of_the_model_unless_most_are(name, slow, kept):
    algorithm = {"name": name} | ({"iterations": 1} if name == "pilco" else {})
    learner, rollout = build(experiment(ARM, algorithm, env_args=ONE_JOINT, envs=1))
    episode = rollout.run(learner.request())
    episode.readings = {"duration": np.where(np.arange(8) < slow, 0.2, 0.1).reshape(8, 1, 1)}
    learner.update([episode], 0)
    points = (
        learner.state()["model"]["points"] if name == "pilco" else learner.policy().model.points
    )
    np.testing.assert_array_equal(points[0, :, :3], episode.obs[-kept:, 0])


def test_a_value_that_never_varied_does_not_throw_the_policy():
    algorithm = {"name": "pilco", "bases": 0, "iterations": 5}
    learner = learn(experiment(ARM, algorithm, env_args=ONE_JOINT | {"noise": 0}, envs=1), 8)
    obs = learner.steps["obs"]
    level, aside = (learner.policy().act(np.add(obs, (0, y, 0)), obs[:, :0])[0] for y in (0, 1e-3))
    np.testing.assert_allclose(aside, level, atol=0.01)


def test_a_wrapped_angle_does_not_look_like_a_jump():
    learner, _ = build(experiment(ARM, {"name": "mpc", "cost": {"target": [0] * 3, "angles": [1]}}))
    learner.steps |= {"obs": np.full((1, 3), 3.1), "next_obs": np.full((1, 3), -3.1)}
    np.testing.assert_allclose(learner.changes(), [[-6.2, 2 * np.pi - 6.2, -6.2]])
    assert features(np.zeros(3), (1,)).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        ("CartPole-v1", {}, "continuous actions"),
        ("Pendulum-v1", {}, "algorithm.cost"),
        ("Pendulum-v1", {"cost": {"target": [1]}}, "3 entries"),
        ("Pendulum-v1", {"cost": {"target": [1, 0, 0], "angles": [3]}}, "cost.angles"),
    ],
)
def test_mistakes_are_refused(env, keys, message):
    with pytest.raises(UserError, match=message):
        train(experiment(env, {"name": "pilco", **keys}))

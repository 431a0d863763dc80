"""The soft arms' controllers and tasks, and the snake."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from rollyard.algorithms.learner import Request, Setup
from rollyard.algorithms.network import PolicySettings
from rollyard.algorithms.registry import restore_policy
from rollyard.algorithms.rollout import Rollout
from rollyard.algorithms.soft.estimators import Estimator
from rollyard.algorithms.soft.fitting import fit, through_forward
from rollyard.algorithms.soft.jacobian import ArcModel
from rollyard.algorithms.soft.settings import EstimatorSettings, RegressorSettings
from rollyard.cluster import evaluate, export, load_experiment
from rollyard.cluster.session import inspect
from rollyard.envs.soft.design import ARMS
from rollyard.envs.soft.offers import TipControl
from rollyard.envs.soft.snake import snake_goals
from rollyard.envs.soft.tasks import soft_reach, soft_track
from rollyard.tracking.errors import UserError
from soft_cases import CONTROLLERS, decay
from support import assert_same, build, experiment, trained

REACH, TRACK, SHAPE = (f"rollyard/Soft{task}-v0" for task in ("Reach", "Track", "Shape"))
SETUP = Setup(None, 1, PolicySettings(hidden=[16], activation="tanh"))


def taught(data):
    learner, rollout = build(data)
    while not learner.finished:
        learner.update([rollout.run(learner.request())], 0.0)
    return learner


def played(data, policy, episodes=4, *overrides):
    env = load_experiment(data, overrides).recipe().make(episodes)
    return Rollout(env).run(Request(policy, None, list(range(episodes))))


def test_the_goal_goes_once_round_the_circle_and_the_true_tip_is_scored():
    env = soft_track(2, rate=20, load=0.72)
    assert env.body.arm.tip_mass == pytest.approx(0.72 * 1100 * np.pi * 0.01**2 * 0.155)
    assert env.task.control.arm.tip_mass == 0
    env.reset(seed=0)
    steps = [(env.step(np.zeros((2, 6))), env.body.read()["tip"]) for _ in range(240)][40:]
    obs, true = np.array([step[0] for step, _ in steps]), np.array([tip for _, tip in steps])
    goal = obs[..., 3] + 1j * obs[..., 4]
    assert np.abs(goal) == pytest.approx(0.04, abs=1e-6)
    assert np.abs(np.angle(goal[1:] / goal[:-1])) == pytest.approx(2 * np.pi / 200, abs=1e-5)
    assert (obs[..., :3] - true).std() == pytest.approx(1e-4, rel=0.1)
    (*_, truncated, info), _ = steps[-1]
    assert truncated.all()
    assert info["error"] == pytest.approx(np.linalg.norm(obs[..., 3:6] - true, axis=2).mean(axis=0))


def test_a_picture_shows_the_arm_and_the_goal():
    env = soft_reach(render_mode="rgb_array")
    env.reset(seed=0)
    (before,) = env.render()
    assert (before == (25, 180, 50)).all(axis=2).any()
    for _ in range(5):
        env.step(np.eye(6)[:1])
    assert (env.render()[0] != before).any(axis=2).mean() > 0.01


@pytest.mark.parametrize("estimator", ["kalman", "optimization"])
def test_estimators_find_a_matrix_and_rest_does_not_move_them(estimator):
    rng, control = np.random.default_rng(0), TipControl(ARMS["pneumatic"], 0.05, 1, 0.1)
    true = rng.normal(0, 0.3, (3, 6))
    start = true + rng.normal(0, 0.1, true.shape)
    online = Estimator(EstimatorSettings(estimator=estimator), control, start)
    memory = SimpleNamespace(**{k: np.zeros((1, *shape)) for k, shape in online.shapes().items()})
    online.begin(memory, np.ones(1, bool))
    for x in rng.normal(0, 0.3, (600, 1, 6)):
        online.update(memory, x, x @ true.T)
    for noise in rng.normal(0, 1e-3, (200, 1, 9)):
        estimate = online.update(memory, noise[:, :6], noise[:, 6:])
    assert estimate[0] == pytest.approx(true, abs=0.01)


@pytest.mark.parametrize("regressor", ["mlp", "elm", "neighbours", "mixture"])
def test_regressors_fit_a_curved_surface(regressor):
    x = np.random.default_rng(0).uniform(-1, 1, (700, 2))
    y = np.column_stack((np.sin(2 * x[:, 0]), x[:, 0] * x[:, 1]))
    settings = RegressorSettings(
        regressor=regressor, neighbours=12, components=16, decay=0.01, iterations=100
    )
    model = fit(settings, SETUP, x[:600], y[:600])
    # The best plane misses by 0.2.
    assert np.abs(model(x[600:]) - y[600:]).mean() < 0.04


def test_distal_learning_finds_an_inverse_where_the_mean_of_inverses_is_none():
    def forward(u):
        return 4 * np.square(u - 0.4).sum(axis=1, keepdims=True)

    u, settings = np.random.default_rng(0).random((300, 2)), RegressorSettings(decay=0.01)
    direct = fit(settings, SETUP, forward(u), u)
    distal = through_forward(direct, fit(settings, SETUP, u, forward(u)), forward(u), 60)
    goals = np.linspace(0.2, 1, 9)[:, None]
    misses = [np.abs(forward(inverse(goals)) - goals).mean() for inverse in (direct, distal)]
    assert misses[1] < 0.05 and misses[0] > 0.3


@pytest.mark.parametrize("name", CONTROLLERS)
def test_each_controller_reaches_and_survives_a_checkpoint(name):
    keys = CONTROLLERS[name]
    keys = keys | {"samples": 160} if keys["name"] in ("inverse", "local") else keys
    keys = keys | {"iterations": 40} if keys["name"] == "inverse" else keys
    data = experiment(REACH, keys, envs=32, env_args={"image": name.endswith("image")})
    learner = taught(data)
    steps = played(data, restore_policy(learner.policy().state(), None))
    # Goals lie up to 47 mm from the start. An average of few samples falls short of the farthest.
    assert np.mean(steps.episodes["error"]) < (5e-3 if "neighbours" in name else 1.5e-3)
    resumed, _ = build(data)
    resumed.restore(learner.state())
    assert resumed.finished
    assert_same(resumed.policy().arrays(), learner.policy().arrays())


@pytest.mark.parametrize("seed", range(4))
def test_one_arm_probes_every_chamber_also_after_a_run_without_samples(seed):
    data = experiment(REACH, {"name": "jacobian", "samples": 16}, envs=1, seed=seed)
    learner, rollout = build(data)
    learner.restore({})
    while not learner.finished:
        learner.update([rollout.run(learner.request())], 0.0)
    found, designed = learner.policy().start, ArcModel(learner.control).at_home()
    # Its weight stiffens the hanging arm, so each chamber moves it less than the arcs say.
    shares = (found * designed).sum(axis=0) / np.square(designed).sum(axis=0)
    assert ((shares > 0.3) & (shares < 1)).all()


def test_a_learned_inverse_needs_no_feedback_and_redundancy_resolution_saves_effort():
    efforts = {}
    for redundancy in ("none", "cost", "bias"):
        servo = {"bending_gain": 0, "stretch_gain": 0, "damping": 0}
        keys = {"name": "inverse", "regressor": "elm", "redundancy": redundancy, "servo": servo}
        data = experiment(REACH, keys | {"samples": 192, "decay": 0.03}, envs=32)
        steps = played(data, taught(data).policy(), 16)
        assert np.mean(steps.episodes["error"]) < 4e-3
        commands = steps.next_obs[-1, :, 12:18]
        efforts[redundancy] = np.square(commands - 0.5).sum()
    assert efforts["cost"] < min(efforts["none"], efforts["bias"])
    assert commands[:, :3] == pytest.approx(commands[:, 3:], abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "share"),
    [
        ({"name": "jacobian"}, 0.1),
        ({"name": "jacobian", "estimator": "optimization"}, 0.5),
        ({"name": "curvature"}, 0.15),
        ({"name": "local", "samples": 160}, 0.3),
        ({"name": "local", "samples": 160, "method": "lwr"}, 0.3),
    ],
)
def test_online_learning_takes_up_an_unannounced_load(keys, share):
    data = experiment(TRACK, keys, envs=32, env_args={"rate": 20})
    steps = played(data, taught(data).policy(), 2, "env_args.load=0.72")
    # The load takes 60% of the arm's sideways gain, and a fixed Jacobian then misses by 16 mm.
    assert np.mean(steps.episodes["error"]) < share * 0.016


def test_a_quick_reach_with_a_load_does_not_mislead_the_filter():
    data = experiment(REACH, {"name": "jacobian"}, env_args={"load": 0.72})
    assert max(played(data, taught(data).policy(), 16).episodes["error"]) < 2e-3


def test_the_preset_tracks_within_half_a_millimetre():
    run = trained("run", "soft-track", "eval.episodes=2", "eval.video=false", "wandb.mode=disabled")
    assert evaluate(run, ["env_args.design.load_time=6"])["error_mean"] < 2e-3
    assert evaluate(run)["error_mean"] < 5e-4
    with pytest.raises(UserError, match="ONNX cannot hold"):
        export(run)
    with pytest.raises(UserError, match="made for 100"):
        evaluate(run, ["env_args.rate=20"])


@pytest.mark.parametrize(("model", "arm"), [("ctrlp", "pneumatic"), ("tendon", "tendon")])
def test_a_controller_reaches_on_an_emulated_robot(model, arm):
    run = trained("run", experiment(REACH, {"name": "jacobian"}, env_args={"arm": arm}))
    assert evaluate(run, episodes=1, robot=f"emulated:{model}")["error_mean"] < 5e-3


def test_backstepping_follows_its_closed_form():
    design = {"pieces": 3, "length": 0.6}
    data = experiment(SHAPE, {"name": "backstepping"}, env_args={"design": design, "seconds": 2})
    obs = played(data, taught(data).policy(), 1).obs[:, 0]
    t = np.arange(len(obs))[:, None] / 1000
    # The poles are -1 +- i sqrt(5), for fast and slow pieces alike.
    left = np.exp(-t) * (np.cos(5**0.5 * t) + np.sin(5**0.5 * t) / 5**0.5)
    assert obs[:, :18] == pytest.approx(obs[:, 36:] * (1 - left), abs=0.003)
    assert decay(obs, 0.001) == pytest.approx(2, rel=0.002)


def test_strain_pd_holds_a_shape_under_the_load():
    arguments = {
        "design": {"pieces": 3, "length": 0.6},
        "rate": 200,
        "target": [0, 1, 1, 1.1, 0, 0],
    }
    data = experiment(SHAPE, {"name": "strain_pd"}, env_args=arguments)
    assert played(data, taught(data).policy(), 1).episodes["strain_error"][0] < 2e-3


def test_the_snake_crawls_on_anisotropic_friction_and_steers():
    with closing(snake_goals(4)) as env:
        env.reset(seed=0)
        env.body.set("rolling", np.array([3]), np.ones((1, 1)))
        for _ in range(30):
            env.step(np.array([[0.5, 0, 0], [0.5, 0, 0.6], [0.5, 0, -0.6], [0.5, 0, 0]]))
        (ahead, _), (_, left), (_, right), slipping = env.body.read()["base_pose"][:, :2]
    assert ahead > 0.3 and np.linalg.norm(slipping) < ahead / 2
    assert left * right < 0 and min(abs(left), abs(right)) > 0.1


@pytest.mark.parametrize(
    ("env", "keys", "arguments", "message"),
    [
        ("Pendulum-v1", {"name": "jacobian"}, {}, "jacobian needs"),
        (REACH, {"name": "backstepping"}, {}, "backstepping needs"),
        (REACH, {"name": "local"}, {"discrete": True}, "continuous actions"),
        (REACH, {"name": "inverse", "samples": 3}, {}, "at least 16"),
        (REACH, {"name": "inverse", "mapping": "kinematics", "babbling": "goal"}, {}, "statics"),
        (REACH, {"name": "jacobian"}, {"design": {"offset": 1}}, "outside the radius"),
        (TRACK, {"name": "jacobian"}, {"radius": 0.2}, "beyond the arm's reach"),
        (SHAPE, {"name": "strain_pd"}, {"design": {"strains": "kirchhoff"}}, "cannot take it"),
    ],
)
def test_refusals(env, keys, arguments, message):
    with pytest.raises(UserError, match=message):
        inspect(load_experiment(experiment(env, keys, env_args=arguments)))

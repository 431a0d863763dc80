import gymnasium
import numpy as np
import pytest
from rollyard.envs.arms import ARMS
from rollyard.envs.bullet import BulletBody
from scipy.optimize import least_squares

ID = "rollyard/ArmReach-v0"


def tip(angles, hand=0.085):
    """The AL5B's forward kinematics, from the link lengths alone."""
    base, shoulder, elbow, wrist = angles
    pitches = np.cumsum([np.pi / 2 - shoulder, elbow - np.pi / 2, wrist])
    lengths = np.array([0.1207, 0.127, hand])
    radius = lengths @ np.cos(pitches)
    return np.array(
        [radius * np.cos(base), radius * np.sin(base), 0.069 + lengths @ np.sin(pitches)]
    )


def test_the_model_has_the_al5bs_geometry_and_limits():
    body = ARMS["al5b"].simulate(40, 0.05)
    np.testing.assert_allclose(np.degrees(body.low), [-90, -78, -71, -90], atol=0.01)
    np.testing.assert_allclose(np.degrees(body.high), [90, 90, 45, 90], atol=0.01)
    poses = np.random.default_rng(0).uniform(body.low, body.high, (40, 4))
    body.reset(np.arange(40), poses)
    np.testing.assert_allclose(body.read()["tip"], [tip(pose) for pose in poses], atol=1e-6)


def test_a_tip_is_its_links_origin_and_not_its_centre_of_mass():
    body = BulletBody(ARMS["al5b"].urdf, 40, tip="hand")
    poses = np.random.default_rng(0).uniform(body.low, body.high, (40, 4))
    body.reset(np.arange(40), poses)
    np.testing.assert_allclose(body.read()["tip"], [tip(pose, 0) for pose in poses], atol=1e-6)


def test_every_goal_can_be_reached_in_time_and_counts_as_success():
    env = gymnasium.make_vec(ID, 32, randomize={"compliance": {"range": [0, 0]}})
    obs, _ = env.reset(seed=0)
    limits = (env.body.low, env.body.high)
    poses = [
        least_squares(lambda q, g=g: tip(q) - g, np.zeros(4), bounds=limits).x for g in obs[:, 3:6]
    ]
    for step in range(60):
        obs, _, terminated, truncated, info = env.step((poses - obs[:, 9:13]) / 0.075)
        assert not terminated.any()
        assert truncated.all() == (step == 59)
    assert info["success"].all()
    assert info["error"].max() < 0.001


def test_the_measured_tip_is_noisy_and_the_score_is_not():
    env = gymnasium.make_vec(ID, 16)
    env.reset(seed=0)
    steps = [env.step(np.zeros((16, 4))) for _ in range(59)][20:]
    assert np.array([step[0][:, :3] for step in steps]).std(axis=0).mean() == pytest.approx(
        1e-3, 0.1
    )
    assert np.ptp([step[4]["error"] for step in steps], axis=0).max() < 1e-5


def test_an_episode_depends_on_its_seed_and_not_on_its_batch():
    rules = {"link_mass": {"scale": [0.5, 2]}, "action_delay": {"range": [0, 0.1]}}
    single, batch = gymnasium.make(ID, randomize=rules), gymnasium.make_vec(ID, 3, randomize=rules)
    np.testing.assert_allclose(single.reset(seed=12)[0], batch.reset(seed=10)[0][2], atol=1e-4)
    for action in np.random.default_rng(0).uniform(-1, 1, (30, 3, 4)):
        np.testing.assert_allclose(single.step(action[2])[0], batch.step(action)[0][2], atol=2e-4)


def test_same_step_autoreset_reports_the_final_observation():
    plain = gymnasium.make_vec(ID, 2, autoreset_mode="Disabled")
    eager = gymnasium.make_vec(ID, 2, autoreset_mode="SameStep")
    plain.reset(seed=0), eager.reset(seed=0)
    for _ in range(60):
        final, (obs, *_, info) = plain.step(np.ones((2, 4)))[0], eager.step(np.ones((2, 4)))
    np.testing.assert_array_equal(info["final_obs"], final)
    np.testing.assert_allclose(obs, plain.reset()[0])


def test_it_trains_in_stock_stable_baselines():
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    model = PPO("MlpPolicy", make_vec_env(ID, 2), n_steps=64, n_epochs=1, seed=0, device="cpu")
    before = model.policy.parameters_to_vector()
    model.learn(256)
    assert [episode["l"] for episode in model.ep_info_buffer] == [60] * 4
    assert not np.array_equal(before, model.policy.parameters_to_vector())

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rollyard.envs.disturbances import DelayLine
from rollyard.envs.recipe import EnvRecipe
from scipy import stats
from support import TESTS

ARM = "rollyard/ArmReach-v0"


def make(name, size, **rules):
    env = EnvRecipe(name, {}, {k.replace("__", "/"): v for k, v in rules.items()}, TESTS).make(size)
    env.reset(seed=0)
    return env


def test_each_instance_draws_at_its_own_reset_and_only_then():
    env = make("Hopper-v5", 4, link_mass={"scale": [0.5, 2]})
    before = env.randomizer.values["link_mass"].copy()
    assert len(np.unique(before)) == before.size
    env.restart(np.array([2]))
    after = env.randomizer.values["link_mass"]
    assert (before != after).all(axis=1).tolist() == [False, False, True, False]
    np.testing.assert_allclose(env.body._batch.get_model(2).body_mass[1:], after[2])


def test_draws_follow_their_distributions():
    env = make(
        "Hopper-v5",
        400,
        gravity={"offset": [-1, 3]},
        damping={"range": [0.01, 10], "log": True},
        link_mass={"scale": [1, 2], "shared": True},
        link_mass__foot={"range": [7, 7]},
    )
    values, nominal = env.randomizer.values, env.randomizer.parameters["link_mass"].nominal
    assert stats.kstest(values["gravity"][:, 0], stats.uniform(8.81, 4).cdf).pvalue > 0.01
    assert stats.kstest(values["damping"].ravel(), stats.loguniform(0.01, 10).cdf).pvalue > 0.01
    assert np.ptp(values["link_mass"][:, :3] / nominal[:3], axis=1).max() < 1e-12
    assert (values["link_mass"][:, 3] == 7).all()


@pytest.mark.parametrize("name", [ARM, "Hopper-v5"])
def test_every_listed_parameter_changes_what_the_policy_sees(name):
    def trajectory(**rules):
        env = make(name, 1, **{"push_force": {"range": [1, 1]}} | rules)
        actions = np.random.default_rng(0).uniform(-1, 1, (55, 1, env.actions.size))
        return np.array([env.advance(action)[0] for action in actions])

    plain = trajectory(push_interval={"range": [0.1, 0.1]})
    for key, parameter in make(name, 1).randomizer.parameters.items():
        rule = {"scale": [0.05, 0.05]} if parameter.nominal.any() else {"range": [0.05, 0.05]}
        changed = trajectory(**{"push_interval": {"range": [0.1, 0.1]}, key: rule})
        # The arm touches nothing, so it has no use for friction.
        assert np.array_equal(changed, plain) == ((name, key) == (ARM, "friction")), key


@given(st.lists(st.floats(0, 6), min_size=1, max_size=5))
def test_a_delay_line_is_interpolation_in_time(delays):
    line, signal = DelayLine(len(delays)), np.random.default_rng(0).normal(size=12)
    line.begin(np.arange(len(delays)), np.array(delays), np.full((len(delays), 1), signal[0]))
    for t in range(1, 12):
        expected = np.interp(t - np.array(delays), np.arange(12), signal)
        np.testing.assert_allclose(
            line(np.full((len(delays), 1), signal[t]))[:, 0], expected, atol=1e-8
        )


def test_any_gymnasium_environment_takes_delays_and_noise():
    late = make("tiny:Counter", 1, observation_delay={"range": [2, 2]})
    assert [late.advance(np.zeros((1, 1)))[0].item() for _ in range(5)] == [0, 0, 1, 2, 3]
    assert late.restart(np.array([0])).item() == late.advance(np.zeros((1, 1)))[0].item() == 0
    noisy = make("tiny:Constant", 500, sensor_noise={"range": [0.2, 0.2]})
    assert noisy.advance(np.zeros((500, 1)))[0].std() == pytest.approx(0.2, rel=0.1)


def test_an_action_delay_shifts_the_motion_by_that_time():
    prompt, late = (
        make("Swimmer-v5", 1),
        make("Swimmer-v5", 1, action_delay={"range": [0.08, 0.08]}),
    )
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 1, 2))
    for action, earlier in zip(actions, [*np.zeros((2, 1, 2)), *actions], strict=False):
        np.testing.assert_allclose(late.advance(action)[0], prompt.advance(earlier)[0], atol=1e-9)


def test_pushes_have_the_asked_strength_and_share_of_time():
    env = make("Swimmer-v5", 200, push_force={"range": [5, 5]}, push_interval={"range": [0.4, 0.4]})
    strength = np.linalg.norm([env.disturbances.push() for _ in range(200)], axis=2)
    assert strength.max() == pytest.approx(5)
    assert strength.mean() / 5 == pytest.approx(0.1 / 0.5, rel=0.1)

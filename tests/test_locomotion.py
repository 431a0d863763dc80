import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from rollyard.envs.foreign import ForeignEnv
from rollyard.envs.recipe import EnvRecipe
from rollyard.envs.task import TaskEnv


@pytest.mark.parametrize("name", ["Swimmer-v5", "Hopper-v5", "HalfCheetah-v5"])
def test_batched_twins_match_gymnasium_through_resets_and_the_time_limit(name):
    ours, theirs = EnvRecipe(name).make(2), gymnasium.make_vec(name, 2, "sync")
    assert isinstance(ours, TaskEnv)
    assert ours.single_observation_space == theirs.single_observation_space
    assert ours.single_action_space == theirs.single_action_space
    np.testing.assert_array_equal(ours.reset(seed=7)[0], theirs.reset(seed=7)[0])
    endings = 0
    for action in np.random.default_rng(0).uniform(-1.2, 1.2, (1010, *ours.action_space.shape)):
        got, expected = ours.step(action), theirs.step(action)
        for value, reference in zip(got[:4], expected[:4], strict=True):
            np.testing.assert_allclose(value, reference, rtol=0, atol=1e-9)
        endings += (expected[2] | expected[3]).sum()
    assert endings >= 2


def test_the_batched_ant_matches_the_original_step_for_step():
    name = "pybullet_envs_gymnasium:AntBulletEnv-v0"
    ours, theirs = EnvRecipe(name).make(2), gymnasium.make(name)
    assert isinstance(ours, TaskEnv)
    # Before its first reset is over, the original leaves the floor out of its centre.
    theirs.reset()
    rng, endings = np.random.default_rng(0), set()
    for seed, strength in enumerate((1.2, 0.3, 1.0)):
        np.testing.assert_allclose(
            ours.reset(seed=seed)[0][1], theirs.reset(seed=seed + 1)[0], atol=1e-6
        )
        expected = [None, None, False, False]
        while not any(expected[2:4]):
            action = np.float32(rng.uniform(-strength, strength, (2, 8)))
            got, expected = ours.step(action), theirs.step(action[1])
            for value, reference in zip(got[:4], expected[:4], strict=True):
                np.testing.assert_allclose(value[1], reference, rtol=0, atol=1e-5)
        endings.add(expected[2:4])
    assert endings == {(True, False), (False, True)}


def test_arguments_for_gymnasium_select_its_own_environment():
    env = EnvRecipe("Swimmer-v5", {"exclude_current_positions_from_observation": False}).make(1)
    assert isinstance(env, ForeignEnv)
    assert env.observations.size == 10


@pytest.mark.filterwarnings("ignore:.*Box observation space")
@pytest.mark.parametrize("name", ["rollyard/ArmReach-v0", "rollyard/Hopper-v5"])
def test_single_environments_pass_gymnasiums_checker(name):
    check_env(gymnasium.make(name).unwrapped, skip_render_check=True)

"""The low-cost arm against its URDF, and the cart-pole against MuJoCo."""

import gymnasium
import mujoco
import numpy as np
import pytest
from rollyard.envs.arms import ARMS
from rollyard.envs.kinematics import Skeleton
from rollyard.envs.small.cartpole import COST, CartPole
from rollyard.envs.small.planar_arm import HIGH, JOINTS, LOW, tip_of

CART_POLE = """
<mujoco>
  <option timestep="0.001" integrator="RK4" gravity="0 0 -9.82"><flag contact="disable"/></option>
  <worldbody><body>
    <joint type="slide" axis="1 0 0" damping="0.1"/><geom size="0.1" mass="0.5"/>
    <body><joint axis="0 -1 0"/>
      <geom type="cylinder" fromto="0 0 0 0 0 -0.5" size="1e-4" mass="0.5"/></body>
  </body></worldbody>
</mujoco>"""


def test_the_arm_has_the_geometry_of_the_urdf():
    skeleton = Skeleton(ARMS["al5b"].urdf, list(JOINTS), "tip")
    poses = np.random.default_rng(0).uniform(LOW, HIGH, (50, 3))
    np.testing.assert_allclose(tip_of(poses), skeleton.tip(poses), atol=1e-12)
    assert (skeleton.low < LOW).all() and (skeleton.high > HIGH).all()


@pytest.mark.parametrize("joints", [1, 2, 3])
def test_both_kinds_of_discrete_motion_reach_the_goal(joints):
    env = gymnasium.make("rollyard/LowCostArmDiscrete-v0", joints=joints)
    env.reset(seed=0)
    assert env.step(np.array([10, 11, 6][:joints]))[1:3] == (pytest.approx(1), True)
    env = gymnasium.make("rollyard/LowCostArmDiscrete-v0", joints=joints, motion="incremental")
    env.reset(seed=0)
    _, reward, ended, _, info = env.step(np.ones(joints, int))
    assert reward == pytest.approx(-info["error"]) and not ended
    for step in range(5):
        info = env.step((1 + np.array([1, -1, -1]) * (step < np.array([3, 4, 5])))[:joints])[4]
    assert info["error"] < 1e-9


@pytest.mark.parametrize("noise", [2e-6, 1e-5])
def test_the_measured_block_has_the_papers_noise(noise):
    env = gymnasium.make_vec("rollyard/LowCostArm-v0", 500, noise=noise, motion="incremental")
    env.reset(seed=0)
    np.testing.assert_allclose(env.step(np.zeros((500, 3)))[0].var(axis=0), noise, rtol=0.2)


def test_the_cart_pole_moves_as_in_mujoco():
    model, body = mujoco.MjModel.from_xml_string(CART_POLE), CartPole(1, 0.1, 0)
    data = mujoco.MjData(model)
    for force in np.random.default_rng(0).uniform(-10, 10, 12):
        data.qfrc_applied[0] = force
        mujoco.mj_step(model, data, 100)
        body.step(np.array([[force]]))
    np.testing.assert_allclose(body.read()["position"][0], data.qpos, atol=2e-3)
    np.testing.assert_allclose(body.read()["velocity"][0], data.qvel, atol=1e-2)


def test_the_cart_pole_costs_nothing_only_upright_over_the_middle():
    states = np.array([[0, np.pi, 3, 3], [0.25, -np.pi, 0, 0], [0, 0, 0, 0]])
    np.testing.assert_allclose(COST(states), 1 - np.exp([0, -0.5, -8]), atol=1e-12)


@pytest.mark.parametrize("name", ["LowCostArm", "CartPoleSwingUp"])
def test_a_picture_shows_the_body_and_the_goal(name):
    env = gymnasium.make(f"rollyard/{name}-v0", render_mode="rgb_array")
    env.reset(seed=0)
    assert len(set(env.render()[..., 1].ravel().tolist())) == 3

"""Both simulators against closed-form mechanics, each instance with parameters of its own."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from rollyard.envs.bullet import BulletBody, Servo
from rollyard.envs.mjcf import MujocoBody
from rollyard.tracking.errors import UserError

BOTH = np.arange(2)
INERTIAL = '<inertial><mass value="{}"/><inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/></inertial>'  # noqa: E501
URDF = """<robot name="slider">
  <link name="rail">{rail}<collision><geometry><box size="1 1 .2"/></geometry></collision></link>
  <link name="block">{block}</link>
  <joint name="slide" type="prismatic"><parent link="rail"/><child link="block"/>
    <axis xyz="{axis}"/><limit lower="-50" upper="50" effort="1000" velocity="100"/></joint>
</robot>"""
MJCF = """<mujoco><option timestep="0.001"/><worldbody><body name="block">
  <joint name="slide" type="slide" axis="{axis}"/><geom size=".1" mass="2"/><site name="end"/>
</body></worldbody><actuator><motor name="slide" joint="slide"/></actuator></mujoco>"""


def slider(folder, engine, axis="1 0 0", **options):
    """Two 2 kg blocks on rails, driven by force unless `control` says otherwise."""
    path = folder / "slider.xml"
    if engine == "mujoco":
        path.write_text(MJCF.format(axis=axis))
        body = MujocoBody(path, 2, substeps=10, tip="end")
    else:
        path = path.with_suffix(".urdf")
        path.write_text(URDF.format(axis=axis, rail=INERTIAL.format(1), block=INERTIAL.format(2)))
        body = BulletBody(path, 2, dt=0.01, substeps=10, **{"control": "torque"} | options)
    return body


def run(body, command=0.0, steps=20, push=None, **parameters):
    for name, values in parameters.items():
        parts = len(body.parameters[name].parts)
        body.set(name, BOTH, np.tile(np.array(values, float)[:, None], parts))
    body.reset(BOTH, np.zeros((2, 1)))
    for _ in range(steps):
        if push is not None:
            body.push(np.array(push, float))
        body.step(np.full((2, 1), command))
    return {name: value[:, 0] for name, value in body.read().items()}


@pytest.mark.parametrize("engine", ["bullet", "mujoco"])
@pytest.mark.parametrize(
    ("setting", "speeds"),
    [
        ({"command": 4, "link_mass": [2, 8]}, [0.4, 0.1]),
        ({"command": 4, "gain": [0.5, 2]}, [0.2, 0.8]),
        ({"command": 4, "joint_offset": [-1, 1]}, [0.3, 0.5]),
        ({"command": 4, "backlash": [0, 2]}, [0.4, 0.3]),
        ({"command": 4, "damping": [0, 5]}, [0.4, 0.8 * (1 - np.exp(-0.5))]),
        ({"push": [[4, 0, 0], [-2, 0, 0]]}, [0.4, -0.2]),
    ],
)
def test_a_block_obeys_newton(tmp_path, engine, setting, speeds):
    readings = run(slider(tmp_path, engine), **setting)
    np.testing.assert_allclose(readings["velocity"], speeds, rtol=0.02)
    np.testing.assert_allclose(readings["tip"], readings["position"], atol=1e-4)


@pytest.mark.parametrize("engine", ["bullet", "mujoco"])
def test_each_instance_falls_under_its_own_gravity(tmp_path, engine):
    readings = run(slider(tmp_path, engine, "0 0 1"), gravity=[9.81, 1.62], link_mass=[2, 5])
    np.testing.assert_allclose(readings["velocity"], [-1.962, -0.324], rtol=0.02)


def test_a_servo_lags_keeps_its_speed_limit_and_sags(tmp_path):
    def servo(axis="1 0 0"):
        return slider(tmp_path, "bullet", axis, control="position", servo=Servo(lag=0.05))

    lagging = run(servo(), 0.01, steps=10, servo_lag=[0.1, 0.05])["position"]
    np.testing.assert_allclose(lagging, 0.01 * (1 - np.exp([-1, -2])), rtol=0.02)
    np.testing.assert_allclose(
        run(servo(), 5, max_speed=[0.1, 0.3])["position"], [0.02, 0.06], 0.02
    )
    sagging = run(servo("0 0 1"), steps=100, compliance=[0, 1e-5])["position"]
    np.testing.assert_allclose(sagging, [0, -2 * 9.81e-5], atol=2e-6)


def test_a_soft_and_quick_servo_comes_to_rest():
    corner = {"compliance": {"range": [0.1, 0.15]}, "servo_lag": {"range": [0.02, 0.025]}}
    corner["link_mass"] = {"scale": [1.4, 1.4]}
    with closing(gymnasium.make_vec("rollyard/ArmTrack-v0", 8, randomize=corner)) as env:
        env.reset(seed=0)
        for step in range(60):
            env.step(np.full((8, 4), 0.5 * (step < 3)))
        assert np.abs(env.body.read()["velocity"]).max() < 0.01


def test_instances_in_separate_worlds_move_as_in_one(monkeypatch):
    def rollout():
        drawn = {key: {"scale": [0.5, 1.0]} for key in ("link_mass", "gravity", "max_speed")}
        drawn["push_force"] = {"range": [0.5, 1.0]}
        with closing(gymnasium.make_vec("rollyard/ArmReach-v0", 5, randomize=drawn)) as env:
            env.reset(seed=0)
            return [env.step(np.full((5, 4), 0.3))[0] for _ in range(20)]

    together = rollout()
    monkeypatch.setattr("rollyard.envs.bullet.WORLD_SIZE", 2)
    np.testing.assert_allclose(rollout(), together, atol=1e-6)


def test_a_free_base_slides_on_the_floor_with_its_own_friction(tmp_path):
    body = slider(tmp_path, "bullet", "0 0 1", control="position", free_base_height=0.1)
    readings = run(body, steps=30, push=[[15, 0, 0]] * 2, friction=[0.1, 1.0])
    np.testing.assert_allclose(readings["base_velocity"], [(5 - 0.981) * 0.3, 0], atol=0.06)
    body.reset(BOTH, np.zeros((2, 1)))
    np.testing.assert_allclose(body.read()["base_pose"][:, :3], [[0, 0, 0.1]] * 2, atol=1e-4)


@pytest.mark.parametrize("kind", [BulletBody, MujocoBody])
def test_a_missing_or_broken_model_is_named(tmp_path, kind):
    with pytest.raises(UserError, match=r"absent\.xml does not exist"):
        kind(tmp_path / "absent.xml")
    (tmp_path / "broken.urdf").write_text("<robot")
    with pytest.raises(UserError, match=r"cannot load .*broken\.urdf"):
        kind(tmp_path / "broken.urdf")

"""Limits and geometry, without a device."""

from contextlib import closing, suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rollyard.envs.arms import ARMS
from rollyard.envs.kinematics import segment_distance
from rollyard.hardware_actors.emulators.launch import emulated_robot
from rollyard.hardware_actors.envelope import tightened
from rollyard.hardware_actors.faults import Fault
from rollyard.hardware_actors.robot import Robot
from rollyard.hardware_actors.settings import Limits, RunLimits, read_robot_file
from rollyard.tracking.errors import UserError
from scipy.spatial.distance import cdist

AIR = "model: ctrlp\njoints: {a: 0}\nlimits: {pressure: 1e5, pressure_rate: 1e5"
ROBOTS = {model: Robot(emulated_robot(model, "arm", "/dev/none")) for model in ARMS}


@pytest.mark.parametrize("model", ARMS)
def test_the_skeleton_agrees_with_pybullet(model):
    robot, count = ROBOTS[model], len(ARMS[model].joints)
    poses = np.zeros((20, len(robot.joints)))
    poses[:, :count] = np.random.default_rng(0).uniform(-0.7, 0.7, (20, count))
    with closing(ARMS[model].simulate(20, 0.05)) as body:
        body.reset(np.arange(20), poses[:, :count])
        np.testing.assert_allclose(robot.skeleton.tip(poses), body.read()["tip"], atol=5e-4)


def test_segment_distances_agree_with_a_search():
    ends, along = np.random.default_rng(0).normal(size=(4, 40, 3)), np.linspace(0, 1, 300)[:, None]
    ends[1, 0], ends[3, 1] = ends[0, 0], ends[2, 1] + ends[1, 1] - ends[0, 1]
    searched = [
        cdist(a + along * (b - a), c + along * (d - c)).min() for a, b, c, d in ends.swapaxes(0, 1)
    ]
    np.testing.assert_allclose(segment_distance(*ends), searched, atol=5e-3)


def test_the_table_and_the_arm_itself_are_out_of_bounds():
    envelope, skeleton = ROBOTS["so101"].envelope, ROBOTS["so101"].skeleton
    through_table, into_base = np.array([[0, 1.2, 0, 0, 0, 0], [0, -0.5, 1.65, 1.6, 0, 0]])
    assert skeleton.tip(through_table[None])[0, 2] < 0 and not envelope.allows(through_table)
    assert skeleton.points(into_base[None])[0, 1:, 2].min() > 0.015
    assert not envelope.allows(into_base) and envelope.allows(np.zeros(6))


@pytest.mark.parametrize("model", ARMS)
@settings(max_examples=15)
@given(st.lists(st.lists(st.floats(allow_nan=False), min_size=6, max_size=6), max_size=4))
def test_no_step_leaves_the_limits(model, commands):
    robot = ROBOTS[model]
    pose = robot.park
    for command in np.repeat(commands, 25, axis=0):
        pose, before = robot.envelope.step(pose, command[: len(pose)], 1.5 * 0.05), pose
        assert np.abs(pose - before).max() <= 1.5 * 0.05 + 1e-9
        assert (robot.skeleton.low < pose).all() and (pose < robot.skeleton.high).all()
        assert robot.skeleton.points(pose[None])[0, 1:, 2].min() >= 0.01


@pytest.mark.parametrize("model", ARMS)
def test_there_is_a_slow_way_to_the_park_pose_from_anywhere(model):
    robot = ROBOTS[model]
    poses = np.random.default_rng(1).uniform(
        robot.envelope.low, robot.envelope.high, (150, len(robot.joints))
    )
    for pose in filter(robot.envelope.allows, poses):
        route = robot.envelope.route(pose, robot.park, 0.05)
        assert (
            np.abs(np.diff(route, axis=0)).max() <= 0.5 * 0.05 and (route[-1] == robot.park).all()
        )
        assert not robot.envelope.excess(route).any()


@pytest.mark.parametrize("box", [{"y": (-0.1, 0.1)}, {"z": (0.06, 0.6)}], ids=["around", "above"])
def test_the_way_to_park_leaves_a_runs_limits_no_further_than_its_ends(box):
    robot = ROBOTS["so101"]
    run = robot.envelope_for(RunLimits(speed=0.2, workspace=box))
    leeway, detours = run.excess(robot.park[None]) + 1e-9, []
    poses = np.random.default_rng(1).uniform(run.low, run.high, (150, len(robot.joints)))
    for pose in filter(robot.envelope.allows, poses):
        if (run.excess(pose[None]) > leeway).any():
            continue
        with suppress(Fault):
            route = robot.envelope.route(pose, robot.park, 0.05, run)
            assert np.abs(np.diff(route, axis=0)).max() <= 0.2 * 0.05
            assert (run.excess(route) <= leeway).all() and (route[-1] == robot.park).all()
            direct = robot.envelope.route(pose, robot.park, 0.05)
            detours.append((run.excess(direct) > leeway).any())
    assert len(detours) > 10 and (any(detours) or not run.allows(robot.park))


def test_a_run_can_only_tighten_limits():
    limits = Limits(joints={"base": (-1, 1)}, workspace={"x": (-0.2, 0.3)})
    wanted = RunLimits(speed=0.3, joints={"base": (0, 1)}, workspace={"x": (0, 0.2), "y": (0, 1)})
    result = tightened(limits, wanted)
    assert (result.speed, result.joints, result.workspace) == (0.3, wanted.joints, wanted.workspace)
    assert limits.workspace.x == (-0.2, 0.3)
    for looser in ({"speed": 2}, {"joints": {"base": (-2, 0)}}, {"workspace": {"x": (0, 0.4)}}):
        with pytest.raises(UserError, match="can only tighten"):
            tightened(limits, RunLimits(**looser))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("model: al5", "nearest valid one is 'al5b'"),
        ("model: al5b\nlimits: {sped: 1}", "limits.speed"),
        ("model: al5b\nlimits: {joints: {base: [-90, 90]}}", "radians"),
        ("model: al5b\nlimits: {joints: {bse: [0, 1]}}", "'base'"),
        ("model: al5b\nlimits: {workspace: {x: [0.1, 0.3]}}", "park.*outside the limits"),
        ("model: al5b\njoints: {wrist: 0}", "same ID"),
        ("model: al5b\nrate: 50", "9600 baud cannot carry 50 Hz"),
        ("model: al5b\nrate: 2", "10 Hz or more"),
        ("model: al5b\nlimits: {pressure: 1e5}", "limits.pressure: arm cannot enforce"),
        ("model: al5b\nlimits: {force: 5}", "limits.force: arm cannot enforce"),
        ("model: al5b\nlimits: {load: 0.5}", "limits.load: arm cannot enforce"),
        ("model: al5b\nlimits: {temperature: 50}", "limits.temperature: arm cannot enforce"),
        ("model: al5b\nlimits: {following_error: 0.1}", "following_error: arm cannot enforce"),
        ("model: so101\nlimits: {hold_seconds: 5}", "limits.hold_seconds: arm cannot enforce"),
        ("model: al5b\norigin: {elbow: 3}", "origin.*outside the limits"),
        ("model: ctrlp\njoints: {a: 0}", "needs `limits.pressure`"),
        ("model: ctrlp", "needs `joints`"),
        (f"{AIR}, floor: 0.1}}", "limits.floor: arm cannot enforce"),
        (f"{AIR}}}\nsensors: {{force: {{port: x}}}}", "need an arm with a URDF"),
        ("model: tendon\njoints: {a: 1}", "needs `spool_radius`"),
        ("model: dynamixel", "needs `urdf`"),
        ("model: so101\nurdf: ~robots/a.urdf", "cannot read.*~robots"),
        ("model: dynamixel\nurdf: no.urdf\njoints: {a: 1}", "cannot read.*no.urdf"),
    ],
)
def test_mistakes_in_a_robot_file_are_named(tmp_path, lines, message):
    (path := tmp_path / "arm.yaml").write_text(f"name: arm\nport: /dev/none\n{lines}")
    with pytest.raises(UserError, match=message):
        Robot(read_robot_file(path))

"""What identification needs of a robot: a rich motion, a true tip, and replaceable physics."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from rollyard.envs.recording import load_recording
from rollyard.hardware_actors.camera import Locator
from rollyard.hardware_actors.emulators.camera import EmulatedCamera
from rollyard.hardware_actors.emulators.launch import emulated_robot
from rollyard.hardware_actors.excitation import excitation
from rollyard.hardware_actors.record import record
from rollyard.hardware_actors.robot import Robot
from rollyard.hardware_actors.settings import Camera, CameraPose, Limits
from rollyard.tracking.errors import UserError

CROOKED = """
import numpy as np
from rollyard.envs.bullet import BulletBody
from rollyard.hardware_actors.drivers.feetech import SO101

class Crooked(BulletBody):
    def read(self):
        readings = super().read()
        return readings | {"tip": readings["tip"] + (0, 0, self.lift)}

def arm(seed, lift):
    body = Crooked(SO101.urdf, dt=0.01, substeps=1, tip=SO101.tip)
    body.lift = seed * lift
    return body
"""


@pytest.mark.parametrize("model", ["al5b", "so101", "so101+stand_in=0"])
@pytest.mark.parametrize("seed", range(3))
def test_the_excitation_is_safe_smooth_and_rich(model, seed):
    robot = Robot(emulated_robot(model, "arm", "/dev/none"))
    poses = excitation(robot, 60, 0.05, seed)
    speeds, tips = np.diff(poses, axis=0) / 0.05, robot.skeleton.tip(poses)
    assert len(poses) == 1200 and not robot.envelope.excess(poses).any()
    assert robot.in_view(poses).all() and tips[:, 2].min() > 0.05
    assert 1.2 < np.abs(speeds).max() < 1.5 and np.abs(np.diff(speeds, axis=0)).max() < 1
    fastest = np.abs(speeds).max(axis=1)
    assert 0.03 < np.mean(fastest == 0) < 0.15 and np.mean((fastest > 0) & (fastest < 0.2)) > 0.2
    assert (speeds[1:] * speeds[:-1] < 0).sum(axis=0).min() > 40
    assert (np.ptp(poses, axis=0) > 0.35 * (robot.envelope.high - robot.envelope.low)).all()
    assert np.ptp(tips, axis=0).min() > 0.15


def test_the_excitation_keeps_to_tighter_limits():
    file = emulated_robot("so101", "arm", "/dev/none")
    file.limits = Limits(speed=0.4, workspace={"y": (-0.12, 0.12)})
    poses = excitation(file, 30, 0.02)
    assert 0.3 < np.abs(np.diff(poses, axis=0)).max() / 0.02 < 0.4
    assert np.abs(Robot(file).skeleton.points(poses)[..., 1]).max() < 0.12
    file.limits = Limits(workspace={"y": (-0.035, 0.035)})
    with pytest.raises(UserError, match="no room"):
        excitation(file, 30, 0.02)


def test_a_ball_is_found_to_a_millimetre(tmp_path):
    pose = CameraPose(position=(0, 0, 0), rotation=(0, 0, 0))
    camera, locate = EmulatedCamera(Camera(), pose, tmp_path / "a.bmp"), Locator(Camera())
    errors = []
    for point in np.random.default_rng(0).uniform((-0.3, -0.2, 0.6), (0.3, 0.2, 0.9), (20, 3)):
        camera.shoot(point)
        errors.append(np.linalg.norm(locate(cv2.imread(str(tmp_path / "a.bmp"))) - point))
    assert np.mean(errors) < 0.001


def test_another_body_feeds_the_servos_and_the_camera():
    Path("crooked.py").write_text(CROOKED)
    for wrong, message in (("crooked:arm=2", "missing.*lift"), ("crooked", "module:factory")):
        with pytest.raises(UserError, match=message):
            record(f"emulated:so101+{wrong}", "a.jsonl")
    record("emulated:so101+crooked:arm=2+lift=1e-2", "a.jsonl", seconds=2)
    readings = load_recording("a.jsonl").episodes[-1].readings
    position, tip = readings["position"][:, 0], readings["tip"][:, 0]
    nominal = Robot(emulated_robot("so101", "arm")).skeleton.tip(position)
    assert np.ptp(position, axis=0).max() > 0.2
    assert np.median(tip - nominal, axis=0) == pytest.approx([0, 0, 0.02], abs=0.002)

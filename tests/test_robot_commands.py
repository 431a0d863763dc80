"""The `rollyard robot` commands, the camera and recordings."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import minari
import numpy as np
import pytest
from rig import Rig
from rollyard.cluster import evaluate, train
from rollyard.cluster.serve import serve
from rollyard.envs.recording import load_recording, save_recording
from rollyard.hardware_actors import operations, teleoperation
from rollyard.hardware_actors.calibrate import calibrate
from rollyard.hardware_actors.camera import Locator
from rollyard.hardware_actors.check import check
from rollyard.hardware_actors.deploy import run
from rollyard.hardware_actors.emulators.camera import EmulatedCamera
from rollyard.hardware_actors.faults import Fault
from rollyard.hardware_actors.record import record
from rollyard.hardware_actors.robot import Robot
from rollyard.hardware_actors.settings import Camera, CameraPose, read_robot_file
from rollyard.tracking.errors import TrainingError, UserError
from support import ROLLYARD, ROOT, Background, command, experiment, wait_for
from test_guard import QUICK


def test_check_moves_nothing_and_gives_remedies():
    link = Path(os.environ["ROLLYARD_RUNTIME_DIR"], "tty")
    with Background("robot", "emulate", "al5b", "--link", link) as emulating:
        wait_for(link.exists)
        time.sleep(0.3)
        Path("arm.yaml").write_bytes(os.read(emulating.process.stdout.fileno(), 9999))
        report = json.loads(command("robot", "check", "arm.yaml", "--json").stdout)
        assert report["problems"] == []
        assert report["identity"] == "SSC32-V2.50USB" and not report["powered"]
        assert report["round_trip_ms"] > 5 and report["fastest_rate"] == 22
        assert "cannot carry 50 Hz" in check("arm.yaml", rate=50)["problems"][0]
        emulating.process.send_signal(signal.SIGINT)
        wait_for(lambda: not emulating.family())
    missing = command("robot", "check", "arm.yaml")
    assert missing.returncode == 1 and "Plug the robot in" in missing.stdout

    with Rig("dynamixel", calibration={}) as rig:
        rig.bench("fault", servo=3, bits=0x20)
        problems = " ".join(check(rig.path)["problems"])
        assert "servo 3 (elbow_flex): overload" in problems and "robot calibrate" in problems
        rig.bench("poke", servo=2, address=11, data=[1])
        assert "operating mode 3" in check(rig.path)["problems"][0]
        assert rig.events(kinds=["goal", "power"]) == []


def test_a_ray_traced_ball_is_found():
    ball, focal = np.array([0.1, -0.05, 0.5]), 320 / np.tan(np.radians(30))
    down, across = np.mgrid[:480, :640]
    rays = np.stack([across - 319.5, down - 239.5, np.full(down.shape, focal)], axis=-1)
    misses = np.linalg.norm(np.cross(rays, ball), axis=-1) / np.linalg.norm(rays, axis=-1)
    picture = np.where(misses[..., None] < 0.02, (30, 180, 40), 160).astype(np.uint8)
    locate = Locator(Camera())
    assert locate(picture) == pytest.approx(ball, rel=0.02)
    assert Locator(Camera(hue=0))(picture) is None
    picture[:, 430:] = 255
    assert locate(picture) is None


def test_an_aruco_square_is_found(tmp_path):
    settings, pose = (
        Camera(marker="aruco", aruco_id=7),
        CameraPose(position=(0, 0, 0), rotation=(0, 0, 0)),
    )
    EmulatedCamera(settings, pose, tmp_path / "a.bmp").shoot(point := np.array([0.05, 0.02, 0.4]))
    picture = cv2.imread(str(tmp_path / "a.bmp"))
    assert Locator(settings)(picture) == pytest.approx(point, abs=0.006)
    assert Locator(Camera(marker="aruco", aruco_id=8))(picture) is None


def test_the_camera_calibrates_zeros_signs_and_its_own_pose():
    joints = {"base": {"sign": -1}, "shoulder": {"zero": 0.08}, "wrist": {"sign": -1, "zero": -0.1}}
    camera = {"position": (0.15, 0.02, 0.62), "rotation": (2.25, -2.15, 0.1)}
    truth = {"calibration": {"joints": joints, "camera": camera}}
    with Rig("al5b", truth=truth, camera=True, calibration={}, limits={"homing_speed": 1.5}) as rig:
        rig.path.write_text("# my arm\n" + rig.path.read_text())
        rig.arm()
        calibrate(rig.path, poses=14)
        assert rig.path.read_text().startswith("# my arm") and not any(rig.powered())
        fitted = Robot(read_robot_file(rig.path))
        assert np.sign(fitted.gain).tolist() == [-1, 1, 1, -1]
        assert fitted.zero == pytest.approx([0, 0.08, 0, -0.1], abs=0.06)
        assert fitted.file.calibration.camera.position == pytest.approx(
            camera["position"], abs=0.03
        )

        rig.arm()
        covering = threading.Thread(
            target=lambda: [rig.wait_for_steps("steps.jsonl", 8), rig.cover(0.4)]
        )
        covering.start()
        record(rig.name, "steps.jsonl", seconds=1)
        covering.join()
        cut, whole = load_recording("steps.jsonl").episodes
        assert cut.steps < whole.steps == 20 and rig.status()["armed"]


def test_an_arm_is_calibrated_by_hand():
    joints = {
        name: {"zero": 0.1 * i, "sign": (-1) ** i}
        for i, name in enumerate(["shoulder_pan", "shoulder_lift", "elbow_flex"])
    }
    truth = {
        "calibration": {"joints": joints},
        "park": {"shoulder_lift": -1.72, "elbow_flex": 1.55},
    }
    with Rig("dynamixel", truth=truth, calibration={}, park={}) as rig:
        with pytest.raises(Fault, match="not calibrated"):
            rig.arm()
        rig.bench("block", joints=list(range(6)))
        rest = [0, -1.72, 1.55, 0.8, 0, 0]
        poses, asked = iter([np.zeros(6), *0.5 * np.eye(6), rest]), []
        calibrate(
            rig.path, lambda text: [asked.append(text), rig.bench("place", pose=list(next(poses)))]
        )
        assert "shoulder_lift" in asked[2] and "tip moves down" in asked[2]
        fitted = Robot(read_robot_file(rig.path))
        assert fitted.zero == pytest.approx([0, 0.1, 0.2, 0, 0, 0], abs=0.002)
        assert fitted.gain.tolist() == [1, -1, 1, 1, 1, 1] and rig.events() == []
        assert fitted.park == pytest.approx(rest, abs=0.005) and rig.arm()["armed"]


def test_a_leader_arm_steers_and_the_recording_goes_to_minari_and_back(tmp_path, monkeypatch):
    with Rig(limits=QUICK, reset="operator") as rig, Rig() as leader:
        leader.bench("block", joints=list(range(6)))
        leader.bench("place", pose=rig.rest())
        rig.arm()
        options = ["--leader", leader.path, "--seconds", 1.5, "--episodes", 2, "--out", "a.jsonl"]
        with Background("robot", "record", rig.name, *options) as recording:
            for pan in (0.3, -0.2):
                wait_for(lambda: rig.status()["waiting_for_operator"])
                steps = load_recording("a.jsonl").steps
                operations.ready(rig.name)
                rig.wait_for_steps("a.jsonl", steps + 2)
                leader.bench("place", pose=[pan, *rig.rest()[1:]])
            assert recording.process.wait(30) == 0
        assert rig.position()[0] == pytest.approx(-0.2, abs=0.02) and leader.events() == []
        with pytest.raises(UserError, match="File exists"):
            record(rig.name, "a.jsonl")
        assert rig.status()["armed"]

    assert command("robot", "convert", "a.jsonl", "sets/steer-v0").returncode == 0
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    dataset, original = minari.load_dataset("steer-v0"), load_recording("a.jsonl")
    assert (dataset.total_episodes, dataset.total_steps) == (2, 60)
    np.testing.assert_array_equal(dataset[1].actions, original.episodes[1].action[:, 0])
    save_recording(load_recording("sets/steer-v0"), "b.jsonl")
    copy = load_recording("b.jsonl")
    assert copy.about == original.about
    for ours, theirs in zip(original.episodes, copy.episodes, strict=True):
        for name in ("obs", "action", "reward", "next_obs", "truncated"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
        np.testing.assert_array_equal(ours.readings["time"], theirs.readings["time"])

    Path("cut.jsonl").write_bytes(Path("a.jsonl").read_bytes()[:-50])
    assert load_recording("cut.jsonl").steps == 59


def test_a_leader_demonstrates_a_task_and_a_learner_takes_the_steps():
    pose = [0.4, -0.5, 0.6, 0.5]
    with Rig(limits={"homing_speed": 2}) as rig, Rig() as leader:
        leader.bench("block", joints=list(range(6)))
        leader.bench("place", pose=[*pose, 0, 0])
        rig.arm()
        arguments = ["robot", "record", rig.name, "--task", "arm-mixed", "--out", "shown.jsonl"]
        assert "needs --leader" in command(*arguments).stderr
        assert command(*arguments, "--leader", leader.path).returncode == 0
    (episode,) = load_recording("shown.jsonl").episodes
    assert np.abs(episode.action[0]).max() == 1 and np.abs(episode.action[-1]).max() < 0.05
    assert episode.next_obs[-1, 0, 9:13] == pytest.approx(pose, abs=0.003)
    keys = {"env_args": {"arm": "so101"}, "prior": {"data": "shown.jsonl"}, "stop": {"updates": 2}}
    data = experiment("rollyard/ArmReach-v0", {"name": "bc"}, directory=".", **keys)
    assert train(data, out="run").run.exists()


def test_the_keyboard_steers_a_driver_from_outside_the_package():
    shutil.copy(ROOT / "examples/line_servos.py", ".")
    Path("arm.yaml").write_text(
        "{name: a, model: 'line_servos:MODEL', port: emulated, limits: {homing_speed: 1.5}}"
    )
    keys, terminal = os.openpty()
    arguments = ["robot", "record", "arm.yaml", "--keyboard", "--seconds", "1", "--out", "k.jsonl"]
    with subprocess.Popen([*ROLLYARD, *arguments], stdin=terminal) as recording:
        while recording.poll() is None:
            os.write(keys, b"1e")
            time.sleep(0.02)
    base, shoulder, elbow, _ = load_recording("k.jsonl").episodes[0].readings["position"][-1, 0]
    assert base > 0.2 and elbow < -0.2 and abs(shoulder) < 0.03 and operations.statuses() == []


def test_an_exported_policy_runs_without_ray_or_torch():
    data = experiment("rollyard/ArmReach-v0", env_args={"arm": "so101"}, stop={"steps": 256})
    folder = train(data | {"policy": {"hidden": [16], "history": 2}}, out="run").run
    with pytest.raises(UserError, match="task moves the joints shoulder_pan"):
        run(folder, "emulated:al5b")
    with Rig(limits=QUICK) as rig:
        with pytest.raises(UserError, match="trained at 20 Hz, not at 50"):
            run(folder, rig.path, rate=50)
        with pytest.raises(UserError, match="not armed"):
            run(folder, rig.path)
        with pytest.raises(UserError, match="--dry-run cannot go with --out"):
            run(folder, rig.path, dry_run=True, out="never.jsonl")
        assert len(run(folder, rig.path, dry_run=True)["commands"]) == 20
        assert rig.events() == [] and rig.status() is None
        rig.arm()
        without = "import sys; sys.modules.update(ray=None, torch=None)\n"
        without += "from rollyard.cli.main import main; main()"
        arguments = ["robot", "run", "run/policy.onnx", rig.name, "--json"]
        result = json.loads(subprocess.check_output([sys.executable, "-c", without, *arguments]))
        scores = evaluate(folder, episodes=1, robot=rig.name)
        assert result["steps"] == load_recording(scores["recording"]).steps == 60
        assert result["error_mean"] == pytest.approx(scores["error_mean"], abs=0.005)


def test_a_file_is_not_taken_for_its_namesake_on_another_port():
    with Rig() as rig:
        rig.arm()
        Path("link").symlink_to(rig.link)
        for port in ("link", "other"):
            Path(f"{port}.yaml").write_text(f"{{name: {rig.name}, model: so101, port: {port}}}")
        for operation in (check, operations.release, operations.arm, operations.ready):
            with pytest.raises(UserError, match=f"has the port {rig.link}, not .*other"):
                operation("other.yaml")
        assert check("link.yaml")["armed"] and all(rig.powered())


def test_an_emulator_is_served_armed_ends_with_its_node_and_cannot_lead(monkeypatch):
    seen = []
    monkeypatch.setattr(
        "rollyard.cluster.machines.start", lambda _: seen.extend(operations.statuses())
    )
    with pytest.raises(TrainingError, match="has ended"):
        serve("emulated:so101", "127.0.0.1:1")
    assert [status["armed"] for status in seen] == [True] and operations.statuses() == []
    with pytest.raises(UserError, match="no hand can move an emulator"):
        record("emulated:so101", "a.jsonl", leader="emulated:so101")


def test_a_recording_counts_its_own_bad_replies_and_may_take_long_to_plan(monkeypatch):
    excitation = teleoperation.excitation
    monkeypatch.setattr(teleoperation, "excitation", lambda *x: time.sleep(0.4) or excitation(*x))
    with Rig(limits={"homing_speed": 2, "speed": 2}) as rig:
        rig.arm()
        rig.bench("spoil", script=["corrupt", None, None] * 100)
        before = wait_for(lambda: (count := rig.status()["bad_replies"]) >= 6 and count)
        rig.bench("spoil")
        result = record(rig.name, "a.jsonl", seconds=0.3, episodes=2)
        assert result["steps"] == 12 and rig.status()["armed"]
        assert result["bad_replies"] <= rig.status()["bad_replies"] - before

"""Pneumatic and tendon arms behind the guard. benchmarks/robots.py measures the times to vent."""

import signal
import time
from contextlib import closing

import numpy as np
import pytest
import serial
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import AIR_FAULTS, MISHAPS, Rig, strike_with_air_fault, strike_with_mishap
from rollyard.envs.recording import load_recording
from rollyard.hardware_actors import body, operations
from rollyard.hardware_actors.calibrate import calibrate
from rollyard.hardware_actors.check import check
from rollyard.hardware_actors.device import Device
from rollyard.hardware_actors.emulators.ctrlp import STUCK_OPEN
from rollyard.hardware_actors.faults import Fault
from rollyard.hardware_actors.record import record
from rollyard.hardware_actors.robot import Robot
from rollyard.hardware_actors.settings import read_robot_file
from support import Background, rows, wait_for
from test_guard import SOON, drive


def test_the_ctrlp_emulator_answers_as_the_firmware_does():
    with Rig("ctrlp") as rig, serial.Serial(str(rig.link), 115200, timeout=10) as port:

        def ask(line):
            port.write(line + b"\n")
            return port.readline()

        assert ask(b"firmware") == b"_FIRMWARE: 2.3.6\r\n"
        assert ask(b"MAXP") == b"_MAXP: " + b"28.0000\t" * 8 + b"\r\n"
        assert ask(b"MODE;3") == b"_NEW MODE: " + b"3\t" * 8 + b"\r\n"
        assert ask(b"SET;0.5;10;2") == b"_NEW SET: 0.50" + b"\t10.00" * 8 + b"\r\n"
        assert ask(b"UNITS;1") == b"_NEW UNITS: kPa\tkPa\r\n"
        assert ask(b"PUMP") == b"_UNREC: Unrecognized Command: PUMP\r\n"
        wait_for(lambda: rig.position().min() > 68.8e3, 10)
        assert ask(b"TIME;20") == b"_NEW TIME: 20\r\n" and ask(b"ON") == b"_ON: Outputs On\r\n"
        setpoints, measured, supply = (port.readline().split(b"\t") for _ in range(3))
        assert (setpoints[1:3], measured[1], supply[1]) == ([b"0", b"68.948"], b"1", b"2")
        # Neither ending the stream nor switching a channel off vents it.
        port.write(b"OFF\nCHAN;0;1;1;1;1;1;1;1\nVALVE;-1\nMODE;0\n")
        wait_for(lambda: rig.position()[1:].max() < 100, 10)
        assert rig.position()[0] > 68e3
        with closing(Device(rig.robot, str(rig.link))) as device:
            device.connect(securing=True)
            wait_for(lambda: rig.position().max() < 100, 10)


def test_every_fault_vents():
    with Rig("ctrlp") as rig:
        for cause in AIR_FAULTS:
            # These take 0.3 s of silence, or a second without a sign of life, to be sure of.
            slow = {"the pressure readings stop": 0.3, "the controller resets": 0.3}
            allowed = SOON + (slow | {"the guard freezes": 1.1}).get(cause, 0)
            assert strike_with_air_fault(rig, cause) < allowed, cause

        with rig.inflated() as guard:
            guard.request("pause")
            rig.bench("unplug")
            wait_for(lambda: "disconnected" in (rig.status()["reason"] or ""))
            assert rig.position().min() > 0.9 * rig.held[0] and rig.status()["powered"]
            with pytest.raises(Fault, match="disconnected"):
                operations.release(rig.name)
            since = time.monotonic()
            rig.bench("plug")
            assert rig.seconds_to_vent(since) < 0.5 + SOON
        wait_for(lambda: rig.status()["connected"] and not rig.status()["leased_to"])

        with rig.inflated() as guard:
            rig.bench("block", joints=[3])
            with pytest.raises(Fault, match="chamber_4 is blocked"):
                operations.release(rig.name)
            rig.bench("block", joints=[])
        with rig.inflated():
            since = time.monotonic()
            rig.signal_guard(signal.SIGTERM)
            assert rig.seconds_to_vent(since) < SOON
        wait_for(lambda: not rig.link.with_name(f"{rig.name}.lock").exists())

        # With no guard left the pressure stays, until the board's own limit is passed.
        rig.inflated()
        rig.kill_guard(twin=True)
        time.sleep(0.5)
        assert rig.position().min() > 0.9 * rig.held[0]
        rig.bench("fault", servo=0, bits=STUCK_OPEN)
        wait_for(lambda: rig.position().max() < 1e3, 10)


def test_a_failing_policy_a_lost_marker_and_a_killed_mixed_run_vent(monkeypatch):
    with Rig("ctrlp", camera=True) as rig:
        for cause, mishap in MISHAPS.items():
            assert strike_with_mishap(rig, mishap) < SOON, cause

        def cover():
            monkeypatch.setattr(body, "FIRST_SIGHT", 0.05)
            rig.bench("cover", covered=True)
            return 1

        strike_with_mishap(rig, cover)
        assert "does not see the marker" in rig.status()["reason"]
        rig.bench("cover", covered=False)

        rig.arm()
        keys = [f"robots=[{rig.name}]", "envs=2", "workers=1", "algorithm.batch=256"]
        with Background("train", "soft-mixed", *keys, "wandb.mode=disabled", "--out", "run") as run:
            wait_for(lambda: (rows("run") or [{}])[-1].get("robot_steps"), 150)
            assert rig.status()["armed"] and rig.position().max() > 1e4
            since = time.monotonic()
            run.process.kill()
            assert rig.seconds_to_vent(since) < 2 * SOON


def test_no_pressure_outside_the_limits_reaches_the_wire():
    limits = {"pressure": 80e3, "pressure_rate": 400e3, "hold_seconds": 0.5}
    quirks = {"channels": 10, "saved_units": 2, "supply_line": False}
    joints = {f"chamber_{i + 1}": channel for i, channel in enumerate([9, 0, 3, 4, 6, 7])}
    with Rig("ctrlp", quirks, limits=limits, joints=joints) as rig:
        report = check(rig.path, rate=10)
        assert report["problems"] == []
        assert "10 channels" in report["identity"] and rig.events() == []
        guard = rig.lease(
            rate=40, limits={"pressure_rate": 200e3, "joints": {"chamber_1": [0, 3e4]}}
        )
        guard.request("pause")
        rig.bench("spoil", rate=0.01)
        values = st.floats(-1e5, 2e5) | st.floats(allow_nan=False, allow_infinity=False)

        @settings(max_examples=8)
        @given(st.lists(values, min_size=6, max_size=6))
        def attack(command):
            drive(guard, 8, command)
            guard.request("pause")

        attack()
        last = drive(guard, 25, [1e9] * 6)[-1]
        assert last["pressure"] == pytest.approx([3e4] + [8e4] * 5, rel=0.02)
        guard.request("pause")
        # Left idle, it lets the air out slowly and stays armed.
        wait_for(lambda: rig.position().max() < 1e3, 10)
        poses = np.array([goal["pose"] for goal in rig.events()])
        assert poses.min() >= 0 and (poses.max(axis=0) <= [3e4] + [8e4] * 5).all()
        assert np.abs(np.diff(poses, axis=0)).max() <= 200e3 / 40 + 7
        assert rig.events(kinds=["clamped"]) == [] and rig.status()["armed"]


def test_a_camera_is_placed_by_the_soft_body_and_follows_the_tip():
    with Rig("ctrlp", camera=True, limits={"pressure_rate": 1.5e6, "pressure_error": 2e5}) as rig:
        true = rig.file.calibration.camera
        rig.path.write_text(rig.path.read_text().replace(str(true.position[2]), "-9.0"))
        rig.arm()
        calibrate(rig.path, poses=12)
        fitted = read_robot_file(rig.path).calibration.camera
        assert fitted.position == pytest.approx(true.position, abs=0.02)
        rig.arm()
        record(rig.name, "steps.jsonl", seconds=1.5)
        tips = load_recording("steps.jsonl").episodes[-1].readings["tip"][:, 0]
        assert np.ptp(tips, axis=0).max() > 0.01
        assert tips[-1] == pytest.approx(rig.bench("state")["tip"], abs=0.01)


def test_a_tendon_arm_is_calibrated_limited_and_held():
    truth = {"calibration": {"joints": {"tendon_2": {"zero": 0.3, "sign": -1}}}}
    keys = {"calibration": {}, "spool_radius": 0.01, "limits": {"pull": 0.008, "speed": 1.5}}
    with Rig("tendon", truth=truth, **keys) as rig:
        count = len(rig.robot.joints)
        with pytest.raises(Fault, match="not calibrated"):
            rig.arm()
        poses = iter([np.zeros(count), *0.004 * np.eye(count), np.zeros(count)])
        calibrate(rig.path, lambda text: rig.bench("place", pose=list(next(poses))))
        fitted = Robot(read_robot_file(rig.path))
        assert fitted.zero[1] == pytest.approx(0.3, abs=0.002)
        assert fitted.gain[:2] == pytest.approx([0.01, -0.01])

        guard, straight = rig.lease(), rig.bench("state")["tip"]
        steps = drive(guard, 16, np.eye(count)[1])
        guard.request("pause")
        assert steps[0]["command"][1] == pytest.approx(1.5 * 0.01 / 20, abs=2e-5)
        assert 0.0075 < steps[-1]["pull"][1] <= 0.008 and abs(steps[-1]["load"][1]) > 0
        assert np.linalg.norm(np.subtract(rig.bench("state")["tip"], straight)) > 0.01
        rig.bench("block", joints=[1])
        since = time.monotonic()
        with pytest.raises(Fault, match="tendon_2 is blocked"):
            drive(guard, 40, np.zeros(count))
        rig.seconds_to_safety(since)

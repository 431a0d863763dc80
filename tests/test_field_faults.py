"""Faults that users of other robot tools have met. Those of a whole run are in test_mixed.py."""

import os
import signal
import time
from contextlib import closing

import numpy as np
import pytest
from rig import MODELS, Rig, Wiggle
from rollyard.envs.recipe import EnvRecipe
from rollyard.envs.recording import load_recording
from rollyard.hardware_actors import actor, operations
from rollyard.hardware_actors.check import check
from rollyard.hardware_actors.device import Device
from rollyard.hardware_actors.drivers.bus import WRITE, Packet
from rollyard.hardware_actors.drivers.link import Link
from rollyard.hardware_actors.faults import BadReply, Disconnected, Fault
from rollyard.hardware_actors.processes import this_process
from rollyard.hardware_actors.record import record
from rollyard.hardware_actors.settings import RunLimits
from support import Background, wait_for
from test_guard import QUICK, drive


@pytest.mark.parametrize(("model", "answers"), [("so101", False), ("dynamixel", True)])
def test_one_bad_packet_does_not_end_the_run(model, answers):
    with Rig(model, {"answers_behind_silent_id": answers}, limits=QUICK) as rig:
        guard = rig.lease()
        for fault in ("corrupt", "missing", "late", "half", "forged"):
            before = drive(guard, 1, rig.rest())[0]["bad_replies"]
            rig.bench("spoil", script=[None, fault])
            steps = drive(guard, 4, rig.rest())
            assert steps[-1]["bad_replies"] > before, fault
            assert np.abs(np.array([step["position"] for step in steps]) - rig.rest()).max() < 0.05
        rig.bench("silence", servos=[4])
        with pytest.raises(Fault, match=r"servo 4 \(wrist_flex\)"):
            drive(guard, 3, rig.rest())
        assert all(rig.powered()) and not rig.status()["armed"]


@pytest.mark.parametrize("model", MODELS[1:])
def test_a_late_reply_is_not_matched_to_the_next_request(model):
    with Rig(model) as rig, closing(Device(rig.robot, str(rig.link))) as device:
        device.connect()
        bus = device.driver
        expected = bus.table(0, 2), bus.table(6, 2)
        assert expected[0] != expected[1]
        for script in (["late"], ["late", *[None] * 5, "late", "late"]):
            rig.bench("spoil", script=script)
            bus.link.patience = 0.005
            with pytest.raises(BadReply):
                bus.read(0, 2)
            bus.link.patience = 0.04
            assert bus.table(6, 2) == expected[1]
        # An acknowledgement that arrives 60 ms after its write.
        rig.bench("spoil", script=["late"])
        write = bus.protocol.span(bus.torque_register, 0)[: bus.protocol.width] + b"\0"
        bus.link.send(bus.protocol.request(Packet(1, WRITE, write)))
        assert bus.table(0, 2) == expected[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_during_half_a_reply_leaves_the_port_usable(number):
    with Rig(limits=QUICK) as rig:
        rig.arm()
        with Background("robot", "record", rig.name, "--out", "steps.jsonl") as command:
            rig.wait_until_driven()
            rig.bench("spoil", script=["half"])
            since = time.monotonic()
            os.killpg(command.process.pid, number)
            rig.seconds_to_safety(since)
            assert command.process.wait(20) == 130
        assert "interrupted" in rig.status()["reason"] and load_recording("steps.jsonl").steps > 2
        operations.release(rig.name, force=True)
        assert check(rig.path)["problems"] == []


def test_a_limp_arm_outside_its_limits_does_not_lunge():
    def place(ticks):
        rig.bench("place", pose=[(ticks - 2047) * 2 * np.pi / 4095, *rig.robot.park[1:]])

    with Rig() as rig:
        rig.bench("poke", servo=1, address=9, data=[0xE8, 0x03, 0xB8, 0x0B])
        place(700)
        with pytest.raises(Fault, match=r"shoulder_pan is at .* move it inside them by hand"):
            rig.arm()
        assert rig.events() == [] and not any(rig.powered())
        place(970)
        rig.arm()
        assert rig.events(kinds=["clamped"]) == [] and max(rig.events()[0]["speed"]) <= 0.5


def order(rig, path):
    recipe = EnvRecipe("rollyard/ArmReach-v0", {"arm": "so101"})
    return actor.Order(
        rig.name, rig.name, recipe, RunLimits(), (0,), path, this_process(), "a test", "id"
    )


@pytest.mark.parametrize("model", MODELS[1:])
def test_a_limp_joint_ends_the_episode_and_stays_out_of_the_data(model, tmp_path):
    with Rig(model, limits=QUICK) as rig:
        rig.arm()
        worker = actor.RobotActor()
        worker.start(order(rig, tmp_path / "steps.jsonl"))
        rig.callback(worker.finish)
        worker.exchange(Wiggle(), 1)
        rig.wait_until_driven()
        rig.bench("fault", servo=2, bits=0x01)
        since = time.monotonic()
        (note,) = wait_for(lambda: worker.report().notes)
        assert "servo 2 (shoulder_lift): voltage" in note
        # A goal that was already due can switch a Feetech on again. None after the next reading.
        known_at = rig.events(since, ["reading"])[0]["time"]
        assert rig.events(known_at, ["power"]) == []
        with pytest.raises(Fault, match="voltage"):
            rig.arm()
        (episode,) = load_recording(tmp_path / "steps.jsonl").episodes
        assert episode.readings["sent"].max() < since and episode.truncated[-1].all()
        if model == "dynamixel":
            assert rig.events(kinds=["reboot"]) == []
            rig.bench("place", pose=rig.robot.park.tolist())
            rig.arm(reboot=True)
            rig.wait_until_driven()
            since = time.monotonic()
            rig.kill_guard(twin=True)
            wait_for(lambda: len(rig.events(since, ["watchdog"])) == 6, 10)


def test_a_huge_command_is_limited_and_recorded_as_it_was_sent():
    with Rig(limits=QUICK) as rig:
        guard, since = rig.lease(), time.monotonic()
        sent = drive(guard, 1, [np.radians(5000), *rig.rest()[1:]])[0]["command"]
        assert sent[0] == pytest.approx(1.5 / 20)
        assert rig.events(since)[0]["pose"] == pytest.approx(sent, abs=0.001)


@pytest.mark.parametrize("model", MODELS[1:])
def test_a_reset_is_slow_and_gives_up_when_blocked(model):
    with Rig(model) as rig:
        # The servos' old goal is zero, a quarter turn from where the arm lies.
        guard = rig.lease(home=False)
        guard.request("home", 60, pose=[0, -1.3, 1.2, 0.6, 0, 0])
        seen = rig.events(kinds=["reading"])
        times, poses = (np.array([event[key] for event in seen]) for key in ("time", "pose"))
        later = times.searchsorted(times + 0.3)
        start = np.flatnonzero(later < len(times))
        speeds = np.abs(poses[later[start]] - poses[start]).max(1) / (
            times[later[start]] - times[start]
        )
        assert 0.3 < speeds.max() < 0.6
        rig.bench("block", joints=[2])
        with pytest.raises(Fault, match="elbow_flex is blocked"):
            guard.request("home", 60, pose=[0.0] * 6)
        wait_for(lambda: abs(rig.status()["readings"]["load"]["elbow_flex"]) < 0.1, 5)


def test_a_slow_adapter_is_reported_and_never_causes_a_burst(caplog):
    with Rig(limits=QUICK) as rig:
        rig.bench("spoil", latency=0.016)
        assert "latency_timer" in check(rig.path, rate=100)["problems"][0]
        rig.arm()
        result = record(rig.name, "steps.jsonl", seconds=0.5, rate=100)
        readings = load_recording("steps.jsonl").episodes[0].readings
        assert "latency_timer" in caplog.text and result["overruns"] > 25
        assert np.median(readings["duration"]) > 0.015
        assert np.diff(readings["sent"].ravel()).min() > 0.0089


def test_a_stalled_learner_leaves_the_robot_still(tmp_path, monkeypatch):
    monkeypatch.setattr(actor, "STALL_SECONDS", 3.0)
    with Rig(limits=QUICK) as rig:
        rig.arm()
        worker = actor.RobotActor()
        worker.start(order(rig, tmp_path / "steps.jsonl"))
        rig.callback(worker.finish)
        worker.exchange(Wiggle(), 1)
        time.sleep(3.5)
        since = time.monotonic()
        time.sleep(0.5)
        assert rig.events(since) == [] and rig.status()["armed"]
        assert worker.report().steps
        rig.wait_until_driven()


@pytest.mark.parametrize("model", MODELS[:2])
def test_a_board_that_returns_reset_is_identified_and_not_sent_the_last_command(model):
    with Rig(model, limits=QUICK) as rig:
        guard = rig.lease()
        rig.bench("unplug")
        with pytest.raises(Fault, match="disconnected"):
            drive(guard, 3, rig.rest())
        rig.bench("power_cycle")
        rig.bench("place", pose=rig.robot.park.tolist())
        since = time.monotonic()
        rig.bench("plug", boot_seconds=2)
        wait_for(lambda: rig.status()["connected"])
        assert time.monotonic() - since > 2 and not rig.status()["powered"]
        assert rig.events(since) == []
        rig.arm()
        assert rig.events(since)[0]["pose"] == pytest.approx(rig.robot.park, abs=0.06)
        guard.request("home", 60, pose=rig.rest())


def test_a_delay_after_a_write_is_no_disconnection_but_a_full_port_is(monkeypatch):
    far, near = os.openpty()
    with open(far, "rb", 0) as device, open(near), closing(Link(os.ttyname(near), 9600)) as link:  # noqa: PTH123
        write = os.write
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", lambda *arguments: (write(*arguments), time.sleep(0.1))[0])
            link.send(b"go")
        assert device.read(9) == b"go"
        with pytest.raises(Disconnected, match="takes no data"):
            link.send(bytes(2**20))

"""The guard, seen from the emulator's side. benchmarks/robots.py measures the exact times."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import MISHAPS, MODELS, Rig, Wiggle
from rollyard.envs.recipe import EnvRecipe
from rollyard.hardware_actors import operations
from rollyard.hardware_actors.client import Client
from rollyard.hardware_actors.deploy import leased, play
from rollyard.hardware_actors.faults import Fault
from rollyard.hardware_actors.fit import task_for
from rollyard.tracking.errors import TrainingError, UserError
from support import wait_for

SOON = 0.55
"""Leaves a loaded machine room, and is still shorter than the hung policy's sleep."""
QUICK = {"homing_speed": 1.2}
REACH = EnvRecipe("rollyard/ArmReach-v0", {"arm": "so101"})


def drive(guard, steps, pose):
    return [guard.request("step", command=list(pose)) for _ in range(steps)]


@pytest.mark.parametrize("model", MODELS)
def test_a_stop_holds_until_a_person_arms_and_release_parks(model):
    with Rig(model, limits=QUICK) as rig:
        guard, zero = rig.lease(), [0.0] * len(rig.robot.joints)
        with pytest.raises(UserError, match="leased to a test"):
            rig.lease()
        guard.notify("home", pose=zero)
        since = time.monotonic()
        stop = [sys.executable, "-m", "rollyard.cli", "robot", "stop", "misspelt"]
        assert rig.name in subprocess.check_output(stop, text=True)
        rig.seconds_to_safety(since)
        assert "a person stopped it" in rig.status()["reason"]
        with pytest.raises(Fault, match="disarmed"):
            drive(guard, 1, zero)
        rig.arm(parked=False)
        guard.request("home", 60, pose=rig.rest())
        family = psutil.Process(rig.status()["pid"])
        family = [family, family.parent()]
        operations.release(rig.name)
        time.sleep(0.4)
        assert not any(rig.powered()) and rig.position() == pytest.approx(rig.robot.park, abs=0.08)
        off = rig.events(since, ["power"])[0]["time"]
        assert rig.events(off) == [] and rig.status() is None
        wait_for(lambda: all(not p.is_running() or p.status() == "zombie" for p in family), 10)


def test_whatever_goes_wrong_with_a_policy_stops_the_robot():
    with Rig(limits=QUICK) as rig:
        for cause, mishap in MISHAPS.items():
            rig.arm()
            expected = pytest.raises((TrainingError, ZeroDivisionError))
            with expected, leased(rig.robot, task_for(rig.robot, REACH)) as rollout:
                play(rollout, policy := Wiggle(mishap), 1)
            assert rig.seconds_to_safety(policy.struck_at) < SOON, cause
            # Only the hold follows, and it is at the homing speed.
            assert [max(e["speed"]) < 1.25 for e in rig.events(policy.struck_at)] == [True], cause


@pytest.mark.parametrize("model", MODELS)
def test_no_command_outside_the_limits_reaches_the_wire(model):
    box = {"y": [-0.04, 0.04], "z": [0.0, 0.3]}
    first = "base" if model == "al5b" else "shoulder_pan"
    limits = QUICK | {"speed": 1.2, "joints": {first: [-0.15, 0.6]}, "workspace": box}
    with Rig(model, limits=limits, baud=115200 if model == "al5b" else 1_000_000) as rig:
        guard, count = rig.lease(rate=50), len(rig.robot.joints)
        angles = st.floats(-3, 3) | st.floats(allow_nan=False, allow_infinity=False)

        @settings(max_examples=12)
        @given(
            st.lists(angles, min_size=count, max_size=count),
            st.sampled_from([np.nan, np.inf, None]),
        )
        def attack(command, poison):
            rig.arm()
            sent = drive(guard, 10, command)[-1]["command"]
            assert rig.status()["target"] == sent
            if poison:
                with pytest.raises(Fault, match="finite"):
                    drive(guard, 1, [poison, *command[1:]])
            guard.request("pause")

        attack()
        guard.request("stop", reason="done")
        goals = rig.events(kinds=["goal"])[2:]
        poses, speeds = (np.array([goal[key] for goal in goals]) for key in ("pose", "speed"))
        points = rig.robot.skeleton.points(poses)[:, 1:]
        assert rig.events(kinds=["clamped"]) == [] and np.ptp(poses[:, 0]) > 0.1
        assert (poses >= rig.robot.skeleton.low).all() and (poses <= rig.robot.skeleton.high).all()
        assert poses[:, 0].min() >= -0.15 and np.abs(points[..., 1]).max() <= 0.04
        assert points[..., 2].min() >= 0.01 and points[..., 2].max() <= 0.3
        if rig.robot.feedback:
            assert speeds.max() <= 1.2
        else:
            assert np.abs(np.diff(poses, axis=0)).max() <= 1.2 * 0.02 + 0.002


@pytest.mark.parametrize("model", MODELS)
def test_a_killed_guard_and_a_pulled_cable_leave_the_arm_holding(model):
    with Rig(model, limits=QUICK) as rig:
        guard = rig.lease()
        guard.notify("home", pose=[0.0] * len(rig.robot.joints))
        since = time.monotonic()
        rig.kill_guard()
        rig.seconds_to_safety(since)
        assert rig.status()["reason"] == "its guard was killed"

        rig.lease().request("pause")
        rig.bench("unplug")
        wait_for(lambda: "disconnected" in (rig.status()["reason"] or ""))
        since, pose = time.monotonic(), rig.position()
        time.sleep(0.7)
        assert len(rig.events(since, ["watchdog"])) == (6 if model == "dynamixel" else 0)
        rig.bench("plug")
        wait_for(lambda: rig.status()["connected"])
        assert rig.events(since) == [] and not rig.status()["armed"]
        assert rig.arm(parked=False)["armed"]

        rig.kill_guard(twin=True)
        time.sleep(0.7)
        assert all(rig.powered()) and rig.position() == pytest.approx(pose, abs=0.06)


def test_an_al5b_gets_power_only_on_a_persons_word_and_parks_in_time():
    with Rig("al5b", limits=QUICK | {"hold_seconds": 0.5}) as rig:
        with pytest.raises(UserError, match="--parked"):
            rig.arm(parked=False)
        assert rig.events() == [] and rig.status() is None
        guard = rig.lease()
        guard.request("pause")
        wait_for(lambda: rig.status()["target"] == rig.robot.park.tolist())
        assert rig.status()["armed"] and all(rig.powered())

        time.sleep(0.2)
        rig.bench("power_cycle")
        wait_for(lambda: "lost its pulses" in (rig.status()["reason"] or ""))
        with pytest.raises(UserError, match="--parked"):
            rig.arm(parked=False)
        assert not any(rig.powered())

        rig.arm()
        guard.request("home", 60, pose=rig.rest())
        guard.request("stop", reason="a test")
        wait_for(lambda: not any(rig.powered()))
        assert rig.position() == pytest.approx(rig.robot.park, abs=0.08)


@pytest.mark.parametrize("model", MODELS[1:])
def test_a_hot_arm_parks_before_it_lets_go(model):
    with Rig(model, limits=QUICK) as rig:
        rig.lease().request("pause")
        rig.bench("heat", degrees=63)
        wait_for(lambda: not any(rig.powered()))
        assert rig.events()[-1]["pose"] == pytest.approx(rig.robot.park, abs=0.01)
        with pytest.raises(Fault, match="let it cool"):
            rig.arm()


def test_a_trainer_that_freezes_or_falls_silent_stops_the_robot():
    with Rig(limits=QUICK) as rig, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as trainer:
        name = {
            "host": os.uname()[1],
            "pid": trainer.pid,
            "born": psutil.Process(trainer.pid).create_time(),
        }
        guard = rig.lease(trainer=name)
        trainer.send_signal(signal.SIGSTOP)
        with pytest.raises(Fault, match="trainer died or was suspended"):
            drive(guard, 10, rig.rest())
        trainer.kill()
        trainer.wait()
        wait_for(lambda: not rig.status()["leased_to"], 10)
        rig.arm()
        guard.close()

        guard = rig.lease(home=False, trainer=name | {"host": "another machine"})
        for _ in range(40):
            guard.notify("beat")
            drive(guard, 1, rig.rest())
        with pytest.raises(Fault, match="heartbeat"):
            drive(guard, 40, rig.rest())


def test_nonsense_and_an_edited_file_are_refused():
    with Rig(limits=QUICK) as rig:
        guard = rig.lease()
        guard.request("pause")
        with Client.to_guard(rig.name) as stranger, pytest.raises(Fault, match="not leased"):
            stranger.request("step", command=rig.rest())
        for command in ([0.1], "up", {"a": 1}):
            rig.arm()
            with suppress(Fault):
                guard.request("step", command=command)
            assert not rig.status()["armed"]
        rig.path.write_text(rig.path.read_text().replace("homing_speed: 1.2", "homing_speed: 1.1"))
        with pytest.raises(UserError, match="another version of its robot file"):
            rig.arm()

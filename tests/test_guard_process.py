"""The guard's own failures, and the ways in which a robot could move that nobody asked for."""

import os
import signal
import time
from contextlib import closing

import numpy as np
import pytest
from rig import Rig, Wiggle
from rollyard.hardware_actors import operations
from rollyard.hardware_actors.deploy import leased, play
from rollyard.hardware_actors.device import Device
from rollyard.hardware_actors.drivers.base import Sample
from rollyard.hardware_actors.faults import BadReply
from rollyard.hardware_actors.fit import task_for
from rollyard.hardware_actors.guard import Guard
from rollyard.hardware_actors.guard_process import start_guard
from rollyard.hardware_actors.processes import this_process
from support import Background, wait_for
from test_guard import QUICK, REACH


def test_a_frozen_guard_is_replaced_and_a_borrowed_one_stays_once_armed():
    with Rig(limits=QUICK) as rig:
        start_guard(rig.file, this_process() | {"born": 0})
        wait_for(lambda: not rig.link.with_name(f"{rig.name}.lock").exists(), 10)
        with operations.guarded(rig.file, moving=False):
            rig.arm()
        assert rig.status()["armed"]
        since = time.monotonic()
        rig.signal_guard(signal.SIGSTOP)
        assert rig.seconds_to_safety(since) < 3 and rig.status()["reason"] == "its guard hung"


def test_ctrl_c_halts_the_parking():
    with Rig(limits={"homing_speed": 2, "speed": 2}) as rig:
        rig.lease(home=False).request("home", 60, pose=[0.0] * 6)
        rig.kill_guard(twin=True)
        rig.path.write_text(rig.path.read_text().replace("homing_speed: 2", "homing_speed: 0.1"))
        wait_for(lambda: rig.status() is None)
        since = time.monotonic()
        with Background("robot", "release", rig.path) as releasing:
            wait_for(lambda: len(rig.events(since)) > 5)
            os.killpg(releasing.process.pid, signal.SIGINT)
            releasing.process.wait(20)
            rig.seconds_to_safety(since)


def test_a_hot_arm_whose_power_was_cut_is_not_switched_on_to_park(monkeypatch):
    monkeypatch.setattr("rollyard.hardware_actors.guard.PARK_GRACE", 0)
    with Rig() as rig, closing(Device(rig.robot, str(rig.link))) as device:
        device.connect()
        device.power_on()
        guard = Guard(device)
        rig.bench("power_cycle")
        rig.bench("heat", degrees=65)
        since = time.monotonic()
        while time.monotonic() < since + 1:
            time.sleep(max(guard.advance() - time.monotonic(), 0))
        assert device.overheated(60) and rig.events(since) == [] and not any(rig.powered())


def test_one_wrong_reading_does_not_become_the_first_goal():
    with Rig() as rig, closing(Device(rig.robot, str(rig.link))) as device:
        device.connect()
        sense, spoilt = device.driver.sense, [1.2]

        def forged():
            values = sense().values
            return Sample(values | {"position": values["position"] + sum(spoilt[:1])})

        device.driver.sense = lambda: (forged(), spoilt.clear())[0]
        device.identify()
        assert device.measured == pytest.approx(rig.position(), abs=0.01)
        device.sample, spoilt[:] = Sample(), [np.nan]
        with pytest.raises(BadReply, match="impossible position"):
            device.sense()


def test_rebooting_one_servo_keeps_the_others_watchdogs_fed():
    with Rig("dynamixel", {"watchdog_drops_torque": True}) as rig:
        rig.arm()
        for servo in (5, 6):
            rig.bench("fault", servo=servo, bits=0x20)
        wait_for(lambda: len(rig.status()["obstacles"]) == 2)
        assert rig.arm(reboot=True)["armed"] and rig.events(kinds=["watchdog"]) == []


def test_a_policy_may_be_slow_at_its_first_call():
    class Compiling(Wiggle):
        def act(self, obs, state, rng):
            time.sleep(0 if self.steps else 0.5)
            return super().act(obs, state, rng)

    with Rig(limits={"homing_speed": 2}) as rig:
        rig.arm()
        setting = task_for(rig.robot, REACH)
        setting.task.horizon = 5
        with leased(rig.robot, setting) as rollout:
            assert play(rollout, Compiling(), 1)["steps"] == 5

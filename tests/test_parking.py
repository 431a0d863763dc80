"""When and how an arm parks by itself, and what `release` says when it cannot."""

import time
from contextlib import closing, contextmanager

import numpy as np
import pytest
from rig import Rig
from rollyard.hardware_actors import operations
from rollyard.hardware_actors.check import check
from rollyard.hardware_actors.device import Device
from rollyard.hardware_actors.faults import Fault
from rollyard.hardware_actors.guard import Guard
from rollyard.hardware_actors.guard_process import _take_over
from rollyard.tracking.errors import UserError
from support import wait_for
from test_guard import QUICK

GRACE = 1.0


@contextmanager
def guard_here(rig, monkeypatch):
    """A disarmed guard in this process, with a short grace, whose arm holds a pose."""
    monkeypatch.setattr("rollyard.hardware_actors.guard.PARK_GRACE", GRACE)
    with closing(Device(rig.robot, str(rig.link))) as device:
        device.connect()
        device.power_on()
        yield Guard(device)


def run_until(guard, condition, seconds=20):
    """Gives the time at which the condition held."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(max(guard.advance() - time.monotonic(), 0))
    return time.monotonic()


def run_for(guard, seconds):
    end = time.monotonic() + seconds
    run_until(guard, lambda: time.monotonic() > end)


def test_a_person_stopping_a_disarmed_arm_puts_off_its_parking(monkeypatch):
    with Rig(limits=QUICK) as rig, guard_here(rig, monkeypatch) as guard:
        run_for(guard, 1.2 * GRACE)
        rig.bench("heat", degrees=65)
        stopped = time.monotonic()
        guard.halt("a person stopped it")
        assert run_until(guard, lambda: guard.active) - stopped > GRACE


def test_a_recurring_fault_does_not_put_off_parking(monkeypatch):
    with Rig(limits=QUICK) as rig, guard_here(rig, monkeypatch) as guard:
        rig.bench("heat", degrees=65)
        run_until(guard, lambda: guard.active or guard.stop("a fault"), 5 * GRACE)


def test_a_hot_arm_waits_after_its_cable_returns(monkeypatch):
    with Rig(limits=QUICK) as rig, guard_here(rig, monkeypatch) as guard:
        rig.bench("unplug")
        run_for(guard, 1.2 * GRACE)
        rig.bench("heat", degrees=65)
        rig.bench("plug")
        returned = run_until(guard, lambda: guard.device.connected)
        assert run_until(guard, lambda: guard.active) - returned > 0.9 * GRACE


def test_a_guard_outlives_a_robot_that_no_longer_fits_its_file(monkeypatch):
    def misfit():
        raise UserError("no room to move")

    with Rig(limits=QUICK) as rig, guard_here(rig, monkeypatch) as guard:
        monkeypatch.setattr(guard.device, "identify", misfit)
        guard.disarmed = None
        rig.bench("heat", degrees=65)
        run_for(guard, 0.5)
        assert not guard.active and all(rig.powered())
        guard.device.close()
        _take_over(guard.device)
        assert not guard.device.connected


def test_an_idle_arm_parks_at_the_speed_of_its_run():
    with Rig("al5b", limits=QUICK | {"hold_seconds": 0.3}) as rig:
        rig.lease(limits={"speed": 0.3}).request("pause")
        since = time.monotonic()
        wait_for(lambda: rig.status()["target"] == rig.robot.park.tolist())
        poses = np.array([goal["pose"] for goal in rig.events(since)])
        assert np.abs(np.diff(poses, axis=0)).max() <= 0.3 / 20 + 0.002 and rig.status()["armed"]


@pytest.mark.parametrize("idle_pulse", [0, 1500])
def test_an_al5b_that_may_have_power_is_released_only_by_force(idle_pulse):
    with Rig("al5b", {"idle_pulse": idle_pulse}, limits=QUICK) as rig:
        with pytest.raises(UserError, match="--parked"):
            rig.arm(parked=False)
        assert rig.status() is None
        rig.arm()
        rig.kill_guard(twin=True)
        wait_for(lambda: rig.status() is None)
        assert check(rig.path)["powered"] is None
        with pytest.raises(Fault, match=r"may have power.*--force"):
            operations.release(rig.path)
        assert all(rig.powered())
        operations.release(rig.path, force=True)
        wait_for(lambda: not any(rig.powered()), 5)

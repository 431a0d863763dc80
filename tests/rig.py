"""An emulated robot with its guard, for the tests and for benchmarks/robots.py."""

import itertools
import os
import signal
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from rollyard.envs.recipe import EnvRecipe
from rollyard.envs.recording import load_recording
from rollyard.hardware_actors import operations
from rollyard.hardware_actors.client import Client, stop
from rollyard.hardware_actors.deploy import leased, play
from rollyard.hardware_actors.emulators.ctrlp import BURST, STUCK_OPEN
from rollyard.hardware_actors.emulators.launch import control, emulated_robot, emulator
from rollyard.hardware_actors.faults import Fault
from rollyard.hardware_actors.fit import task_for
from rollyard.hardware_actors.robot import Robot
from rollyard.hardware_actors.settings import RobotFile, read_robot_file
from rollyard.tracking.errors import TrainingError
from rollyard.tracking.files import to_yaml
from support import wait_for

MODELS = ("al5b", "so101", "dynamixel")
_numbers = itertools.count()


@contextmanager
def private_guards():
    """Keeps `robot stop` away from the user's robots. A socket's path has to be short."""
    with (
        tempfile.TemporaryDirectory(prefix="rig") as folder,
        patch.dict(os.environ, ROLLYARD_RUNTIME_DIR=folder),
    ):
        yield Path(folder)


class Rig(ExitStack):
    """`keys` go into the robot file. `truth` changes the emulated robot, but not its file."""

    def __init__(self, model="so101", quirks=None, truth=None, camera=False, **keys):
        super().__init__()
        self.name = f"arm-{next(_numbers)}"
        self.link = Path(os.environ["ROLLYARD_RUNTIME_DIR"], f"tty{self.name}")
        data = emulated_robot(model, self.name, str(self.link)).model_dump(mode="json")
        data["sensors"] |= {} if camera else {"camera": None}
        data |= keys | {"limits": data["limits"] | keys.get("limits", {})}
        self.path = self.link.with_suffix(".yaml")
        self.path.write_text(to_yaml(data))
        self.file = read_robot_file(self.path)
        self.robot = Robot(self.file)
        self.enter_context(emulator(RobotFile(**data | (truth or {})), self.link, **quirks or {}))
        self._bench = self.enter_context(control(self.link))
        self.callback(self.kill_guard, twin=True)

    def bench(self, op, **arguments):
        return self._bench.request(op, 60, **arguments)

    def events(self, since=0.0, kinds=("goal", "hold")):
        return [e for e in self.bench("log", since=since)["events"] if e["kind"] in kinds]

    def position(self):
        return np.array(self.bench("state")["position"])

    def powered(self):
        return self.bench("state")["powered"]

    def status(self):
        return operations.guard_status(self.name)

    def arm(self, **options):
        return operations.arm(self.path, **{"parked": True} | options)

    def lease(self, rate=20, home=True, **terms):
        """Arm, take the lease as a run would, and begin an episode."""
        self.arm()
        guard = self.enter_context(Client.to_guard(self.name))
        guard.request("lease", **{"holder": "a test", "rate": rate, "limits": {}} | terms)
        if home:
            guard.request("home", 60, pose=self.rest())
            guard.request("step", command=None)
        return guard

    def rest(self):
        """A pose close to the park pose that the arm would fall from."""
        return (0.8 * self.robot.park).tolist()

    def inflated(self, **terms):
        """A lease within an episode, with every chamber at 60% of its limit."""
        guard = self.lease(home=False, **terms)
        self.held = [0.6 * self.file.limits.pressure] * len(self.robot.joints)
        while self.position().min() < 0.9 * self.held[0]:
            guard.request("step", command=self.held)
        return guard

    def seconds_to_vent(self, since):
        """When the controller was told to vent. It must then empty, and stay so, disarmed."""
        wait_for(lambda: self.position().max() < 0.02 * self.file.limits.pressure, 20)
        wait_for(lambda: (status := self.status()) is None or not status["armed"], 20)
        # Commands that were read together share a time, so only their order tells.
        last = self.events(since, ["goal", "hold", "power"])[-1]
        assert not any(self.powered()) and last["kind"] == "power"
        return last["time"] - since

    def signal_guard(self, number):
        os.kill(self.status()["pid"], number)

    def kill_guard(self, twin=False):
        if status := self.status():
            guard = psutil.Process(status["pid"])
            for process in ([guard.parent()] if twin else []) + [guard]:
                with suppress(psutil.Error):
                    process.kill()

    def wait_until_driven(self):
        """Until a policy is moving the arm: only its commands may be faster than homing."""
        since, slow = time.monotonic(), 1.1 * self.robot.envelope.homing_speed

        def driven():
            time.sleep(0.05)
            return sum(max(e["speed"]) > slow for e in self.events(since, ["goal"])) > 3

        wait_for(driven)

    def wait_for_steps(self, path, count):
        wait_for(
            lambda: (
                Path(path).exists()
                and Path(path).stat().st_size
                and load_recording(path).steps >= count
            )
        )

    def cover(self, seconds):
        self.bench("cover", covered=True)
        time.sleep(seconds)
        self.bench("cover", covered=False)

    def seconds_to_safety(self, since):
        """When the device got its last command. It must then stand still, powered and disarmed."""
        wait_for(lambda: not self.status()["armed"], 20)
        time.sleep(0.5)
        pose, events = self.position(), self.events(since)
        time.sleep(0.3)
        assert events and self.events(since) == events
        assert all(self.powered()) and np.abs(self.position() - pose).max() < 0.01
        return events[-1]["time"] - since


class Wiggle:
    """A policy that keeps the arm moving, and does `mishap` at its tenth step."""

    state_size = 0

    def __init__(self, mishap=None, width=4):
        self.width, self.mishap, self.steps, self.struck_at = width, mishap, 0, None

    def act(self, obs, state, rng):
        self.steps += 1
        action = np.full((1, self.width), 0.8 * (-1) ** (self.steps // 4), np.float32)
        if self.mishap and self.steps == 10:
            self.struck_at = time.monotonic()
            action = action * self.mishap()
        return action, state, {}


MISHAPS = {
    "an exception in the policy": lambda: 1 // 0,
    "a NaN action": lambda: np.nan,
    "an infinite action": lambda: np.inf,
    "a hung policy": lambda: time.sleep(0.6) or 1,
}


def _keep_stepping(act):
    """A fault that strikes while commands keep coming."""

    def strike(rig, guard):
        act(rig)
        with suppress(Fault):
            for _ in range(200):
                guard.request("step", command=rig.held)

    return strike


def _lose_the_order(rig, guard):
    rig.bench("deafen", seconds=0.1)
    guard.notify("abort", reason="its order to vent was lost")


AIR_FAULTS = {
    "a stop": (lambda rig, guard: stop([rig.name]), "a person stopped it"),
    "a NaN command": (lambda rig, g: g.notify("step", command=[np.nan] * 6), "not one finite"),
    "a malformed command": (lambda rig, g: g.notify("step", command="up"), "malformed"),
    "no more commands": (lambda rig, guard: None, "no command came"),
    "the commanding process dies": (lambda rig, guard: guard.close(), "commanded it died"),
    "the pressure readings stop": (
        _keep_stepping(lambda rig: rig.bench("spoil", script=["missing"] * 90)),
        "sends no pressures",
    ),
    "a chamber bursts": (
        _keep_stepping(lambda rig: rig.bench("fault", servo=1, bits=BURST)),
        "chamber_2 is blocked or limp",
    ),
    "an inlet sticks open": (
        _keep_stepping(lambda rig: rig.bench("fault", servo=1, bits=STUCK_OPEN)),
        "chamber_2 is",
    ),
    "the controller resets": (_keep_stepping(lambda rig: rig.bench("power_cycle")), "no pressures"),
    "the order to vent is lost for 0.1 s": (_lose_the_order, "was lost"),
    "the guard is killed": (lambda rig, guard: rig.kill_guard(), "its guard was killed"),
    "the guard freezes": (lambda rig, g: rig.signal_guard(signal.SIGSTOP), "its guard hung"),
}
"""What strikes an `inflated` rig, and the reason that its guard then gives."""


def strike_with_air_fault(rig, cause):
    """Returns the seconds until the order to vent, and leaves the controller sound again."""
    strike, reason = AIR_FAULTS[cause]
    with rig.inflated() as guard:
        guard.request("step", command=rig.held)
        since = time.monotonic()
        strike(rig, guard)
        wait_for(lambda: not any(rig.powered()), 20)
        seconds = rig.seconds_to_vent(since)
        assert reason in rig.status()["reason"], cause
    rig.bench("fault", servo=1, bits=0)
    rig.bench("spoil")
    wait_for(lambda: not rig.status()["leased_to"], 20)
    return seconds


def strike_with_mishap(rig, mishap):
    """The seconds from a policy's mishap on a pneumatic arm to the order to vent."""
    rig.arm()
    setting = task_for(rig.robot, EnvRecipe("rollyard/SoftReach-v0"))
    with suppress(TrainingError, ArithmeticError), leased(rig.robot, setting) as rollout:
        play(rollout, policy := Wiggle(mishap, 6), 1)
    return rig.seconds_to_vent(policy.struck_at)


def reach_arm(model):
    return "al5b" if model == "al5b" else "so101"


def actors(training):
    """The robot actors of a `support.Background` run."""
    return [p for p in training.family() if "RobotActor" in " ".join(p.info["cmdline"])]

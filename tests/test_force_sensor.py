"""The FT 300: its bytes, the guard's force limit, and the peg task on an emulated arm."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import Rig
from rollyard.cluster import train
from rollyard.envs.kinematics import Skeleton
from rollyard.envs.recipe import EnvRecipe
from rollyard.envs.recording import load_recording
from rollyard.hardware_actors import operations
from rollyard.hardware_actors.check import check
from rollyard.hardware_actors.deploy import run_policy
from rollyard.hardware_actors.drivers.ft300 import HEADER, START, sealed, split
from rollyard.hardware_actors.faults import Fault
from rollyard.hardware_actors.mount import Mount
from rollyard.hardware_actors.settings import ForceSensor
from rollyard.tracking.errors import UserError
from support import command, experiment, wait_for
from test_guard import QUICK, SOON, drive

PEG = EnvRecipe("rollyard/PegInsert-v0", {"seconds": 3})


def test_the_bytes():
    assert sealed(b"123456789")[-2:] == bytes.fromhex("374B")  # CRC-16/MODBUS's check value
    assert START[:-2] == bytes.fromhex("09 10 019A 0001 02 0200")
    # The second value is the header again, and the frame begins after half of another.
    frame = sealed(bytes.fromhex("204E 9CFF 204E 2C01 E803 18FC 0000"))
    (wrench,), rest = split(frame[4:] + frame + frame[:5])
    assert wrench.tolist() == [-1, 200, 3, 1, -1, 0] and rest == frame[:5]


@settings(max_examples=200)
@given(noise=st.binary(max_size=40), data=st.binary(min_size=12, max_size=12), at=st.integers(0))
def test_the_parser_survives_fuzzing(noise, data, at):
    frame, stream = sealed(HEADER + data), noise + sealed(HEADER + data) * 2
    first, rest = split(stream[: at % len(stream)])
    assert len(first + split(rest + stream[at % len(stream) :])[0]) == 2
    spoilt = bytearray(frame)
    spoilt[at % 16] ^= 1 + at % 255
    assert split(bytes(spoilt))[0] == []


def test_a_wrench_is_moved_from_the_sensor_to_the_tip(tmp_path):
    (urdf := tmp_path / "a.urdf").write_text(
        '<robot><joint name="turn" type="revolute"><parent link="a"/><child link="b"/>'
        '<axis xyz="0 0 1"/></joint></robot>'
    )
    # The sensor is 0.1 m above the tip. Its x axis is the link's y, and so the base's -x.
    sensor = ForceSensor(port="none", position=(0, 0, 0.1), rotation=(0, 0, np.pi / 2))
    mount, pose = Mount(Skeleton(urdf, ["turn"], "b"), sensor), np.array([np.pi / 2])
    felt, applied = np.array([-2, 0, 0, 0, 0.2, 0]), np.array([2, 0, 0, 0, 0, 0])
    assert mount.at_tip(pose, felt) == pytest.approx(applied)
    assert mount.at_sensor(pose, applied) == pytest.approx(felt)


def test_too_much_force_and_a_doubtful_sensor_stop_the_arm():
    with Rig("so101+ft300", limits=QUICK) as rig:
        rig.bench("press", wrench=[0, 0, 35, 0, 0, 0])
        assert "free the tool" in check(rig.path)["problems"][0]
        with pytest.raises(Fault, match=r"force on the tool is 3\d"):
            rig.arm()
        rig.bench("press", wrench=[0, 0, 0, 0, 0, 0])
        guard = rig.lease(limits={"torque": 1.0})

        def trips(reason, op, **arguments):
            drive(guard, 1, rig.rest())
            rig.bench(op, **arguments)
            since = time.monotonic()
            with pytest.raises(Fault, match=reason):
                drive(guard, 40, rig.rest())
            return rig.seconds_to_safety(since - 0.05)

        rig.bench("spoil", rate=0.05, sensor=True)
        rig.bench("press", wrench=[3, 0, 4, 0, 0, 0])
        forces = np.array([step["force"] for step in drive(guard, 20, rig.rest())])[4:, :3]
        assert np.linalg.norm(forces, axis=1) == pytest.approx(5, abs=0.5)
        rig.bench("spoil", sensor=True)

        assert trips(r"force on the tool is 3\d", "press", wrench=[0, 0, 33, 0, 0, 0]) < SOON
        # Armed again while pressed, it may back out but not push harder.
        rig.arm()
        drive(guard, 4, rig.rest())
        trips(r"force on the tool is 4\d", "press", wrench=[0, 0, 45, 0, 0, 0])
        rig.bench("press", wrench=[0, 0, 0, 0, 0, 0])
        for reason, op, arguments, cure in (
            ("torque", "press", {"wrench": [0, 0, 0, 1.5, 0, 0]}, {"wrench": [0] * 6}),
            ("repeats one reading", "freeze", {"frozen": True}, {"frozen": False}),
            ("silent", "silence", {"servos": [9], "sensor": True}, {"servos": [], "sensor": True}),
        ):
            wait_for(lambda: not rig.status()["obstacles"], 10)
            time.sleep(0.05)
            rig.arm()
            assert trips(reason, op, **arguments) < SOON + 0.5, reason
            if op != "press":
                with pytest.raises(Fault, match=reason):
                    rig.arm()
            rig.bench(op, **cure)
        wait_for(lambda: not rig.status()["obstacles"], 10)
        rig.arm()
        assert trips("not connected", "unplug", sensor=True) < SOON
        rig.bench("power_cycle", sensor=True)
        rig.bench("plug", sensor=True)
        assert rig.arm()["armed"]
        rig.bench("unplug", sensor=True)
        operations.release(rig.name)
        assert not any(rig.powered())


class Push:
    """Moves sideways for `aside` steps, and then down."""

    state_size = 1

    def __init__(self, aside):
        self.aside = aside

    def act(self, obs, state, rng):
        action = np.eye(5)[0] if state[0, 0] < self.aside else -np.eye(5)[2]
        return action[None].astype(np.float32), state + 1, {}


def test_the_peg_task_runs_on_an_arm_and_feels_the_plate():
    with pytest.raises(UserError, match=r"needs `sensors\.force` and `origin`"):
        run_policy(Push(0), PEG, "emulated:so101")
    with Rig("so101+ft300", limits={"homing_speed": 2}) as rig:
        rig.arm()
        assert run_policy(Push(0), PEG, rig.name, out="in.jsonl")["success_rate"] == 1
        assert run_policy(Push(6), PEG, rig.name, out="on.jsonl")["success_rate"] == 0
        inside, beside = (load_recording(f"{x}.jsonl").episodes[0].readings for x in ("in", "on"))
        assert (
            np.abs(inside["force"][..., 2]).max() < 1
            and np.abs(inside["pose"][..., :2]).max() < 2e-3
        )
        assert beside["force"][-5:, 0, 2].min() > 3 and beside["pose"][-1, 0, 0] > 0.002

        # A task's limit below the guard's ends the episode, and leaves the arm armed.
        gentle = EnvRecipe(PEG.name, {"seconds": 3, "force_limit": 2})
        scores = run_policy(Push(6), gentle, rig.name)
        assert scores["return_mean"] < -1.5 and scores["length_mean"] < 30 and rig.status()["armed"]

        keys = {"env_args": {"seconds": 1}, "algorithm": {"name": "spiral"}, "envs": 1}
        data = experiment(PEG.name, robot_limits={"force": 0.01}, **keys)
        folder = train(data | {"eval": {"video": False, "episodes": 1}}, out="run").run
        (folder / "policy.onnx").unlink(missing_ok=True)
        assert "its limit is 0.01" in command("robot", "run", folder, rig.name).stderr


class Always:
    state_size = 0

    def __init__(self, action):
        self.action = np.array([action], np.float32)

    def act(self, obs, state, rng):
        return self.action, state, {}


def test_each_other_kind_of_action_inserts_on_the_arm():
    pushes = {"impedance": [0, 0, -1, 0, 0, 1, -1], "discrete": [0], "primitives": [0] * 6 + [2]}
    with Rig("so101+ft300", limits={"homing_speed": 2}) as rig:
        rig.arm()
        for actions, push in pushes.items():
            recipe = EnvRecipe(PEG.name, {"seconds": 3, "actions": actions})
            scores = run_policy(Always(push), recipe, rig.name)
            assert scores["success_rate"] == 1, actions
        # A primitive lasts for several of the guard's periods.
        assert scores["length_mean"] < scores["insertion_seconds_mean"] * 10 / 2

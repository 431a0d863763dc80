"""Identification, against logs whose true parameters are known."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rollyard.cluster import identify, load_experiment
from rollyard.envs.arms import ARMS
from rollyard.envs.bullet import BulletBody
from rollyard.envs.mjcf import MujocoBody
from rollyard.envs.motion import Motion, read_motions
from rollyard.envs.stand_in import stand_in
from rollyard.tracking.errors import UserError
from support import ROOT, command

FIRST, DT = np.zeros(1, int), 0.05
LAGS = np.array([0.03, 0.08])
POINTER = ROOT / "examples/own_arm"
PRIOR = {
    "servo_lag": {"range": [0.01, 0.1]},
    "action_delay": {"range": [0, 0.12]},
    "link_length/rod": {"scale": [0.9, 1.1]},
    "friction/rod": {"range": [0.1, 1]},
    "sensor_noise": {"range": [0, 0.001]},
}


def write(path, columns):
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, delimiter=",", header=",".join(columns), comments="")


def pointer_log(tip=True):
    """The rod is 5% longer in the URDF, and the servos are a first-order lag worked out here."""
    text = (POINTER / "pointer.urdf").read_text()
    Path("longer.urdf").write_text(text.replace('xyz="0.16 0 0"', 'xyz="0.168 0 0"'))
    times, rng = np.arange(160) * DT, np.random.default_rng(0)
    commands = 0.3 * np.sin(np.outer(times, [2, 3])) + 0.1 * np.sin(np.outer(times, [7, 9]))
    position, tips = np.zeros((160, 2)), []
    for k in range(1, 159):
        position[k + 1] = commands[k - 1] + (position[k] - commands[k - 1]) * np.exp(-DT / LAGS)
    with closing(BulletBody("longer.urdf", tip="point")) as body:
        for pose in position:
            body.reset(FIRST, pose[None])
            tips.append(body.read()["tip"][0])
    columns = {"time": times, "command.pan": commands[:, 0], "command.tilt": commands[:, 1]}
    columns |= dict(
        zip(["position.pan", "position.tilt"], rng.normal(position, 5e-4).T, strict=True)
    )
    return columns | {
        f"tip.{axis}": x for axis, x in zip("xyz" * tip, np.transpose(tips), strict=False)
    }


def fitted(*logs, **keys):
    keys = {"workers": 0, "randomize": PRIOR} | keys
    return identify(POINTER / "experiment.yaml", logs, keys, out="fit")


def test_known_parameters_are_found_and_others_are_named():
    write("log.csv", pointer_log())
    fit = fitted("log.csv")
    values = {x["key"]: x["value"] for x in fit["parameters"]}
    assert [values["servo_lag/pan"], values["servo_lag/tilt"]] == pytest.approx(LAGS, abs=0.002)
    assert values["action_delay"] == pytest.approx(DT, abs=0.003)
    assert values["link_length/rod"] == pytest.approx(1.05, abs=0.002)
    assert fit["undetermined"] == ["friction/rod"]
    assert fit["held_out_error"]["tip"]["fitted"] < fit["held_out_error"]["tip"]["nominal"] / 20
    block = load_experiment(fit["experiment"]).to_dict()["randomize"]
    assert block["servo_lag/tilt"]["range"] == pytest.approx([0.0755, 0.0845], abs=0.003)
    assert (block["friction/rod"], block["sensor_noise"]) == (
        PRIOR["friction/rod"],
        PRIOR["sensor_noise"],
    )
    with pytest.raises(UserError, match="already holds"):
        fitted("log.csv")


def test_the_command_says_that_lengths_need_a_tip_and_that_a_range_is_too_narrow():
    write("a log.csv", pointer_log(tip=False))
    block = json.dumps(PRIOR | {"servo_lag/tilt": {"range": [0.01, 0.05]}})
    arguments = ("a log.csv", "workers=0", f"randomize={block}")
    lines = command("identify", POINTER / "experiment.yaml", *arguments).stdout.splitlines()
    said = dict(line.split(maxsplit=1) for line in lines)
    assert said["link_length/rod"] == "not determined"
    assert "widen that" in said["servo_lag/tilt"]


def test_a_torque_driven_body_is_fitted_in_windows():
    shutil.copy(ROOT / "examples/pendulum.xml", ".")
    with closing(MujocoBody("pendulum.xml", substeps=3)) as body:
        body.set("damping", FIRST, np.array([[0.07]]))
        body.reset(FIRST, np.array([[1.0]]))
        torques, rows, (joint,) = np.sin(np.arange(200) * 0.2), [], body.joints
        for torque in torques:
            rows.append([body.read()[name].item() for name in ("position", "velocity")])
            body.step(np.array([[torque]]))
    readings = dict(zip([f"pos {joint}", f"vel {joint}"], np.transpose(rows), strict=True))
    write("log.csv", {"t": np.arange(200) * body.dt, f"cmd {joint}": torques} | readings)
    keys = {"workers": 0, "randomize": {"damping": {"range": [0, 0.2]}}}
    (found,) = identify(ROOT / "examples/pendulum.yaml", ["log.csv"], keys)["parameters"]
    assert found["value"] == pytest.approx(0.07, abs=1e-3)


CLEAN = "time,command.a,position.a\n0,0.5,0\n0.1,0.5,0.25\n0.2,1,0.5\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Bench test 3\n\nTime;A_cmd;A_pos;note\n0;0,5;0;go\n;;;\n0,1;0,5;0,25\n0,2;1;0,5;\n",
        't [ms]\t"goal a"\tposition/a (mm)\n0\t.5\t0\n100\t\t\n200\t1\t500\n',
        "time_ms,cmd_a_rad,pos_a_mm\n0,0.5,0\n100,0.5,250\n200,1,500\n",
        "time, command.a, position.a,\n0, 0.5, 0,\n0.1, 5e-1, nan,\n0.2, 1, 0.5,\n\n",
    ],
)
def test_csv_files_as_people_save_them(text, tmp_path):
    (path := tmp_path / "log.CSV").write_bytes(text.encode())
    (motion,) = read_motions(path)
    (commands,), (position,) = motion.commands.values(), motion.readings["position"].values()
    expected = [[0, 0.1, 0.2], [0.5, 0.5, 1], [0, 0.25, 0.5]]
    np.testing.assert_allclose([motion.times, commands, position], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "needs a header row"),
        ("time,command.a\n", "no rows"),
        pytest.param("(" * 20_000 + "\n0,1" * 10**6, "needs a header row", id="huge"),
        ("time (ms);command.a\n1.000;0,5\n1.020;1\n", "both '1.000' in line 2 and '0,5'"),
        (CLEAN.replace("position.a", "pos.a (ms)"), "the unit should be one of m, "),
        (CLEAN + "0.3,x,1\n", "line 5, column 'command.a': 'x' is no number"),
        (CLEAN + "0.2,1,1\n", "line 5: the time should rise"),
        (CLEAN + "0,3,1,0,5\n", "line 5 has more cells"),
        (CLEAN.replace("position.a", "pos.a (ticks)"), "the unit should be one of"),
        ("time,command.a\n0,1\n20,1\n40,1\n", r"as in `time \(ms\)`"),
        (CLEAN, "no command of pan, tilt"),
        ("time,cmd.pan,cmd.tilt\n0,90,0\n0.2,90,0\n", "not radians"),
        ("time,cmd.pan,cmd.tilt\n0,1,0\n0.2,1,0\n", "neither joint positions nor"),
        ("time,cmd.pan,cmd.tilt,pos.pan,pos.tilt\n0,1,0,1,0\n0.2,1,0,1,0\n", "too short"),
    ],
)
def test_faulty_logs_are_refused(text, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        fitted("log.csv")


@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.05, 0.13]))
def test_resampling_keeps_a_command_s_integral(seed, dt):
    rng = np.random.default_rng(seed)
    times = np.concatenate(([0], np.sort(rng.uniform(0, 10 * dt, 30)), [10 * dt]))
    values = rng.normal(size=32)
    resampled = Motion(times, {"a": values}, {}).at_period(dt).commands["a"]
    assert resampled[:-1].sum() * dt == pytest.approx(values[:-1] @ np.diff(times))


def test_the_stand_in_differs_from_the_simulator_and_between_seeds():
    arm, tips = ARMS["so101"], []
    bodies = [arm.simulate(1, DT), *(stand_in(seed, 1, DT, arm.joints) for seed in (0, 0, 1))]
    for body in bodies:
        with closing(body):
            body.reset(FIRST, np.zeros((1, 4)))
            for _ in range(30):
                body.step(np.array([arm.home]))
            tips.append(body.read()["tip"][0])
            assert body.read()["position"][0] == pytest.approx(arm.home, abs=0.1)
    assert bodies[1].parameters == {}
    assert np.array_equal(tips[1], tips[2])
    assert all(0.003 < np.linalg.norm(tips[1] - other) < 0.06 for other in (tips[0], tips[3]))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("a.xlsx", "PK\n", r"save it as \.csv"), ("a.jsonl", "[" * 10**5 + "\n", "not a sound")],
    ids=range(2),
)
def test_other_files_are_not_taken_for_recordings(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_motions(tmp_path / name)

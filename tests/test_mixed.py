"""Simulators and robots in one run, on real Ray."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rig import Rig, actors
from rollyard.cluster import load_experiment, resume, robots, train
from rollyard.cluster.local_ray import connected
from rollyard.envs.recording import load_recording
from rollyard.hardware_actors.processes import this_process
from rollyard.tracking.errors import TrainingError, UserError
from rollyard.tracking.ledger import Ledger
from rollyard.tracking.run import Run
from rollyard.tuning import sweep
from support import Background, build, experiment, experiment_file, rows, wait_for
from test_guard import QUICK

SAC = {"name": "sac", "batch": 32, "warmup": 64, "collect": 64, "update_ratio": 0.1}
RLLIB = {"name": "rllib.ppo", "train_batch_size_per_learner": 256, "num_epochs": 1}
SOON = 1.0


def reach(algorithm=None, **keys):
    keys = {"envs": 2, "workers": 1, "env_args": {"arm": "so101"}, "stop": {"seconds": 200}} | keys
    evaluation = {"video": False, "episodes": 1}
    return {"env": "rollyard/ArmReach-v0", "algorithm": algorithm, "eval": evaluation} | keys


def latest(key, run="run"):
    return (rows(run) or [{}])[-1].get(key, 0)


def recorded(run="run"):
    return sum(load_recording(path).steps for path in Path(run).glob("robots/*.jsonl"))


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_set_share_of_each_batch_is_robot_data(prioritized):
    data = experiment(algorithm=SAC | {"prioritized": prioritized, "n_step": 2, "warmup": 10**4})
    learner, rollout = build(data | {"envs": 1})
    for source, reward in [("sim", 0)] * 9 + [("left", 1), ("right", 2)]:
        fragment = rollout.run(learner.request())
        learner.update([replace(fragment, source=source, reward=fragment.reward * 0 + reward)], 0)
    restored, _ = build(data | {"envs": 1})
    restored.restore(learner.state())
    batches = [batch.reward.numpy() for _, batch in restored.batches(20, 0)]
    counts = np.count_nonzero(batches, axis=1)
    assert set(counts) <= {7, 8, 9} and counts.mean() == pytest.approx(8, abs=0.3)
    assert 1 in np.concatenate(batches) and 2 in np.concatenate(batches)


def test_ppo_uses_recent_robot_steps_and_counts_the_stale_ones():
    data = experiment(envs=1, robot_lag=2)
    learner, rollout = build(data)
    group = robots.Robots(load_experiment(data), Run("run"), {})
    for _ in range(5):
        group.exchange(request := learner.request())
    steps = [rollout.run(replace(request, steps=1, version=v)) for v in (1, 2, 3, 3, 4, 5, 5)]
    member = robots.Link("arm", None, recording=Path("a.jsonl"))
    fragments = group._usable(member, steps, length=3)
    assert list(group.totals().values()) == [5, 2, 0] and fragments[0].fresh
    assert max(fragment.steps for fragment in fragments) <= 3
    used = np.concatenate([fragment.extras["log_prob"] for fragment in fragments])
    np.testing.assert_array_equal(used, [step.extras["log_prob"][0] for step in steps[2:]])
    assert np.isfinite(learner.update([rollout.run(request), *fragments], 0)["policy_loss"])


def test_what_a_robot_cannot_do_is_refused_before_ray_starts():
    with Rig() as rig:
        for keys, message in (
            ({}, "not armed"),
            ({"algorithm": {"name": "ars"}, "envs": 4}, "robots cannot"),
            ({"robot_limits": {"speed": 3}}, "only tighten"),
            ({"env": "Pendulum-v1", "env_args": {}}, "joint positions"),
            ({"robots": ["arm-9"]}, "no robot called"),
            ({"robots": [str(rig.path)] * 2}, "twice"),
            ({"robots": ["emulated:al5b"], "env_args": {"rate": 50}}, "9600 baud cannot carry"),
        ):
            with pytest.raises(UserError, match=message):
                train(experiment(**reach(robots=[str(rig.path)]) | keys), out="run")
        assert not Path("run").exists() and rig.events() == []


def test_two_robots_through_a_pulled_cable_and_two_kills():
    with Rig(limits=QUICK) as one, Rig("dynamixel", limits=QUICK) as two:
        one.arm(), two.arm()
        keys = reach(SAC, robots=[one.name, str(two.path)], checkpoints={"seconds": 2})
        with Background("train", experiment_file(".", **keys), "--out", "run") as training:
            wait_for(lambda: latest("robot_batch_share") == pytest.approx(0.25, abs=0.02))
            assert {actor.nice() for actor in actors(training)} == {os.nice(0)}

            one.bench("unplug")
            wait_for(lambda: latest("robot_faults") == 1)
            before = {key: latest(key) for key in ("sim_steps", f"robot/{two.name}/steps")}
            wait_for(lambda: all(latest(key) > count for key, count in before.items()))
            one.bench("plug")
            wait_for(lambda: one.status()["connected"])
            one.arm()
            one.wait_until_driven()

            since = time.monotonic()
            writing = lambda actor: any(one.name in f.path for f in actor.open_files())  # noqa: E731
            next(filter(writing, actors(training))).kill()
            assert one.seconds_to_safety(since) < SOON
            wait_for(lambda: latest("robot_faults") == 2)

            two.wait_until_driven()
            since = time.monotonic()
            training.process.kill()
            assert two.seconds_to_safety(since) < SOON
            wait_for(lambda: not training.family())
        sent = sum(max(e["speed"]) > 1.4 for rig in (one, two) for e in rig.events())
        assert sent - 4 <= recorded() <= sent

        with pytest.raises(UserError, match="not armed"):
            resume("run")
        stop = {"steps": latest("env_steps") + 64}
        assert resume("run", {"robots": [], "workers": 0, "stop": stop}).robot_steps == recorded()


def test_ctrl_c_stops_the_robot_and_saves():
    with Rig(limits=QUICK) as rig:
        rig.arm()
        keys = reach(robots=[rig.name], robot_limits={"speed": 1.4})
        with Background("train", experiment_file(".", **keys), "--out", "run") as training:
            wait_for(lambda: latest("robot_steps"))
            rig.wait_until_driven()
            since = time.monotonic()
            os.killpg(training.process.pid, signal.SIGINT)
            assert rig.seconds_to_safety(since) < SOON
            assert training.process.wait(60) == 130
            wait_for(lambda: not training.family())
        assert max(max(event["speed"]) for event in rig.events()) == pytest.approx(1.4, abs=0.01)
        assert list(Path("run/checkpoints").iterdir()) and not rig.status()["leased_to"]


def test_a_served_robot_is_leased_to_one_run_after_another(tmp_path, monkeypatch):
    # The guard and the actor then take the trainer for one on another machine.
    monkeypatch.setattr(robots, "this_process", lambda: this_process() | {"host": "elsewhere"})
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def until_robot_steps(progress):
        if progress.row["robot_steps"] + progress.row["robot_dropped_steps"] > 20:
            progress.experiment.stop.seconds = 0.1

    def failing(progress):
        if progress.row["robot_steps"]:
            with pytest.raises(UserError, match="leased to another run"):
                train(experiment(**reach(robots=[rig.name])), out="second", address=address)
            raise ZeroDivisionError(time.monotonic())

    with Rig(limits=QUICK) as rig, connected(None, 3):
        import ray

        address = ray.get_runtime_context().gcs_address
        with pytest.raises(UserError, match="unknown served robot"):
            train(experiment(**reach(robots=[rig.name])), out="none", address=address)
        with Background("robot", "serve", rig.path, "--address", address) as serving:
            wait_for(
                lambda: f"robot:{rig.name}" in ray.available_resources() or serving.process.poll(),
                60,
            )
            assert serving.process.poll() is None, serving.process.communicate()
            rig.arm()
            data = experiment(**reach(RLLIB, robots=[rig.name]))
            result = train(data, out="first", address=address, on_progress=until_robot_steps)
            assert result.robot_steps + result.robot_dropped_steps == recorded("first")
            assert result.robot_steps and rig.status()["armed"]
            assert latest("sim_steps", "first") + result.robot_steps == result.env_steps
            assert list(tmp_path.glob("state/rollyard/*/*")) == []
            with pytest.raises(ZeroDivisionError) as error:
                data = experiment(**reach(robots=[rig.name]))
                train(data, out="run", address=address, on_progress=failing)
            assert rig.seconds_to_safety(error.value.args[0]) < SOON
            # The disarmed robot ends a sweep, and none of its trials.
            with pytest.raises(TrainingError, match=r"not armed.*Resume the sweep"):
                sweep(data | {"search": {"trials": 2}}, out="sweep", address=address)
            assert [trial.state for trial in Ledger.read(Run("sweep")).trials] == ["running"]
            serving.process.send_signal(signal.SIGINT)
            wait_for(
                lambda: not any("ray" in " ".join(p.info["cmdline"]) for p in serving.family())
            )

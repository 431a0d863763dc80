"""Workers as real Ray actors. One private Ray serves the whole file."""

import itertools
import os
import signal
import socket
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import ray
from rollyard.algorithms.learner import Request
from rollyard.cluster import crew, load_experiment, train
from rollyard.cluster import pool as pools
from rollyard.cluster.local_ray import connected
from rollyard.cluster.pool import RayPool
from rollyard.cluster.worker import Assignment
from rollyard.tracking.checkpoints import read_state
from rollyard.tracking.errors import TrainingError, UserError
from rollyard.tracking.run import Run
from support import assert_same, build, experiment, rows, wait_for

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module", autouse=True)
def _ray():
    with connected(None, 2):
        yield


def inside(actor, function):
    return ray.get(actor.__ray_call__.remote(function))


def test_no_two_environments_share_draws_and_a_new_worker_does_not_replay_them():
    data = experiment("Hopper-v5", {"name": "ars"}, randomize={"link_mass": {"scale": [0.5, 2]}})
    recipe, learner = load_experiment(data).recipe(), build(data)[0]
    request = learner.request()

    def masses():
        drawn = []
        with closing(RayPool(Assignment(recipe, recipe, slice(0, 8), (0,)), 2)) as pool:
            for episode in range(4):
                if episode == 2:
                    os.kill(inside(pool.crew.ready[1].actor, lambda _: os.getpid()), signal.SIGKILL)
                pool.submit(request)
                assert [fragment.first_env for fragment in pool.collect()] == [0, 4]
                values = [
                    inside(hand.actor, lambda w: w._rollout.env.randomizer.values)
                    for hand in pool.crew.ready
                ]
                drawn.append(np.concatenate([value["link_mass"][:, 0] for value in values]))
        return np.array(drawn)

    first = masses()
    assert len(np.unique(first)) == first.size == 32
    np.testing.assert_array_equal(first, masses())


@pytest.mark.parametrize(
    "algorithm",
    [
        {"name": "ppo", "batch": 256, "minibatch": 64},
        {"name": "sac", "update_ratio": 0.1, "warmup": 0},
    ],
    ids=["ppo", "sac"],
)
def test_a_run_with_a_step_budget_repeats_exactly(algorithm):
    rules = {"link_mass": {"scale": [0.8, 1.2]}, "push_force": {"range": [0, 1]}}
    data = experiment("rollyard/ArmReach-v0", algorithm, workers=2, randomize=rules)
    results = [
        train(data | {"seed": s}, ["eval.episodes=2"], out=f"run{i}") for i, s in enumerate("001")
    ]
    first, again, other = (Run(result.run).checkpoints.last()["learner"] for result in results)
    assert_same(first, again)
    assert_same(*(read_state(Run(r.run).checkpoints.best)["policy"] for r in results[:2]))
    assert not np.array_equal(first["normalizer"]["mean"], other["normalizer"]["mean"])
    assert (results[0].env_steps, results[0].dropped_steps) == (1024, 0)


def test_training_outlives_workers_that_die(caplog):
    data = experiment("tiny:Faulty", env_args={"fault": "exit", "after": 250}, workers=2)
    result = train(data, {"stop.steps": 4096, "eval.every": 1e6}, out="run")
    assert "a new one takes its place" in caplog.text
    assert result.env_steps == 4096
    assert result.dropped_steps == rows("run")[-1]["dropped_steps"] > 0
    assert result.best["return_mean"] > 3.5


@pytest.mark.parametrize(
    ("fault", "message"), [("exit", "keeps dying"), ("obs", "NaN or infinite observation")]
)
def test_a_worker_that_cannot_work_ends_the_run(fault, message):
    with pytest.raises(TrainingError, match=message):
        train(experiment("tiny:Faulty", env_args={"fault": fault, "after": 0}, workers=1))


def test_slow_environments_lose_no_steps_and_get_to_close(tmp_path):
    arguments = {"notes": str(tmp_path), "step": 0.05, "closing": 1.0}
    data = experiment(
        "tiny:Slow", {"name": "ppo", "batch": 20, "minibatch": 10}, env_args=arguments
    )
    keys = {"envs": 2, "workers": 2, "stop.steps": 40, "eval.episodes": 2}
    assert train(data, keys).env_steps == 40
    # Each worker has one environment for training and one for evaluation.
    assert len(list(tmp_path.glob("closed-*"))) == 4


def test_more_workers_than_the_cluster_has_cpus_are_refused():
    with pytest.raises(UserError, match="workers: 5 need a CPU each, and the cluster has 2"):
        train(experiment(workers=5), out="run")
    Run("run").require_vacant()


def test_a_run_begins_with_all_its_workers_however_late_the_first_is(monkeypatch):
    muster, calls = crew.Crew.muster, itertools.count()
    monkeypatch.setattr(crew.Crew, "muster", lambda *given: next(calls) and muster(*given))
    recipe = load_experiment(experiment()).recipe()
    with closing(RayPool(Assignment(recipe, recipe, slice(0, 8), (0,)), 2)) as pool:
        assert [hand.share.seed for hand in pool.crew.ready] == [(0, 0)] * 2


def test_a_request_is_published_once_for_all_workers(monkeypatch):
    published, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda value: published.append(value) or put(value))
    train(experiment(workers=2), out="run")
    versions = [value.version for value in published if isinstance(value, Request)]
    assert len(versions) == rows("run")[-1]["updates"] == 4


def test_a_live_node_is_told_from_a_frozen_and_a_dead_one(monkeypatch):
    (node,) = ray.nodes()
    with monkeypatch.context() as patch:
        patch.setattr(crew, "PROBE_SECONDS", 30)
        assert crew.responds(node["NodeManagerAddress"], node["NodeManagerPort"])
    with socket.create_server(("127.0.0.1", 0)) as frozen, socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        assert not crew.responds(*frozen.getsockname()) and not crew.responds(*dead.getsockname())


@pytest.mark.parametrize("trouble", ["frozen", "slow"])
def test_a_troubled_worker_holds_nobody_up_and_comes_back(trouble, monkeypatch):
    monkeypatch.setattr(pools, "LAG_SECONDS", 1 if trouble == "slow" else 1e9)
    data = experiment()
    recipe, request = load_experiment(data).recipe(), build(data)[0].request()

    def answer():
        pool.submit(request)
        fragments = pool.collect()
        lanes = [f.first_env + env for f in fragments for env in range(f.valid.shape[1])]
        assert lanes == list(range(8)) and sum(f.steps for f in fragments) == 256
        return fragments

    with closing(RayPool(Assignment(recipe, recipe, slice(0, 8), (0,)), 2)) as pool:
        answer()
        victim = pool.crew.ready[1]
        victim.tolerance, victim.penalty = 1 if trouble == "frozen" else 1e9, 0
        pid = inside(victim.actor, lambda _: os.getpid())
        if trouble == "frozen":
            os.kill(pid, signal.SIGSTOP)
        else:
            hold, folder = Path("hold").resolve(), Path.cwd()
            hold.touch()

            def slow_down(worker):
                advance = worker._rollout.env.advance

                def held(*arguments):
                    while (folder / "hold").exists():
                        time.sleep(0.05)
                    return advance(*arguments)

                worker._rollout.env.advance = held

            inside(victim.actor, slow_down)
        # The healthy worker's episodes go on, and it plays the other's piece in new ones.
        assert [fragment.fresh for fragment in answer()] == [False, True]
        assert pool.dropped_steps == 128 and len(answer()) == 1
        assert len(pool.evaluate(request.policy, range(4))["return"]) == 4
        os.kill(pid, signal.SIGCONT) if trouble == "frozen" else hold.unlink()
        wait_for(lambda: len(answer()) == 2)

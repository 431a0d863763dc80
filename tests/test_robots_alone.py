"""`envs: 0`: robots answer the learner's own requests."""

import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rig import Rig
from rollyard.algorithms.learner import AlgorithmSettings, Learner, Request
from rollyard.algorithms.policy import Actor, NetworkPolicy
from rollyard.cluster import load_experiment, resume, train
from rollyard.cluster.local_ray import connected
from rollyard.hardware_actors.client import stop
from rollyard.tracking.errors import UserError
from support import experiment, rows, wait_for
from test_guard import QUICK
from test_mixed import SAC, reach, recorded

SEEN = []


class Episodic(AlgorithmSettings):
    def learner(self):
        return EpisodicLearner


class EpisodicLearner(Learner):
    """Asks for whole episodes, with each robot's own weights, and keeps what it gets."""

    def __init__(self, settings, setup):
        actor = Actor(setup.policy, setup.env.observations, setup.env.actions)
        weights = actor.network.initial_weights(np.random.default_rng(0), 1.0, 1.0)
        size = setup.env.observations.size
        weights |= {"obs.mean": np.zeros(size, "f"), "obs.scale": np.ones(size, "f")}
        self._policy, self._envs = NetworkPolicy(actor, weights), setup.envs

    def request(self):
        scales = np.arange(self._envs, dtype="f")[:, None] * self._policy.weights["obs.scale"]
        return Request(replace(self._policy, population={"obs.scale": scales}), None, [7, 7], 3)

    def update(self, fragments, progress):
        SEEN.append(fragments)
        return {}

    def policy(self):
        return self._policy

    def state(self):
        return {}

    def restore(self, state):
        pass


def alone(algorithm, robots, **keys):
    return experiment(
        **reach(algorithm, envs=0, robots=robots, env="brief:reach", env_args={}) | keys
    )


def test_mistakes_are_refused():
    for keys, message in (
        ({"envs": 0}, "robots. has to name one"),
        ({"eval": {"robot": True}}, "eval.robot"),
        ({"envs": 0, "robots": ["a"], "eval": {"robot": True}, "stop": {"score": 1}}, "eval.every"),
    ):
        with pytest.raises(UserError, match=message):
            load_experiment(experiment(**keys))


def test_the_robot_holds_while_the_learner_computes_and_a_resume_misses_nothing():
    with Rig(limits=QUICK) as rig, connected(None, 1, punctual=True):
        rig.arm()

        def think(progress):
            since = time.monotonic()
            time.sleep(0.4)
            assert rig.events(since) == [] and rig.status()["armed"]

        data = alone(SAC | {"collect": 7, "warmup": 7}, [rig.name], stop={"steps": 21})
        result = train(data, out="run", on_progress=think)
        assert (result.env_steps, result.robot_steps, recorded()) == (21, 21, 21)
        last = rows("run")[-1]
        assert (last["episodes"], last["sim_steps"]) == (2, 0) and "eval_return_mean" not in last
        assert result.scored_on == "robot training episodes"
        assert result.last["length_mean"] == 10 and Path("run/policy.onnx").exists()

        # As after a crash before the first checkpoint.
        for checkpoint in Path("run/checkpoints").iterdir():
            checkpoint.unlink()
        assert resume("run").robot_steps == recorded() == 28


def test_whole_episodes_on_two_robots_through_a_stop_and_an_evaluation():
    with Rig(limits=QUICK) as one, Rig(limits=QUICK) as two:
        one.arm(), two.arm()

        def stop_and_arm_again():
            two.wait_for_steps(f"run/robots/train-001-{two.name}.jsonl", 12)
            stop([two.name])
            wait_for(lambda: not two.status()["armed"])
            time.sleep(0.3)
            two.arm()

        person = threading.Thread(target=stop_and_arm_again)
        person.start()
        evaluation = {"robot": True, "episodes": 1}
        data = alone({"name": "test_robots_alone:Episodic"}, [one.name, two.name], eval=evaluation)
        result = train(data, {"stop": {"updates": 3}}, out="run")
        person.join()
        assert (result.robot_steps, result.robot_eval_steps) == (60, 10)
        assert result.robot_dropped_steps == recorded() - 70
        assert rows("run")[-1]["robot_faults"] == 1 and result.scored_on == "robot"
        assert ["eval_return_mean" in row for row in rows("run")] == [False, False, True]
        for first, second in SEEN:
            assert (first.episodes["env"], second.episodes["env"]) == ([0], [1])
            assert first.obs.shape[:2] == second.obs.shape[:2] == (10, 1) and first.version == 3
            assert not first.action.any() and second.action.any()
        # The same seed gives the same start and the same target.
        np.testing.assert_allclose(SEEN[1][0].obs[0], SEEN[2][1].obs[0], atol=0.15)

"""Learning from prior knowledge, on tasks with known best returns."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from rollyard.algorithms.fronts import Encoded
from rollyard.algorithms.learner import Request
from rollyard.algorithms.off_policy.sac import Sample
from rollyard.cluster import evaluate, export, load_experiment, load_policy, resume, train
from rollyard.cluster.session import inspect
from rollyard.envs.recording import Recording, save_recording
from rollyard.envs.spec import ActionLayout
from rollyard.tracking.errors import UserError
from support import assert_same, build, experiment, learn, rows, score, trained
from tiny import Linear, Tiny

EXPERT = {"name": "tiny:Repeater"}
BIASED = {"name": "tiny:Repeater", "shift": 3.0}
SMALL = {"batch": 64, "warmup": 0, "buffer": 5000, "lr": 3e-3, "gamma": 0.5}


def last(run, key="return_mean"):
    return evaluate(run, episodes=64, checkpoint="last")[key]


def test_a_controller_is_scored_stored_and_exported():
    result = train(experiment(algorithm=BIASED), out="run")
    assert (result.stopped_by, result.env_steps) == ("learner", 0)
    assert last("run") == pytest.approx(2.5, abs=1e-3)
    (action,) = onnxruntime.InferenceSession("run/policy.onnx").run(None, {"obs": [[1001.0]]})
    assert action == 4.5


def test_a_controller_resumed_with_other_keys_is_scored_again():
    train(experiment(algorithm=BIASED), out="run")
    result = resume("run", ["algorithm.shift=2.5"])
    assert result.last["return_mean"] == result.best["return_mean"] == pytest.approx(5, abs=1e-3)
    resume("run")
    assert len(rows("run")) == 2


def test_a_residual_corrects_its_base_and_exports_with_it():
    run = trained("run", experiment(prior={"base": BIASED}, stop={"steps": 6000}))
    assert last(run) > 4.5
    obs = np.array([[999.5], [1000.5]], np.float32)
    (exported,) = onnxruntime.InferenceSession(export(run)).run(None, {"obs": obs})
    np.testing.assert_allclose(exported, load_policy(run).act(obs, obs[:, :0])[0], atol=1e-5)
    with pytest.raises(UserError, match=r"prior\.base: a checkpoint depends"):
        resume(run, ["prior.base.shift=2", "stop.steps=7000"])
    again = experiment(prior={"base": BIASED, "start": run})
    assert score(again, build(again)[0].policy()) == pytest.approx(last(run), abs=0.2)
    for other in ({"base": EXPERT}, {"base": BIASED, "scale": 0.5}, {}):
        with pytest.raises(UserError, match=r"prior\.start: that run has .*prior\.base"):
            build(experiment(prior=other | {"start": run}))


def test_a_residual_stays_within_its_scale_and_sees_what_it_acted_on():
    learner, rollout = build(experiment(algorithm="sac", prior={"base": EXPERT, "scale": 0.1}))
    fragment = rollout.run(learner.request())
    base = 2.5 + 1.5 * (fragment.obs - 1000)
    np.testing.assert_allclose(fragment.action - base, 0.25 * fragment.choice, atol=1e-4)
    inside = learner.policy().seen_inside(fragment)
    np.testing.assert_allclose(inside.obs[..., 1:], base, atol=1e-4)
    np.testing.assert_allclose(
        inside.next_obs[..., 1:], 1.5 * fragment.next_obs - 1497.5, atol=1e-3
    )


def test_a_learner_sees_an_encoder_s_features():
    learner, rollout = build(experiment())
    env, features = rollout.env.describe(), ActionLayout.of(Tiny.action_space)
    encoder = Linear(env.observations, features, 2.0, 0.0)
    policy = Encoded(encoder, learner.policy(), env.observations, env.actions)
    fragment = rollout.run(Request(policy, 3))
    np.testing.assert_allclose(policy.seen_inside(fragment).obs, 2 * (fragment.obs - 1000))


@pytest.mark.parametrize("squash", ["clip", "tanh"])
def test_cloning_and_going_on_from_it(squash):
    cloning = {"name": "bc", "squash": squash}
    run = trained(
        "bc", experiment(algorithm=cloning, prior={"expert": EXPERT}, stop={"updates": 4})
    )
    assert last(run) > 4.7
    assert rows(run)[-1]["prior_steps"] == 100
    for name in ("ppo", "sac", "cma"):
        data = experiment(algorithm=name, prior={"start": run}, policy={"hidden": [16]})
        data["policy"] |= {"activation": "tanh", "normalize": True}
        if name == {"clip": "sac", "tanh": "ppo"}[squash]:
            with pytest.raises(UserError, match=r"prior\.start: .* Clone it first"):
                build(data)
        else:
            assert score(data, build(data)[0].policy()) == pytest.approx(last(run), abs=0.05)


@pytest.mark.parametrize("name", ["bc", "dagger"])
@pytest.mark.parametrize("policy", [{"history": 4}, {"memory": "gru", "memory_size": 8}])
def test_students_with_a_past_imitate_an_expert_with_a_memory(name, policy):
    algorithm = {"name": name, "batch": 32, "lr": 0.02, "gradient_steps": 30}
    data = experiment("tiny:Recall", algorithm, prior={"expert": {"name": "tiny:Remembering"}})
    assert last(trained("run", data | {"policy": policy, "stop": {"updates": 2}})) == 1


def test_recordings_are_data_too():
    learner, rollout = build(experiment(algorithm=EXPERT, envs=1))
    episodes = [rollout.run(Request(learner.policy())) for _ in range(20)]
    save_recording(Recording({"robot": "arm"}, episodes), "shown.jsonl")
    data = experiment(algorithm="bc", stop={"updates": 4})
    assert last(trained("run", data, "prior.data=shown.jsonl")) > 4.8
    with pytest.raises(UserError, match="recorded for another task"):
        inspect(load_experiment(data | {"env": "tiny:Mixed"}, ["prior.data=shown.jsonl"]))
    save_recording(Recording({"robot": "arm", "dt": 7.0}, episodes), "slow.jsonl")
    with pytest.raises(UserError, match="has a step of 7 s"):
        inspect(load_experiment(data | {"env": "tiny:drifting"}, ["prior.data=slow.jsonl"]))


def test_an_offline_learner_ends_whatever_its_step_budget():
    loaded = load_experiment(experiment(algorithm="bc", stop={"steps": 1000}))
    assert (loaded.stop.steps, loaded.stop.updates) == (None, 40)


@pytest.mark.parametrize(("name", "keys"), [("rlpd", {"critics": 3}), ("ddpgfd", {"n_step": 2})])
def test_demonstrations_in_replay(name, keys):
    algorithm = {"name": name, **SMALL, **keys, "update_ratio": 1, "policy_delay": 1}
    data = experiment(algorithm=algorithm, prior={"expert": EXPERT, "randomness": 0.3})
    learner = learn(data, 640)
    assert score(data, learner.policy()) > 3.5
    if name == "rlpd":
        assert learner.replay.shares["prior_batch_share"] == pytest.approx(0.5, abs=0.01)
    else:
        learner.replay.prioritize(np.array([0, 5000]), np.zeros(2))
        state = learner.replay.state()
        assert state["priority"][0, 0] < 1e-3
        assert state["prior_priority"][0, 0] == pytest.approx(1, abs=1e-3)
    twin = build(data)[0]
    twin.restore(learner.state())
    assert_same(twin.state(), learner.state())


def test_cql_learns_from_random_data_and_sac_takes_over_its_critics():
    data = experiment(algorithm={"name": "cql", **SMALL, "conservatism": 0.1}, stop={"updates": 5})
    data["prior"] = {"expert": "random", "episodes": 200}
    run = trained("cql", data)
    assert last(run) > 4
    assert rows(run)[-1]["env_steps"] == 0
    tuning = data | {"algorithm": {"name": "sac", **SMALL}, "prior": {"start": run}}
    learner, fresh = build(tuning)[0], build(tuning | {"prior": {}})[0]
    assert score(tuning, learner.policy()) > 4
    assert learner.state()["critics"]["step"] == 500
    assert fresh.state()["critics"]["step"] == 0


def test_the_conservative_gradient_is_autograd_s():
    algorithm = {"name": "cql", **SMALL, "batch": 8, "conservatism": 0.7}
    learner, _ = build(experiment(algorithm=algorithm, prior={"expert": "random"}))
    (_, batch), target = next(learner.batches(1, 0.0)), torch.linspace(0, 1, 8)
    drawn = learner.rng.bit_generator.state
    with torch.no_grad():
        learner.train_critics(batch, target)
        learner.rng.bit_generator.state = drawn
        output = learner.actor.network(learner.ops, learner.actor_parameters.frozen, batch.x)[0]
        own = Sample.draw(output.repeat(2, 1), learner.noise(16))
        uniform = learner.tensor(learner.rng.uniform(-1, 1, (16, 1)))

    def value(actions):
        x = torch.cat((batch.x.repeat(len(actions) // 8, 1), actions), dim=1)
        return learner.critic.dense(learner.ops, learner.critic_parameters.weights, x).view(
            2, -1, 8
        )

    recorded = value(batch.choice)[:, 0]
    others = (value(own.action) + own.surprise.view(2, 8), value(uniform) + np.log(2))
    penalty = torch.cat(others, dim=1).logsumexp(dim=1) - recorded
    loss = ((recorded - target).square() / 2 + 0.7 * penalty).mean(dim=1).sum()
    parameters = learner.critic_parameters
    torch.testing.assert_close(parameters.grad, parameters.gradient(loss), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"algorithm": "bc"}, r"bc needs prior\.data"),
        ({"algorithm": "dagger"}, r"dagger needs prior\.expert"),
        ({"prior": {"expert": EXPERT}}, "ppo cannot learn from data"),
        ({"prior": {"base": "nowhere"}}, r"prior\.base: .*nowhere is not a run"),
        ({"prior": {"base": "ppo"}}, r"prior\.base: ppo has to be trained first"),
        ({"prior": {"base": EXPERT | {"gian": 1}}}, r"prior\.base\.gain"),
        ({"prior": {"data": "none.jsonl"}}, "cannot read"),
        ({"env": "tiny:Match", "prior": {"base": "random"}}, "only continuous actions"),
        ({"policy": {"privileged": "critic"}}, "nothing is randomized"),
        ({"adr": {}}, "which is empty"),
        ({"adr": {}, "randomize": {"action_delay": {"range": [0, 1]}}}, "does not measure success"),
    ],
)
def test_mistakes_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        inspect(load_experiment(experiment(**keys)))


DRIFTING = experiment("tiny:drifting", randomize={"bias": {"range": [-0.8, 0.8]}})


def test_a_teacher_uses_what_it_knows_and_a_student_works_it_out():
    """Without knowing the bias, the first step costs 0.4 on average."""
    policy = {"hidden": [16], "privileged": "actor"}
    teacher = trained("teacher", DRIFTING | {"policy": policy, "stop": {"steps": 10000}})
    first = build(DRIFTING)[1].run(Request(load_policy(teacher))).reward[0]
    assert first.mean() > -0.2
    with pytest.raises(UserError, match="Distil it first"):
        export(teacher)
    keys = {"algorithm": "dagger", "prior": {"expert": teacher}, "stop": {"updates": 4}}
    student = trained("student", DRIFTING | keys)
    assert last(student, "error_mean") < 0.15
    assert export(student).exists()


@pytest.mark.parametrize(
    "algorithm",
    [DRIFTING["algorithm"], {"name": "sac", **SMALL}, {"name": "td3", "noise": "parameter"}],
)
def test_only_the_critic_sees_parameters_and_none_come_from_a_robot(algorithm):
    data = DRIFTING | {"algorithm": algorithm, "policy": {"privileged": "critic", "history": 2}}
    learner, rollout = build(data)
    simulated = rollout.run(learner.request())
    bias = simulated.next_obs[..., 0] - simulated.action[..., 0]
    np.testing.assert_allclose(simulated.obs[..., 2:], np.stack([bias**0, bias], -1), atol=1e-5)
    rollout._source = "arm"
    real = replace(rollout.run(learner.request()), first_env=0)
    assert real.obs.shape[2] == 2
    learner.update([simulated, real], 0.0)
    assert learner.policy().layouts[0].size == 2
    assert learner.state()["secrets"]["count"] == simulated.steps


def test_automatic_randomization_widens_to_what_the_policy_copes_with():
    """Doing nothing succeeds while the bias is below 0.3."""
    data = DRIFTING | {"adr": {"episodes": 4, "step": 0.25}, "envs": 16}
    data["algorithm"] = data["algorithm"] | {"lr": 1e-9, "std": 1e-4}
    learner, rollout = build(data)
    first = rollout.run(learner.request())
    assert np.abs(first.next_obs[..., 0]).max() < 0.05
    reached = [learner.update([rollout.run(learner.request())], 0.0) for _ in range(20)]
    for side in ("low", "high"):
        assert {row[f"adr/bias/{side}"] for row in reached[8:]} == {0.25, 0.5}
    twin = build(data)[0]
    twin.restore(learner.state())
    assert_same(twin.request().ranges.reach, learner.request().ranges.reach)


def test_a_controllers_preset_is_written_out_and_a_learners_is_refused():
    loaded = load_experiment("peg-residual", ["prior.base=peg-spiral-square"])
    square = load_experiment("peg-spiral-square").algorithm
    assert loaded.prior.base == square.model_dump(exclude_unset=True)
    with pytest.raises(UserError, match=r"prior\.base: sac has to be trained first"):
        inspect(load_experiment("peg-residual", ["prior.base=peg-sac"]))

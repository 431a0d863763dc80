"""The core of each update, against values worked out by hand or by an independent route."""

import numpy as np
import pytest
import torch
from rollyard.algorithms.off_policy.core import Batch
from rollyard.algorithms.on_policy.core import advantages
from rollyard.algorithms.on_policy.ppo import clipped_objective
from rollyard.algorithms.on_policy.trpo import conjugate_gradient
from support import build, experiment
from torch.distributions import (
    Categorical,
    Normal,
    TanhTransform,
    TransformedDistribution,
    kl_divergence,
)

T = torch.tensor


def test_advantages_bootstrap_at_a_time_limit_but_not_at_a_termination():
    def column(*values):
        return np.array(values)[:, None]

    result = advantages(
        0.5,
        0.5,
        reward=column(1.0, 2, 3, 4),
        value=column(1.0, 1, 2, 2),
        next_value=column(1.0, 8, 2, 100),
        terminated=column(False, False, False, True),
        cut=column(False, True, False, True),
    )
    # The one-step errors are 0.5, 5, 2 and 2.
    np.testing.assert_allclose(result[:, 0], [0.5 + 5 / 4, 5, 2 + 2 / 4, 2])


def test_ppo_clips_only_where_that_is_pessimistic():
    objective = clipped_objective(T([1.5, 1.5, 0.5, 0.5]), T([2.0, -2, 2, -2]), 0.2)
    assert objective.item() == pytest.approx((2.4 - 3 + 1 - 1.6) / 4)


def test_conjugate_gradient_solves_a_small_system():
    solution = conjugate_gradient(T([[4.0, 1], [1, 3]]).mv, T([1.0, 2]), 2)
    torch.testing.assert_close(solution, T([1 / 11, 7 / 11]))


def on_policy_batch(env, **settings):
    algorithm = {"name": "ppo", "batch": 256, "minibatch": 64, "lr": 0.01} | settings
    learner, rollout = build(experiment(env, algorithm))
    learner.update([rollout.run(learner.request())], 0)
    fragment = rollout.run(learner.request())
    return learner, fragment, learner.prepare([fragment])[0]


@pytest.mark.parametrize("mode", ["learned", "constant", "uniform", "normal"])
def test_workers_learners_and_torch_agree_on_log_probabilities(mode):
    learner, fragment, batch = on_policy_batch("tiny:Mixed", std_mode=mode)
    policy = learner.evaluate(batch)[0]
    parts = [Normal(policy.output[:, 0], policy.log_std.exp()[..., 0])]
    parts += [Categorical(logits=policy.output[:, span]) for span in (slice(1, 3), slice(3, 6))]
    expected = sum(part.log_prob(batch.choice[:, i]) for i, part in enumerate(parts)).detach()
    np.testing.assert_allclose(fragment.extras["log_prob"].T.ravel(), expected, atol=1e-4)
    np.testing.assert_allclose(batch.log_prob, expected, atol=1e-4)
    torch.testing.assert_close(policy.entropy(), sum(part.entropy() for part in parts))


@pytest.mark.parametrize(("mode", "spread"), [("uniform", 0.3 / 3**0.5), ("normal", 0.3)])
def test_a_drawn_deviation_holds_for_one_episode(mode, spread):
    algorithm = {"name": "ppo", "batch": 4000, "std_mode": mode, "std_spread": 0.3}
    learner, rollout = build(experiment(algorithm=algorithm))
    factors = rollout.run(learner.request()).extras["std_factor"].reshape(100, 5, 8)
    assert np.ptp(factors, axis=1).max() == 0
    assert (factors.mean(), factors.std()) == pytest.approx((1, spread), rel=0.1)


def test_trpo_fills_its_trust_region():
    learner, _, batch = on_policy_batch("tiny:Echo", name="trpo", max_kl=0.02, fisher_share=1.0)

    def normal():
        policy = learner.evaluate(batch)[0]
        return Normal(policy.output.detach(), policy.log_std.detach().exp())

    before, reported = normal(), learner.improve(batch, 1.0)["kl"]
    assert reported == pytest.approx(kl_divergence(before, normal()).mean().item(), rel=1e-3)
    assert 0.008 < reported <= 0.02


def linear_learner(env, **algorithm):
    """A learner with no hidden layers, and one transition: x = 1, reward 1, next x = 2."""
    learner, _ = build(experiment(env, algorithm, policy={"hidden": []}))
    one = T([1.0])
    return learner, Batch(T([[1.0]]), T([[0.0]]), one, 0.5 * one, T([[2.0]]), one, T([[]]))


@torch.no_grad()
def target(learner, batch):
    return learner.targets(batch, learner.propose(batch))


def assign(weights, name, weight, bias):
    for key, value in ((f"{name}.out.weight", weight), (f"{name}.out.bias", bias)):
        weights[key].copy_(T(value, dtype=torch.float32).view_as(weights[key]))


def test_td3s_target_is_the_lower_critic_at_the_clipped_noisy_action():
    learner, batch = linear_learner("tiny:Echo", name="td3", target_noise=0.1)
    learner.noise = lambda rows: T([[10.0]])
    assign(learner.actor_target.weights, "actor", [0], [np.arctanh(0.5)])
    assign(learner.critic_target.weights, "critic", [[1, 4], [3, -4]], [0, 0])
    # The action is 0.5 + 0.25, so the critics give 2 + 3 and 6 - 3.
    assert target(learner, batch).item() == pytest.approx(1 + 0.5 * 3)


def test_sacs_target_adds_the_entropy_bonus():
    learner, batch = linear_learner("tiny:Echo", name="sac", temperature=0.2)
    learner.noise = lambda rows: T([[0.0]] * rows)
    assign(learner.actor_parameters.frozen, "actor", [0, 0], [np.arctanh(0.6), np.log(0.5)])
    assign(learner.critic_target.weights, "critic", [[1, 5], [3, 0]], [0, 0])
    # The density at the mean is 1 / (0.5 sqrt(2 pi)) / (1 - 0.36), and the critics give 5 and 6.
    surprise = np.log(0.5 * np.sqrt(2 * np.pi) * 0.64)
    assert target(learner, batch).item() == pytest.approx(1 + 0.5 * (5 + 0.2 * surprise))


@pytest.mark.parametrize(("double", "dueling", "value"), [(0, 0, 8), (1, 0, 2), (1, 1, 7)])
def test_dqns_target(double, dueling, value):
    settings = {"name": "dqn", "double": bool(double), "dueling": bool(dueling)}
    learner, batch = linear_learner("tiny:Recall", **settings)
    state_value = [5] * dueling
    assign(learner.actor_parameters.frozen, "actor", [3, 1, *state_value], [0] * (2 + dueling))
    assign(learner.network_target.weights, "actor", [1, 4, *state_value], [0] * (2 + dueling))
    # At x = 2 the trained network prefers action 0. The target gives 2 and 8, or 10 - 3 and 10 + 3.
    assert learner.targets(batch, None).item() == pytest.approx(1 + 0.5 * value)


@pytest.mark.parametrize(("dueling", "memory"), [(False, "none"), (True, "none"), (True, "gru")])
def test_dqns_gradient_is_that_of_the_huber_loss(dueling, memory):
    algorithm = {"name": "dqn", "warmup": 0, "batch": 32, "dueling": dueling, "sequence": 4}
    learner, rollout = build(experiment("tiny:Match", algorithm, policy={"memory": memory}))
    learner.update([rollout.run(learner.request())], 0)
    _, batch = next(learner.batches(1, 0))
    batch, parameters = batch._replace(reward=3 * batch.reward), learner.actor_parameters
    features, after = learner._recall(parameters.weights, batch)
    values = learner._values(learner.actor.network.dense(learner.ops, parameters.weights, features))
    pair = values.gather(1, batch.choice.long())[:, 0], learner.targets(batch, after)
    loss = torch.nn.functional.huber_loss(*pair, reduction="none").dot(batch.weight)
    expected, parameters.step = parameters.gradient(loss), lambda *_: None
    learner.learn(batch)
    torch.testing.assert_close(parameters.grad, expected)


@pytest.mark.parametrize("env", ["tiny:Echo", "tiny:SpotDial"])
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_written_out_gradients_are_those_of_the_papers_losses(name, env):
    algorithm = {"name": name, "warmup": 0, "batch": 32, "collect": 16, "lr": 0.01}
    learner, rollout = build(
        experiment(env, algorithm, policy={"hidden": [8], "layer_norm": True, "skip": True})
    )
    learner.update([rollout.run(learner.request())], 0)
    _, batch = next(learner.batches(1, 0))
    noise, ops = learner.noise(32), learner.ops
    learner.noise = lambda rows: noise.repeat(rows // 32, 1)
    actor, critics = learner.actor_parameters, learner.critic_parameters

    def q(action):
        features = torch.cat((learner.critic.encode(ops, critics.weights, batch.x), action), 1)
        return learner.critic.dense(ops, critics.weights, features).squeeze(2)

    critic_loss = 0.5 * (q(batch.choice) - target(learner, batch)).square().mean(dim=1).sum()
    output = learner.actor.network(ops, actor.weights, batch.x)[0]
    if name == "sac":
        normal = Normal(output[:, :1], output[:, 1:].exp())
        action = (normal.mean + normal.stddev * noise).tanh()
        log_prob = TransformedDistribution(normal, TanhTransform()).log_prob(action)[:, 0]
        actor_loss = (learner.temperature.flat.exp() * log_prob - q(action).amin(dim=0)).mean()
    else:
        actor_loss = -q(output.tanh())[0].mean()
    expected = [critics.gradient(critic_loss), actor.gradient(actor_loss)]
    actor.step = critics.step = lambda lr: None
    learner.learn(batch)
    torch.testing.assert_close([critics.grad, actor.grad], expected, atol=1e-4, rtol=1e-3)


def test_the_greedy_policy_is_a_running_mean_and_the_exploring_one_is_not():
    algorithm = {"name": "sac", "warmup": 0, "collect": 8, "update_ratio": 1 / 8, "average": 4}
    learner, rollout = build(experiment(algorithm=algorithm))
    key, expected = "actor.out.weight", learner.policy().weights["actor.out.weight"]
    for _ in range(5):
        learner.update([rollout.run(learner.request())], 0)
        newest = learner.actor_parameters.arrays()[key]
        expected = 0.75 * expected + 0.25 * newest
    np.testing.assert_allclose(learner.policy().weights[key], expected, atol=1e-7)
    np.testing.assert_array_equal(learner.request().policy.weights[key], newest)


def test_ars_steps_along_its_best_directions():
    algorithm = {"name": "ars", "lr": 0.1, "noise": 0.5, "elite": 0.5}
    learner, _ = build(experiment(algorithm=algorithm, policy={"hidden": []}, envs=4))
    learner.tell(np.array([[0.5, 1], [-0.5, -1], [1, 0], [-1, 0]]), np.array([3.0, 7, 5, 6]), 0)
    # The first pair is best. Its direction is (1, 2), its returns differ by -4 and deviate by 2.
    np.testing.assert_allclose(learner.mean, [-0.2, -0.4])


@pytest.mark.parametrize("noise", ["gaussian", "uniform", "ou"])
def test_action_noise_has_its_deviation_and_correlation(noise):
    algorithm = {"name": "ddpg", "noise": noise, "noise_scale": 0.2, "warmup": 0, "collect": 8000}
    learner, rollout = build(experiment("Pendulum-v1", algorithm))
    choice = rollout.run(learner.request()).choice[..., 0]
    assert choice.std() == pytest.approx(0.2, rel=0.08)
    assert (np.abs(choice).max() < 0.37) == (noise == "uniform")
    correlation = np.corrcoef(choice[1:].ravel(), choice[:-1].ravel())[0, 1]
    assert correlation == pytest.approx(0.85 * (noise == "ou"), abs=0.04)


@pytest.mark.parametrize("ratio", [0.3, 2])
def test_updates_keep_their_ratio_to_steps(ratio):
    algorithm = {"name": "ddpg", "warmup": 20, "collect": 8, "batch": 4, "update_ratio": ratio}
    learner, rollout = build(experiment(algorithm=algorithm))
    for _ in range(9):
        learner.update([rollout.run(learner.request())], 0)
    assert learner.updates == int((72 - 20) * ratio)

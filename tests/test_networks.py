"""One definition of a network must give the same numbers in NumPy, torch and ONNX."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from rollyard.algorithms.network import Network, PolicySettings
from rollyard.algorithms.normalizer import Moments, Normalizer
from rollyard.algorithms.onnx_ops import to_onnx
from rollyard.algorithms.ops import NUMPY
from rollyard.algorithms.parameters import Parameters
from rollyard.algorithms.policy import Actor, NetworkPolicy
from rollyard.algorithms.tape import Tape, taped
from rollyard.algorithms.torch_ops import TorchOps
from rollyard.envs.spec import ActionLayout, ObservationLayout

CPU = torch.device("cpu")
TORCH = TorchOps(CPU)
VECTOR = ObservationLayout.of(spaces.Box(-1, 1, (3,)))
OBSERVATIONS = [
    spaces.Box(-5, 5, (3,)),
    spaces.Box(0, 255, (14, 9, 3), np.uint8),
    spaces.Dict(a=spaces.Box(0, 255, (2, 8, 8), np.uint8), b=spaces.Discrete(3)),
    spaces.Box(0, 255, (9, 9), np.uint8),
]
ACTIONS = [
    spaces.Box(np.float32([0, -np.inf, 2]), np.float32([5, np.inf, np.inf])),
    spaces.Discrete(4, start=-1),
    spaces.Tuple((spaces.MultiBinary(2), spaces.Box(-3, 1, (2, 2)))),
]
LAYERS = {
    "hidden": st.lists(st.integers(3, 9), max_size=2),
    "activation": st.sampled_from(["tanh", "relu", "elu", "silu"]),
    "layer_norm": st.booleans(),
    "skip": st.booleans(),
}
POLICIES = st.fixed_dictionaries(
    LAYERS | {"history": st.integers(1, 3), "memory": st.sampled_from(["none", "gru", "lstm"])}
)


def random_weights(network, members=None):
    rng = np.random.default_rng(0)
    weights = network.initial_weights(rng, 1.0, 1.0, members)
    return {k: v + np.float32(0.1) * rng.standard_normal(v.shape, "f") for k, v in weights.items()}


@given(POLICIES, st.sampled_from(OBSERVATIONS), st.sampled_from(ACTIONS), st.booleans())
def test_numpy_torch_and_onnx_agree(settings, observation_space, action_space, squash):
    layout, actions = ObservationLayout.of(observation_space), ActionLayout.of(action_space)
    actor = Actor(PolicySettings(**settings), layout, actions, "tanh" if squash else "clip")
    observation_space.seed(0)
    samples = [spaces.flatten(observation_space, observation_space.sample()) for _ in range(20)]
    steps, normalizer = np.array(samples, np.float32).reshape(4, 5, -1), Normalizer(layout, True)
    normalizer.update(steps.reshape(20, -1))
    policy = NetworkPolicy(actor, random_weights(actor.network) | normalizer.weights())
    policy = NetworkPolicy.from_state(policy.state())
    session = onnxruntime.InferenceSession(to_onnx(policy, {}))
    tensors = {name: torch.tensor(value) for name, value in policy.weights.items()}
    state = np.zeros((5, actor.state_size), np.float32)
    for obs in steps:
        action, next_state, _ = policy.act(obs, state)
        assert all(map(action_space.contains, actions.members(action_space, action)))
        feed = {"obs": obs.reshape(5, *layout.shape)} | ({"state": state} if state.size else {})
        exported, *memory = session.run(None, feed)
        np.testing.assert_allclose(exported.reshape(5, -1), action, atol=2e-5)
        np.testing.assert_allclose(memory or [state], [next_state], atol=1e-5)
        output = actor.forward(TORCH, tensors, torch.tensor(obs), torch.tensor(state))[0]
        expected = actor.forward(NUMPY, policy.weights, obs, state)[0]
        np.testing.assert_allclose(output, expected, atol=2e-5)
        state = next_state


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_memory_matches_torchs_cells(kind):
    network = Network("n", PolicySettings(memory=kind, memory_size=4), VECTOR, 1)
    weights, cell = random_weights(network), getattr(torch.nn, f"{kind.upper()}Cell")(3, 4)
    for ours, theirs in (("input", "ih"), ("hidden", "hh")):
        getattr(cell, f"weight_{theirs}").data = torch.tensor(weights[f"n.memory.{ours}.weight"].T)
        getattr(cell, f"bias_{theirs}").data = torch.tensor(weights[f"n.memory.{ours}.bias"])
    memory, reference = np.zeros((2, network.memory_size), np.float32), None
    for x in np.random.default_rng(1).standard_normal((3, 2, 3), "f"):
        hidden, memory = network.remember(NUMPY, weights, x, memory)
        reference = cell(torch.tensor(x), reference)
    expected = reference if kind == "gru" else reference[0]
    np.testing.assert_allclose(hidden, expected.detach(), atol=1e-6)


def test_history_starts_by_repeating_the_first_observation():
    actor = Actor(PolicySettings(history=3), VECTOR, ActionLayout.of(ACTIONS[1]))
    weights, state, seen = Normalizer(VECTOR, True).weights(), np.zeros((1, 7), "f"), []
    for value in (1, 2, 3, 4):
        x, state = actor.inputs(NUMPY, weights, np.full((1, 3), value, "f"), state)
        seen.append(x[0, ::3].tolist())
    assert seen == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [2, 3, 4]]


@given(st.fixed_dictionaries(LAYERS), st.sampled_from([None, 1, 3]), st.sampled_from([1, 4]))
def test_the_tape_gives_autograds_gradients(settings, members, outputs):
    network = Network("n", PolicySettings(**settings), VECTOR, outputs)
    parameters = Parameters(random_weights(network, members), CPU)
    x = torch.randn(6, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    output = network.dense(TORCH, parameters.weights, x)
    (at_input,) = torch.autograd.grad(output.sin().sum(), x, retain_graph=True)
    expected = parameters.gradient(output.sin().sum())

    taped(network, parameters.weights, x).sin().sum().backward()
    torch.testing.assert_close(parameters.grad, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(x.grad, at_input, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        some = Tape(network, parameters.frozen, x).backward(output.cos(), slice(1, None))
    torch.testing.assert_close(some, at_input[:, 1:], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("members", [None, 2])
@pytest.mark.parametrize("allowed", [True, False])
def test_bfloat16_gradients_are_within_a_percent(monkeypatch, members, allowed):
    monkeypatch.setattr("rollyard.algorithms.tape.HAS_BFLOAT16", True)
    settings = PolicySettings(hidden=[256, 256], skip=True, bfloat16=allowed)
    network = Network("n", settings, VECTOR, 2, extra=253)
    initial = network.initial_weights(np.random.default_rng(0), 1, 1, members)
    parameters = Parameters(initial, CPU)
    x = torch.randn(128, 256, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = network.dense(TORCH, parameters.weights, x).square().sum()
    (at_input,) = torch.autograd.grad(loss, x, retain_graph=True)
    expected = parameters.gradient(loss)

    taped(network, parameters.weights, x).square().sum().backward()
    for found, exact in ((parameters.grad, expected), (x.grad, at_input)):
        miss = (found - exact).norm() / exact.norm()
        assert 1e-4 < miss < 0.01 if allowed else miss < 1e-5


def test_parameters_step_like_torchs_adam_with_clipping():
    start = np.float32([1, -2, 3])
    ours, theirs = Parameters({"w": start}, CPU), torch.tensor(start, requires_grad=True)
    optimizer = torch.optim.Adam([theirs], lr=0.3)
    for _ in range(20):
        ours.descend(ours.weights["w"].pow(4).sum(), 0.3, max_norm=2.0)
        optimizer.zero_grad()
        theirs.pow(4).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 2.0)
        optimizer.step()
    torch.testing.assert_close(ours.flat, theirs.detach(), atol=1e-5, rtol=0)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6).filter(any))
def test_running_moments_equal_those_of_all_the_data(sizes):
    data, moments = np.random.default_rng(0).normal(1000, 0.01, (sum(sizes), 2)), Moments(2)
    for part in np.split(data, np.cumsum(sizes)):
        moments.update(part)
    np.testing.assert_allclose(moments.mean, data.mean(axis=0))
    np.testing.assert_allclose(moments.variance, data.var(axis=0), rtol=1e-6, atol=1e-18)

"""Latent encoders, their data, and the planners."""

from dataclasses import replace

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from rollyard.algorithms.experts import Random
from rollyard.algorithms.latent.controls import Controls
from rollyard.algorithms.latent.graph import Graph, successors
from rollyard.algorithms.latent.pixels import PixelLayer
from rollyard.algorithms.latent.walks import Walks, differences
from rollyard.algorithms.learner import Request
from rollyard.algorithms.onnx_ops import to_onnx
from rollyard.algorithms.registry import restore_policy
from rollyard.cluster import evaluate, export, load_experiment, load_policy, resume, train
from rollyard.cluster.session import inspect
from rollyard.envs.spec import Part
from rollyard.tracking.checkpoints import read_state, write_state
from rollyard.tracking.errors import UserError
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from support import assert_same, build, experiment, rows, score

SIDE = 8
SMALL = {"samples": 6000, "latent": 8, "features": 16, "hidden": [32], "inverse_hidden": [32, 32]}
SMALL |= {"batch": 128, "lr": 1e-2, "encoder_updates": 600}
PLANNING = {"name": "pclast", "map_size": 8, "map_hidden": [64, 64], "forward_hidden": [64, 64]}
PLANNING |= {"map_updates": 1200, "forward_updates": 800, "clusters": [4, 16]}
PLANNING |= {"planner": {"samples": 24, "iterations": 2}}


class Grid(gymnasium.Env):
    """A red pixel steps around a wall with one gap. A yellow one circles by itself."""

    picture = Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    observation_space = Dict({"goal": picture, "view": picture})
    action_space = Discrete(4)

    @classmethod
    def draw(cls, agent, other):
        picture = np.zeros(cls.picture.shape, np.uint8)
        picture[*divmod(other % SIDE**2, SIDE)] = (255, 255, 0)
        picture[*agent] = (255, 0, 0)
        return picture

    def _obs(self):
        view = self.draw(self.agent, self.phase + self.time)
        return {"goal": self.draw(self.goal, self.phase), "view": view}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.agent, self.goal = self.np_random.integers(SIDE, size=(2, 2))
        self.phase, self.time = self.np_random.integers(SIDE**2), 0
        return self._obs(), {}

    def step(self, action):
        to = (self.agent + [(0, 1), (0, -1), (1, 0), (-1, 0)][action]).clip(0, SIDE - 1)
        if to[0] == 0 or (to[1] < SIDE / 2) == (self.agent[1] < SIDE / 2):
            self.agent = to
        self.time += 1
        there = bool((self.agent == self.goal).all())
        return self._obs(), -1.0, there, self.time == 30, {"success": there}


def grid(**keys):
    return experiment("test_latent:Grid", SMALL | keys, stop={})


def finish(learner, rollout, updates=10**6):
    while updates and not learner.finished:
        request = learner.request()
        learner.update([rollout.run(request)] if request else [], 0.0)
        updates -= 1
    return learner


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    return train(grid(**PLANNING), out=tmp_path_factory.mktemp("latent") / "run")


def test_the_levels_find_the_way_round_a_wall(planned):
    assert (planned.stopped_by, planned.env_steps) == ("learner", SMALL["samples"])
    policy = load_policy(planned.run)
    levels = evaluate(planned.run, episodes=64)["success_rate"]
    assert levels > 0.85
    assert score(grid(**PLANNING), replace(policy, graphs=()), "success") < levels - 0.1
    with pytest.raises(UserError, match="ONNX cannot hold"):
        export(planned.run)


def test_resume_changes_the_planner_without_training(planned):
    resume(planned.run, ["algorithm.clusters=[6]", "algorithm.planner.horizon=3"])
    old, new = load_policy(planned.run), load_policy(planned.run, "last")
    assert [len(graph.centres) for graph in new.graphs] == [6]
    assert new.planner == old.planner.model_copy(update={"horizon": 3})
    assert_same(dict(old.forward), dict(new.forward))


@pytest.mark.parametrize(
    ("keys", "probe"),
    [
        ({"name": "acro"}, LinearRegression()),
        # Among so few states, neighbours reveal the faintest trace. Quantization leaves none.
        (
            {"name": "ac_state", "bottleneck": {"groups": 4}, "encoder_updates": 1000},
            KNeighborsRegressor(3),
        ),
    ],
)
def test_the_latent_holds_the_agent_and_not_the_distractor(keys, probe):
    encoder = finish(*build(grid(**keys))).policy().encoder()
    rng = np.random.default_rng(0)
    agents, others = rng.integers(SIDE, size=(1000, 2)), rng.integers(SIDE**2, size=1000)
    views = np.array(list(map(Grid.draw, agents, others))).reshape(1000, -1)
    codes, places = encoder.codes(views), np.column_stack((agents, *divmod(others, SIDE)))
    guess = probe.fit(codes[::2], places[::2]).predict(codes[1::2])
    shares = r2_score(places[1::2], guess, multioutput="raw_values")
    assert shares[:2].min() > 0.9
    assert shares[2:].max() < 0.1

    obs = np.hstack((views[:20], views[20:40]))
    features = restore_policy(encoder.state()).act(obs, np.zeros((20, 0)))[0]
    assert features.shape == (20, encoder.layouts[1].size) == (20, 16)
    exported = onnxruntime.InferenceSession(to_onnx(encoder, {}))
    np.testing.assert_allclose(exported.run(None, {"obs": obs.astype("f")})[0], features, atol=1e-3)


def test_prior_data_without_goals_or_pictures_gives_an_encoder():
    algorithm = SMALL | {"name": "acro", "samples": 0, "encoder_updates": 300}
    prior = {"expert": "random", "episodes": 8}
    result = train(experiment("Pendulum-v1", algorithm, stop={}, prior=prior), out="run")
    losses = [row["state_loss"] for row in rows("run")]
    # Guessing a uniform action without looking gives -0.05.
    assert result.env_steps == 0
    assert losses[-1] < -0.5
    assert load_policy("run").encoder().layouts[1].size == 8


def test_another_learner_trains_on_the_latent_and_is_exported_with_it(planned):
    train(experiment("test_latent:Grid", prior={"encoder": str(planned.run)}), out="run")
    policy = load_policy("run")
    assert policy.inner.layouts[0].size == 2 * (8 + 8)
    obs = np.array([Grid.draw((i // 5, i % 5), i) for i in range(40)]).reshape(20, -1)
    exported = onnxruntime.InferenceSession(export("run")).run(None, {"obs": obs.astype("f")})
    np.testing.assert_array_equal(exported[0], policy.act(obs, np.zeros((20, 0)))[0].ravel())


@pytest.mark.parametrize("updates", [2, 4, 5])
def test_a_restored_learner_goes_on_exactly(updates, tmp_path, monkeypatch):
    monkeypatch.setattr("rollyard.algorithms.latent.learner.STEPS_PER_UPDATE", 2)
    steps = dict.fromkeys(("encoder_updates", "map_updates", "forward_updates"), 3)
    data = grid(**PLANNING | steps | {"samples": 200, "bottleneck": {}})
    (first, rollout), (second, _) = build(data), build(data)
    write_state(tmp_path / "state", finish(first, rollout, updates).state())
    second.restore(read_state(tmp_path / "state"))
    assert_same(*(finish(learner, rollout).policy().arrays() for learner in (first, second)))


def test_nothing_is_learned_from_rewards_goals_or_measures():
    steps = dict.fromkeys(("encoder_updates", "map_updates", "forward_updates"), 3)
    data = grid(**PLANNING | steps | {"samples": 200})
    (first, rollout), (second, _) = build(data), build(data)
    fragment = rollout.run(first.request())
    goal, hidden = first.setup.env.observations.parts[0], {}
    for name in ("obs", "next_obs"):
        hidden[name] = getattr(fragment, name).copy()
        hidden[name][..., goal.span] = 0
    first.update([fragment], 0.0)
    second.update([replace(fragment, reward=fragment.reward * np.nan, episodes={}, **hidden)], 0.0)
    assert_same(*(finish(learner, None).policy().arrays() for learner in (first, second)))


@pytest.mark.parametrize("steps", [70, None])
def test_stored_pairs_are_steps_of_one_episode(steps):
    learner, rollout = build(grid(name="acro"))
    env = learner.setup.env
    view, controls = env.observations.parts[1], Controls(env.actions)
    fragment = rollout.run(Request(Random(env.observations, env.actions), steps))
    walks = Walks(view, controls)
    walks.add([fragment])
    views = walks.views.toarray() + walks.background
    obs, after, action = (
        x.swapaxes(0, 1)[fragment.valid.T]
        for x in (fragment.obs, fragment.next_obs, fragment.action)
    )
    np.testing.assert_array_equal(views[walks.steps], obs[:, view.span])
    np.testing.assert_array_equal(views[walks.steps + 1], after[:, view.span])
    np.testing.assert_array_equal(walks.controls[walks.steps].argmax(axis=1), action[:, 0])
    first, gaps = walks.pairs(np.random.default_rng(0), 500, np.ones(5))
    assert set(gaps) == {1, 2, 3, 4, 5}
    assert all(set(range(a, a + k)) <= set(walks.steps) for a, k in zip(first, gaps, strict=True))


@given(
    st.sampled_from([(9, 30), (12, 9, 3), (3, 9, 12), (7,)]),
    st.integers(1, 3),
    st.sampled_from([(), (4,), (24, 6)]),
)
def test_the_sparse_layer_is_a_dense_linear_one(shape, filters, pyramid):
    rng, view = np.random.default_rng(0), Part("view", 0, shape, len(shape) > 1)
    background = rng.integers(256, size=np.prod(shape), dtype=np.uint8)
    views = np.where(rng.random((6, len(background))) < 0.2, background[::-1], background)
    layer = PixelLayer(view, differences(views, background), 4, filters, pyramid)
    weights = {
        k: torch.tensor(x, dtype=torch.float32) for k, x in layer.initial_weights(rng).items()
    }
    expected = (views - background.astype(float)) @ layer.matrix(weights)
    np.testing.assert_allclose(layer(weights, np.arange(6)), expected, atol=1e-5)
    # A linear function is its gradient times its argument.
    own = weights["pixels.own"].requires_grad_()
    total = layer(weights, np.arange(6)).sum()
    rest = layer(weights | {"pixels.own": 0 * own}, np.arange(6)).sum()
    slope = (torch.autograd.grad(total, own)[0] * own).sum()
    assert slope.item() == pytest.approx((total - rest).item(), abs=1e-5)


def test_routes_avoid_unlikely_edges_unless_there_is_no_other():
    counts = np.array([[0, 99, 1, 0, 0], [50, 0, 50, 0, 0], [0, 99, 0, 1, 0], [0] * 5, [0] * 5])
    assert successors(counts)[0].tolist() == [0, 1, 1, 1, 4]
    assert successors(counts)[2].tolist() == [1, 1, 2, 3, 4]
    graph = Graph(np.arange(5.0)[:, None], successors(counts))
    waypoints = graph.waypoint(np.array([[0.1], [1.1], [2.1]]), np.full((3, 1), 2.2))
    assert waypoints.ravel().tolist() == [1, 2.2, 2.2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (experiment("Pendulum-v1", {"name": "pclast"}), "algorithm.goal"),
        (grid(name="acro", goal="none"), "algorithm.view: name one"),
        (grid(name="acro", view="veiw"), "view"),
        (grid(name="ac_state", latent=12), "algorithm.bottleneck.groups"),
        (grid(name="pclast", clusters=[64, 16]), "coarsest"),
        (grid(name="acro", samples=0), "algorithm.samples"),
    ],
)
def test_mistakes_are_refused(data, message):
    with pytest.raises(UserError, match=message):
        inspect(load_experiment(data))

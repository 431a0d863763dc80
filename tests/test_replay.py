import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rollyard.algorithms.off_policy.priorities import SumTree
from rollyard.algorithms.off_policy.replay import Replay
from rollyard.algorithms.off_policy.settings import DqnSettings
from rollyard.envs.fragment import Fragment
from rollyard.envs.recipe import EnvRecipe
from support import TESTS, build, experiment

SPEC = EnvRecipe("tiny:Counter", directory=TESTS).make(1).describe()
STEPS = st.lists(st.sampled_from(["on"] * 4 + ["terminated", "truncated", "gap"]), min_size=1)


def fragment(start, kinds, fresh, lane):
    """One environment's steps, whose observation and reward are the step's number."""
    numbers = np.arange(start, start + len(kinds), dtype=np.float32)[:, None, None]
    flags = [np.equal(kinds, kind)[:, None] for kind in ("terminated", "truncated", "gap")]
    arrays = (numbers, numbers[..., :0], numbers, numbers, numbers[..., 0], numbers + 0.5)
    return Fragment(*arrays, flags[0], flags[1], ~flags[2], fresh, lane)


@given(st.lists(st.tuples(STEPS, st.booleans()), min_size=1, max_size=8), st.integers(1, 4))
def test_n_step_returns_match_a_plain_list_across_fragments_gaps_and_wrapping(parts, n):
    replay = Replay(DqnSettings(name="dqn", buffer=14, n_step=n, gamma=0.5), SPEC, 2, 0)
    replay.add(fragment(-9, ["terminated"], True, 0))
    kinds, breaks = [], set()
    for steps, fresh in parts:
        breaks |= {len(kinds)} if fresh else set()
        replay.add(fragment(len(kinds), steps, fresh, 1))
        kinds += steps
    kept = [t for t, kind in enumerate(kinds) if kind != "gap"][-7:]
    drawn = replay.transitions(replay.pick(300, np.random.default_rng(0), 0)[0], None)
    assert set(drawn.obs[:, 0]) == {-9, *kept}
    for row in np.flatnonzero(drawn.obs[:, 0] >= 0):
        first = last = int(drawn.obs[row, 0])
        while last - first < n - 1 and kinds[last] == "on" and last + 1 in set(kept) - breaks:
            last += 1
        assert drawn.reward[row] == sum(t * 0.5 ** (t - first) for t in range(first, last + 1))
        assert drawn.discount[row] == 0.5 ** (last + 1 - first) * (kinds[last] != "terminated")
        assert drawn.next_obs[row, 0] == last + 0.5


@given(st.integers(1, 5000))
def test_the_sum_tree_inverts_the_cumulative_sum(size):
    rng, tree = np.random.default_rng(size), SumTree(size)
    priorities = rng.exponential(size=size) * (rng.random(size) < 0.5)
    priorities[size // 2] = 1
    tree.set(np.arange(size), priorities)
    quantiles = rng.random(50)
    expected = priorities.cumsum().searchsorted(quantiles * priorities.sum(), side="right")
    np.testing.assert_array_equal(tree.find(quantiles), expected)
    assert priorities[tree.find(np.array([0.0, 1.0]))].all()


def test_priorities_set_frequencies_and_importance_weights():
    settings = DqnSettings(name="dqn", prioritized=True, priority_exponent=0.5, buffer=8)
    replay = Replay(settings, SPEC, 1, 0)
    replay.add(fragment(0, ["on"] * 3, True, 0))
    replay.prioritize(np.arange(3), np.array([1.0, -4, 25]))
    rows, weights = replay.pick(800, np.random.default_rng(0), progress=1.0)
    np.testing.assert_allclose(np.bincount(rows), [100, 200, 500], atol=1)
    np.testing.assert_allclose(weights, np.array([1, 1 / 2, 1 / 5])[rows], rtol=1e-4)


def test_hindsight_goals_come_from_the_episodes_future_with_matching_rewards():
    algorithm = {"name": "sac", "hindsight": 0.8, "collect": 240, "warmup": 1000}
    data = experiment("rollyard/ArmReach-v0", algorithm, envs=2, env_args={"sparse": True})
    learner, rollout = build(data)
    steps = rollout.run(learner.request())
    learner.update([steps], 0)
    rows, _ = learner.replay.pick(2000, learner.rng, 0)
    drawn = learner.replay.transitions(rows, learner.rng)
    lanes, times = np.divmod(rows, 500_000)
    goal = drawn.obs[:, 3:6]
    swapped = (goal != steps.obs[times, lanes, 3:6]).any(axis=1)
    assert swapped.mean() == pytest.approx(0.8, abs=0.03)
    for lane, t, wanted in zip(lanes[swapped], times[swapped], goal[swapped], strict=True):
        assert wanted.tolist() in steps.next_obs[t : t - t % 60 + 60, lane, :3].tolist()
    offset = goal - drawn.next_obs[:, :3]
    np.testing.assert_allclose(drawn.next_obs[:, 6:9], offset, atol=1e-6)
    reached = np.linalg.norm(offset, axis=1) < 0.01
    np.testing.assert_array_equal(drawn.reward[swapped], reached[swapped] - 1.0)

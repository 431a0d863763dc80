"""The tasks that are seen as pictures."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import rollyard.envs  # noqa: F401 - registers the ids
from hypothesis import given
from hypothesis import strategies as st
from rollyard.envs.pixels.maze import pixel_maze
from rollyard.envs.pixels.points import MAZES, Walls, cells
from rollyard.envs.pixels.reach import HIGH, LOW, STRIDE, pixel_reach
from scipy import ndimage

WALLS = {name: Walls(name) for name in MAZES}


@pytest.mark.parametrize(
    ("maze", "start", "shift", "end"),
    [
        ("hallway", (0.4, 0.2), (0.2, 0.1), (0.49, 0.25)),
        ("hallway", (0.49, 0.2), (0.2, 0.2), (0.49, 0.2)),
        ("hallway", (0.49, 0.2), (0, 0.1), (0.49, 0.3)),
        ("hallway", (0.4, 0.5), (0.2, 0), (0.6, 0.5)),
        ("rooms", (0.2, 0.85), (0.1, 0), (0.3, 0.85)),
        ("rooms", (0.2, 0.8), (0.1, 0), (0.24, 0.8)),
        ("spiral", (0.9, 0.1), (0.2, -0.2), (0.99, 0)),
    ],
)
def test_a_point_stops_at_the_first_wall(maze, start, shift, end):
    np.testing.assert_allclose(WALLS[maze].move(np.array([start]), np.array([shift]))[0], end)


@given(st.sampled_from(sorted(MAZES)), st.integers(0, 10**6))
def test_moves_agree_with_tiny_steps(maze, seed):
    walls, rng = WALLS[maze], np.random.default_rng(seed)
    start, shift = rng.choice(walls.free, 20), rng.uniform(-0.2, 0.2, (20, 2))
    path = np.linspace(start, (start + shift).clip(0, 0.99), 1000, axis=1)
    blocked = np.zeros(path.shape[:2], bool)
    for ends in np.array(MAZES[maze]):
        blocked |= (np.abs(path - path.clip(ends.min(0), ends.max(0))) < 0.009).all(axis=2)
    expected = path[range(20), np.where(blocked.any(axis=1), blocked.argmax(axis=1), -1)]
    end = walls.move(start, shift)
    assert np.abs(end - expected).max() < 0.0053
    assert not walls.solid[*cells(end).T].any()


@pytest.mark.parametrize(("maze", "floor"), [("hallway", 0.31), ("rooms", 0.29), ("spiral", 0.27)])
def test_a_straight_line_succeeds_as_seldom_as_is_known(maze, floor):
    assert ndimage.label(~WALLS[maze].solid)[1] == 1
    rng = np.random.default_rng(0)
    point, goal = rng.choice(WALLS[maze].free, (2, 3000))
    for _ in range(30):
        point = WALLS[maze].move(point, (goal - point).clip(-0.2, 0.2))
    assert np.mean(np.linalg.norm(point - goal, axis=1) < 0.03) == pytest.approx(floor, abs=0.03)


def test_the_pictures_show_the_goal_and_the_agent_and_no_walls():
    env = gymnasium.make("rollyard/PixelMaze-v0", maze="rooms")
    for seed in range(40):
        obs, _ = env.reset(seed=seed)
        (_, *goal), (_, *agent) = np.argwhere(obs)
        down, right = np.subtract(goal, agent) / 100
        if max(abs(down), abs(right)) < 0.2 and goal[1] // 25 == agent[1] // 25:
            obs, reward, terminated, _, info = env.step(np.array([right, -down]))
            assert (reward, terminated, info["success"]) == (0, True, True)
            np.testing.assert_array_equal(obs[0], obs[1])
            return
    pytest.fail("no start lay near its goal")


def test_distractors_move_and_ignore_actions():
    paths = []
    for action in (0.0, 0.1):
        env = pixel_maze(3, distractors=4)
        env.reset(seed=0)
        steps = [(env.advance(np.full((3, 2), action)), env.body.read()) for _ in range(30)]
        paths.append(np.array([readings["distractors"] for _, readings in steps]))
    np.testing.assert_array_equal(*paths)
    assert np.ptp(paths[0], axis=0).mean() > 0.3
    assert 0 <= paths[0].min() < paths[0].max() <= 0.99
    assert steps[-1][0][0][0, 1].any(axis=2).sum() == 5
    assert steps[-1][0][3].all()


def test_the_arm_matches_its_goal_picture_in_the_goal_pose():
    with closing(pixel_reach(2)) as env:
        first, _ = env.reset(seed=0)
        start, goal = np.stack(
            [np.random.default_rng(s).uniform(LOW, HIGH, (2, 3)) for s in (0, 1)], 1
        )
        for _ in range(20):
            obs, _, _, truncated = env.advance((goal - start) / (20 * STRIDE))
        assert truncated.all()
        assert env.measures()["success"].all()
        before, after = (np.abs(x[:, 0] - x[:, 1].astype(int)).sum() for x in (first, obs))
        assert after < before / 3

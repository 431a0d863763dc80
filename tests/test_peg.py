"""The peg's two simulators against known answers and each other, and the task's rules."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import rollyard.envs  # noqa: F401 - registers the id
from rollyard.envs.peg import checks
from rollyard.envs.peg.bullet import BulletPeg
from rollyard.envs.peg.exact import ExactPeg
from rollyard.envs.peg.factory import peg_insert
from rollyard.envs.peg.primitives import PUSH, SLIDE
from rollyard.envs.peg.wrist import STIFFNESS
from rollyard.tracking.errors import UserError

SCENES = [(ExactPeg, square, gap) for square in (False, True) for gap in (2e-5, 1e-4, 2e-4)]
SCENES += [(BulletPeg, False, 2e-4), (BulletPeg, True, 2e-5)]
DOWN = np.array([[0, 0, -1.0, 0, 0]])


def make(size=1, **arguments):
    env = peg_insert(size, **{"engine": "exact"} | arguments)
    return env, env.reset(seed=0)[0]


@pytest.mark.parametrize(("engine", "square", "clearance"), SCENES)
def test_a_peg_enters_only_within_the_clearance(engine, square, clearance):
    for miss, expected in ((2, False), (0.8, True)):
        entered, deepest = checks.entry(engine, square, clearance, miss)
        assert (entered == expected).all()
        assert deepest < clearance / 4


def test_pybullet_in_metres_has_a_hidden_chamfer():
    entered, deepest = checks.entry(lambda *x: BulletPeg(*x, scale=1), True, 1e-4, 2)
    assert entered.any() or deepest > 1e-4 / 4


@pytest.mark.parametrize(("engine", "square", "clearance"), SCENES)
def test_jamming_begins_at_whitney_s_moment(engine, square, clearance):
    case = 0.006, 0.3, 0.5
    expected = checks.tilted_whitney(*case, clearance) / checks.whitney(*case)
    shares = expected * np.array([0.95, 1.05, 1.2])
    stuck, deepest = checks.jamming(engine, square, clearance, case, shares)
    assert stuck.tolist() == [False, True, True]
    assert deepest < clearance / 4


def test_whitney_s_moment_is_the_balance_without_tilt():
    assert checks.whitney(0.004, 0.2, 0) == pytest.approx(0.01)
    case = 0.006, 0.3, 0.5
    assert checks.tilted_whitney(*case, 0) == pytest.approx(checks.whitney(*case))


@pytest.mark.parametrize("square", [False, True])
def test_random_pressing_stays_out_of_the_plate(square):
    assert checks.rummaging(ExactPeg, square, 2e-5, 16, 40) < 2e-5 / 4


def test_penetration_of_known_poses():
    poses = np.zeros((3, 6))
    poses[:, [0, 2]] = [[1e-3, -2e-5], [8e-5, -5e-3], [4e-5, -5e-3]]
    depths = checks.penetration(poses, 0 * poses, False, 1e-4)
    assert depths == pytest.approx([2e-5, 3e-5, 0], abs=1e-9)


@pytest.mark.parametrize("square", [False, True])
def test_both_engines_feel_the_same_on_a_tilted_plate(square):
    felt = []
    for engine in (ExactPeg, BulletPeg):
        with closing(engine(1, 0.1, square, 2e-4)) as body:
            start = [0, 0, 1e-3, 0, 0, 0, 2e-3, -1e-3, 1e-4, 0.02, -0.01, 0]
            body.reset(np.arange(1), np.array([start]))
            for x in (0, 0, -1e-3, -2e-3):
                body.step(np.array([[x, 0, -2e-3, 0, 0.02, 0, *STIFFNESS]]))
            felt.append(body.read())
    exact, bullet = felt
    assert exact["force"][0, 0] / exact["force"][0, 2] == pytest.approx(0.2, abs=0.03)
    assert bullet["force"][0, :3] == pytest.approx(exact["force"][0, :3], abs=0.3)
    assert bullet["force"][0, 3:] == pytest.approx(exact["force"][0, 3:], abs=0.004)
    assert bullet["pose"][0, :3] == pytest.approx(exact["pose"][0, :3], abs=6e-5)


def test_holes_fill_their_ranges_and_stay_out_of_the_observation():
    env, obs = make(400)
    hole = env.body.read()["hole"]
    offset, tilt = np.hypot(*hole[:, :2].T), np.degrees(np.hypot(*hole[:, 3:5].T))
    assert (offset.max(), tilt.max()) == pytest.approx((3e-3, 1.5), rel=0.01)
    assert (offset > 1.5e-3).mean() == pytest.approx(0.75, abs=0.06)
    assert (make(400, offset=0.003, hole=7)[1] == obs).all()
    assert obs[:, 5:10].std(axis=0) == pytest.approx([0.1] * 3 + [0.003] * 2, rel=0.15)


@pytest.mark.parametrize("sparse", [False, True])
def test_pushing_straight_down_succeeds_only_over_the_hole(sparse):
    for offset, success in ((0, True), (0.003, False)):
        env, _ = make(offset=offset, tilt=0, sparse=sparse)
        total, ended = 0.0, False
        while not ended:
            _, reward, (ended,), _, info = env.step(DOWN)
            total += reward[0]
        assert (info["success"][0], info["peak_force"][0] > 30) == (success, not success)
        assert total == success if sparse else (total > 1.9 if success else total < -1.8)


def test_the_force_limit_is_a_setting():
    env, _ = make(hole=1, force_limit=8)
    ended = [env.step(DOWN)[2][0] for _ in range(2)]
    assert ended == [False, True] and 8 < env.body.read()["peak_force"][0, 0] < 30


@pytest.mark.parametrize("engine", [ExactPeg, BulletPeg])
def test_each_instance_has_its_own_clearance(engine):
    with closing(engine(2, 0.1, False, 1e-4)) as body:
        start = np.tile(np.eye(12)[0] * 5e-5 + np.eye(12)[2] * 5e-4, (2, 1))
        body.set("clearance", np.arange(2), np.array([[2e-5], [2e-4]]))
        body.reset(np.arange(2), start)
        body.step(np.tile([5e-5, 0, -1e-3, 0, 0, 0, *STIFFNESS], (2, 1)))
        assert (body.read()["pose"][:, 2] < -3e-4).tolist() == [False, True]


def test_an_idle_episode_ends_after_20_seconds():
    env, _ = make()
    assert [env.step(0 * DOWN)[3][0] for _ in range(200)] == [False] * 199 + [True]


def test_stiffness_actions_scale_the_force():
    env, _ = make(
        2, actions="impedance", hole=1, tilt=0, randomize={"stiffness": {"scale": (1, 1)}}
    )
    for down in (-1, -0.5, 0, 0):
        env.step(np.array([[0, 0, down, 0, 0, soft, 0] for soft in (-1, 1)]))
    soft, hard = env.body.read()["force"][:, 2]
    assert hard / soft == pytest.approx(4, rel=0.01)


def test_discrete_moves_hold_the_pressing_force():
    env, _ = make(2, actions="discrete", hole=1)
    for _ in range(5):
        obs = env.step(np.array([[0], [2]]))[0]
    assert obs[:, 7] == pytest.approx([15, 10], abs=1)
    assert obs[:, 0] == pytest.approx([0, 2e-3], abs=7e-4)  # Friction drags it by 0.5 mm.


def test_each_primitive_takes_its_own_time():
    env, _ = make(2, actions="primitives", offset=0, tilt=0)
    actions = np.array([[0, 0, 1, 0, 0, 1, PUSH], [0, 0, 1, 0, 0, 1, SLIDE]])
    obs, reward, ended, _, info = env.step(actions)
    assert ended.tolist() == [True, False]
    assert info["insertion_seconds"][0] == pytest.approx(0.6)
    assert obs[1, 2] == pytest.approx(-8e-4, abs=3e-4)
    assert reward == pytest.approx([2.01, 0.14], abs=0.04)


def test_the_id_runs_in_pybullet_and_draws():
    with closing(gymnasium.make("rollyard/PegInsert-v0", render_mode="rgb_array")) as env:
        assert isinstance(env.unwrapped.batch.body, BulletPeg)
        env.reset(seed=0)
        before = env.render()
        env.step(DOWN[0])
        assert (env.render() != before).any()
    with pytest.raises(UserError, match=r"env_args\.clearance"):
        make(clearance=0.1)

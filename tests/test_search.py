"""A sweep's decisions, with scores from known functions in place of training."""

import itertools
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import Rig
from rollyard.algorithms.registry import ALGORITHMS
from rollyard.cluster.experiment import read_experiment
from rollyard.tracking.errors import TrainingError, UserError
from rollyard.tracking.ledger import Ledger, Trial, pareto_front
from rollyard.tracking.run import Run
from rollyard.tracking.settings import parse
from rollyard.tuning import sweep
from rollyard.tuning.planner import Planner
from rollyard.tuning.sampling import importance
from rollyard.tuning.schedules import passes_rung
from rollyard.tuning.settings import SearchSettings
from rollyard.tuning.space import Space
from rollyard.tuning.trial import Outcome, parameter_count, run_job
from support import assert_same, build, experiment

LR = {"algorithm.lr": {"loguniform": [1e-5, 1e-1]}}


def planner(search, ledger=None, **keys):
    settings = parse(SearchSettings, {"finalists": 0, "scheduler": "none"} | search)
    space = Space(read_experiment(experiment(**keys)), settings.space)
    return Planner(
        Run("."), settings, space, ledger or Ledger("id", settings.cost, settings.cost_limit)
    )


def play(plan, score, jobs=None):
    """Run jobs one at a time, and return them."""
    done = []
    for job in itertools.islice(iter(plan.next_job, None), jobs):
        value, cost = result if isinstance(result := score(job), tuple) else (result, None)
        plan.record(
            job.name, Outcome(None, job.pause.share == 1, {"return_mean": value}, cost=cost)
        )
        done.append(job)
    return done


def peak_at_1e_3(job):
    return -abs(np.log10(job.experiment.algorithm.lr) + 3)


def test_a_grid_covers_a_conditional_space_exactly_once():
    space = {
        "policy.hidden": {"layers": [0, 2], "width": [8, 4]},
        "policy.memory": {"choice": ["none", "gru", "lstm"]},
        "policy.memory_size": {"int": [2, 3], "when": {"policy.memory": ["gru", "lstm"]}},
    }
    jobs = play(planner({"method": "grid", "space": space}), lambda job: 0)
    found = [(p.hidden, p.memory, p.memory_size) for p in (job.experiment.policy for job in jobs)]
    layers = [[], [4], [8], [4, 4], [4, 8], [8, 4], [8, 8]]
    memories = [("none", 64), *itertools.product(("gru", "lstm"), (2, 3))]
    assert sorted(found) == sorted((hidden, *memory) for hidden in layers for memory in memories)


def test_the_algorithm_is_searched_with_each_ones_own_keys_and_defaults():
    space = {
        "algorithm.name": {"choice": ["ppo", "SAC"]},
        "algorithm.tau": {"choice": [0.5], "when": {"algorithm.name": "sac"}},
    }
    jobs = play(planner({"method": "grid", "space": space}), lambda job: 0)
    ppo, sac = sorted((job.experiment for job in jobs), key=lambda e: e.algorithm.name)
    assert (ppo.algorithm.lr, ppo.algorithm.minibatch, ppo.policy.activation) == (3e-3, 64, "tanh")
    assert (sac.algorithm.lr, sac.algorithm.tau, sac.policy.activation) == (1e-3, 0.5, "relu")


def test_searching_the_training_conditions_leaves_the_evaluation_alone():
    space = {"randomize.gain.scale.1": {"uniform": [1.5, 2]}, "env_args.sparse": {"choice": [True]}}
    rules = {"gain": {"scale": [0.9, 1.1]}}
    plan = planner({"trials": 3, "space": space}, env="rollyard/ArmReach-v0", randomize=rules)
    for job in play(plan, lambda job: 0):
        training, evaluation = job.experiment.recipe(), job.experiment.recipe(evaluation=True)
        assert training.args == {"sparse": True} and training.randomize["gain"]["scale"][1] >= 1.5
        assert (evaluation.args, evaluation.randomize) == ({}, rules)


SHOWN = {"prior": {"expert": "random", "episodes": 1}}
NEEDS = {
    "dqn": {"env": "tiny:Match"},
    "bc dagger rlpd ddpgfd cql": SHOWN,
    "jacobian curvature inverse local": {"env": "rollyard/SoftReach-v0"},
    "strain_pd backstepping": {"env": "rollyard/SoftShape-v0"},
    "spiral": {"env": "rollyard/PegInsert-v0", "env_args": {"engine": "exact"}},
    "dmp": {"env": "rollyard/PegInsert-v0", "env_args": {"engine": "exact"}}
    | {"prior": {"expert": "spiral", "episodes": 1}},
    "gps": {"env": "rollyard/PegInsert-v0", "env_args": {"engine": "exact"}, "envs": 40}
    | {"policy": {"privileged": "critic"}},
    "pilco mpc": {"env": "rollyard/LowCostArm-v0"},
    "qlearning sarsa dyna rmax texplore": {"env": "rollyard/LowCostArmDiscrete-v0"},
    "game": {"env": "rollyard/ArmTorque-v0"},
    "pclast": {"env": "rollyard/PixelMaze-v0"},
}


@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name != "random"])
def test_every_algorithm_brings_a_space_that_works(name):
    keys = next((keys for names, keys in NEEDS.items() if name in names.split()), {})
    space = planner({}, algorithm={"name": name}, **keys).space
    least = 1 if name in ("game", "mpc", "dyna", "rmax", "texplore") else 2
    assert len(space.dimensions) >= least and space.check()


def test_optuna_closes_in_on_a_peak_and_names_the_key_that_matters():
    plan = planner({"trials": 40, "space": LR | {"algorithm.clip": {"uniform": [0.1, 0.3]}}})
    play(plan, peak_at_1e_3)
    # Random values would miss by 1 on average.
    assert np.mean([trial.score for trial in plan.ledger.trials[20:]]) > -0.6
    assert importance(plan.space, plan.ledger.trials)["algorithm.lr"] > 0.6


@pytest.mark.parametrize("method", ["optuna", "random"])
def test_a_resumed_planner_makes_the_same_decisions(method):
    search = {"trials": 12, "method": method, "scheduler": "asha", "space": LR, "finalists": 2}
    whole = planner(search)
    expected = [(job.name, job.pause.share) for job in play(whole, peak_at_1e_3)]
    first = planner(search)
    jobs = play(first, peak_at_1e_3, 11)
    first.next_job()
    second = planner(search, Ledger.read(Run(".")))
    jobs += play(second, peak_at_1e_3)
    assert [(job.name, job.pause.share) for job in jobs] == expected
    assert second.ledger.trials == whole.ledger.trials
    assert len({trial.overrides["algorithm.lr"] for trial in whole.ledger.trials}) == 12


def test_asha_passes_the_best_third_and_with_a_cost_the_front():
    trials = [Trial(str(i), 0, {}, {}, scores=[float(i)]) for i in range(6)]
    assert [passes_rung(trial, trials, 3) for trial in trials] == [0, 0, 0, 0, 1, 1]
    for trial, cost in zip(trials, [9, 1, 5, 4, 9, 8], strict=True):
        trial.cost = cost
    assert [passes_rung(trial, trials, 3) for trial in trials] == [0, 1, 0, 1, 1, 1]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), unique=True))
def test_the_front_is_what_nothing_dominates(points):
    expected = [
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)
    ]
    assert pareto_front({point: point for point in points}) == sorted(expected)


def test_the_winner_respects_the_cost_limit():
    space = {"policy.hidden": {"layers": [1, 1], "width": [2, 4, 8, 16]}}
    search = {
        "method": "grid",
        "space": space,
        "cost": "parameters",
        "cost_limit": 30,
        "finalists": 1,
    }
    plan = planner(search)

    def wider_is_better(job):
        count = parameter_count(build(job.experiment)[0].policy())
        return count, count

    play(plan, wider_is_better)
    assert [trial.cost for trial in plan.ledger.front()] == [7, 13, 25, 49]
    assert [row["overrides"] for row in plan.ledger.standings()] == [{"policy.hidden": [8]}]


def test_optuna_trades_score_against_a_whole_number_cost():
    space = {"policy.hidden": {"layers": [1, 2], "width": [2, 4, 8]}}
    plan = planner({"trials": 12, "space": space, "cost": "parameters"})
    play(plan, lambda job: (sum(job.experiment.policy.hidden),) * 2)
    assert len(plan.ledger.trials) == 12 and len(plan.ledger.front()) > 2


def test_a_lucky_trial_is_reported_by_its_fresh_seeds():
    """The searched key has no effect, and a score is pure noise around 0."""
    plan = planner(
        {"trials": 40, "method": "random", "space": LR, "finalists": 2, "final_seeds": 9}
    )
    jobs = play(plan, lambda job: np.random.default_rng(job.experiment.seed).normal())
    assert not {job.experiment.seed for job in jobs[:40]} & {
        job.experiment.seed for job in jobs[40:]
    }
    winner = plan.ledger.standings()[0]
    low, high = winner["return_interval"]
    assert low < 0 < high < winner["search_score"]


def test_a_time_budget_ends_the_search():
    plan = planner({"seconds": 0.5, "method": "random", "space": LR})
    jobs = play(plan, lambda job: time.sleep(0.1) or 0)
    assert 1 <= len(jobs) <= 5 and plan.ledger.seconds >= 0.5


def test_finalists_take_nothing_from_a_time_budget_that_is_later_raised():
    search = {"seconds": 1, "method": "random", "space": LR, "finalists": 1}
    first = planner(search)
    play(first, lambda job: time.sleep(1 if "again" in job.name else 0.1) or 0)
    before = len(first.ledger.trials)
    second = planner(search | {"seconds": 3}, first.ledger)
    assert second.next_job().name == f"{before:03}"


def test_trials_that_reach_the_target_rank_first_by_their_steps():
    done = {"point": {}, "overrides": {}, "state": "finished"}
    trials = [
        Trial("never", 0, **done, scores=[5, 8, 10], env_steps=900),
        Trial("late", 0, **done, scores=[5, 29], env_steps=300, solved=True),
        Trial("cut", 0, {}, {}, "stopped", scores=[20]),
        Trial("early", 0, **done, scores=[27], env_steps=100, solved=True),
    ]
    assert [t.name for t in Ledger("id", trials=trials).ranked()] == [
        "early",
        "late",
        "never",
        "cut",
    ]


def test_the_stored_experiment_gives_the_same_trials():
    policy = {"critic": {"layer_norm": True}}
    space = planner({"space": LR}, policy=policy, algorithm="sac", workers="auto").space
    again = Space(space.stored(), space.dimensions)
    for overrides in ({"policy.hidden": [16]}, {"policy.critic.hidden.0": 7}):
        assert again.experiment(overrides, 0).to_dict() == space.experiment(overrides, 0).to_dict()


def test_trials_queue_for_a_shared_robot_but_not_for_emulators_of_their_own():
    keys = {"env": "rollyard/ArmReach-v0", "env_args": {"arm": "so101"}, "workers": 1}
    own = planner({"space": LR}, robots=["emulated:so101"], **keys)
    assert own.next_job() and own.next_job()
    with Rig() as rig:
        rig.arm()
        shared = planner({"space": LR}, robots=[rig.name], **keys)
        first = shared.next_job()
        assert shared.next_job() is None
        shared.record(first.name, Outcome(None, True, {"return_mean": 0}))
        assert shared.next_job().name == "001"


def test_a_busy_folder_stops_the_sweep_and_fails_no_trial():
    plan = planner({"trials": 1, "space": LR})
    job = plan.next_job()
    with Run(job.run.path).locked(), pytest.raises(TrainingError, match="Resume the sweep"):
        plan.record(job.name, run_job(job, lambda: None))
    assert Ledger.read(Run(".")).trials[0].state == "running"


def test_pbt_gives_weak_trials_a_strong_ones_state_and_nearby_values():
    space = LR | {"policy.hidden": {"layers": [1, 1], "width": [4, 8, 16, 32]}}
    plan = planner(
        {"trials": 4, "method": "random", "scheduler": "pbt", "rounds": 2, "space": space}
    )
    for _ in range(4):
        job = plan.next_job()
        plan.record(job.name, run_job(job, lambda: None))
    weak, *_, strong = sorted(plan.ledger.trials, key=lambda trial: trial.score)
    jobs = {job.name: job for job in iter(plan.next_job, None)}
    assert [t.copied for t in plan.ledger.trials] == [
        [(strong if t is weak else t).name] for t in plan.ledger.trials
    ]
    assert_same(*(jobs[trial.name].run.checkpoints.last()["learner"] for trial in (weak, strong)))
    assert weak.overrides["policy.hidden"] == strong.overrides["policy.hidden"]
    assert weak.overrides["algorithm.lr"] != strong.overrides["algorithm.lr"]
    outcome = run_job(jobs[weak.name], lambda: None)
    assert (outcome.finished, outcome.env_steps) == (True, 1024)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"trails": 3}, "nearest valid one is 'search.trials'"),
        (
            {"space": {"algorithm.lrr": {"uniform": [0.1, 1]}}},
            "nearest valid one is 'algorithm.lr'",
        ),
        (
            {"space": {"algorithm.lr": {"unifrom": [0.1, 1]}}},
            "is 'search.space.algorithm.lr.uniform'",
        ),
        ({"space": {"algorithm.lr": {"loguniform": [0, 1]}}}, "should be greater than 0"),
        (
            {"space": {"algorithm.gamma": {"uniform": [0.9, 1.1]}}},
            "algorithm.gamma: should be less",
        ),
        (
            {"space": {"algorithm.name": {"choice": ["ppo", "dqn"]}}},
            "dqn needs one discrete action",
        ),
        ({"space": {"eval.episodes": {"int": [1, 5]}}}, "a search cannot change eval"),
        ({"space": {"randomize.mass.range": {"choice": [[1, 2]]}}}, "unknown key 'randomize.mass'"),
        ({"space": {"seed": {"int": [1, 2], "when": {"x": 1}}}}, "unknown earlier key"),
        ({"space": LR, "method": "grid"}, "a grid needs choice, int or layers"),
        ({"space": {"algorithm.batch": {"loguniform": [512, 8192]}}}, "should be a valid integer"),
        ({"cost_limit": 5}, "cost_limit needs a cost"),
    ],
)
def test_a_mistaken_search_is_refused_before_anything_starts(tmp_path, search, message):
    with pytest.raises(UserError, match=message):
        sweep(experiment(search=search))
    assert not any(tmp_path.iterdir())


def test_a_finalist_that_succeeds_on_one_seed_only():
    figures = [{"return_mean": 2.0, "success_rate": 0.5, "error_mean": 0.1}, {"return_mean": 1.0}]
    repeats = [
        Trial(f"0-{i}", i, {}, {}, "finished", [x["return_mean"]], x, repeats="0")
        for i, x in enumerate(figures)
    ]
    trials = [Trial("0", 0, {}, {}, "finished", [3.0])]
    (row,) = Ledger("id", trials=trials, repeats=repeats, finalists=["0"]).standings()
    assert (row["return_mean"], row["success_rate"], row["error_mean"]) == (1.5, 0.25, 0.1)

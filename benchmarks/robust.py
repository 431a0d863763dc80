"""Robust control: known answers, and robust policies against their plain twins on the arm.

python benchmarks/robust.py [CASE ...] [--out FOLDER] [--seeds N ...] [--json]

The cases are known, sampled, game, brittleness and ppo. Runs that the folder already holds are not
repeated. All runs in this process, on one thread.
"""

import argparse
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise, product
from math import inf
from pathlib import Path

import numpy as np
from harness import run_cases, trained_here
from rollyard.algorithms.robust import mixed_h2_hinf, mixed_h2_hinf_from_samples
from rollyard.algorithms.robust.game import Game
from rollyard.cluster import evaluate_adversary, load_policy
from rollyard.cluster.worker import Evaluator
from rollyard.envs.pushed import PushModel
from rollyard.envs.recipe import EnvRecipe
from scipy.linalg import block_diag, expm, solve_continuous_are

A, B = np.array([[0.0, 1], [2, -1]]), np.array([[0.0], [1]])
D, Q, R, GAMMA = 0.5 * np.eye(2), np.eye(2), np.eye(1), 2.5
P_STAR = solve_continuous_are(A, np.hstack((B, D)), Q, block_diag(R, -(GAMMA**2) * np.eye(2)))
SEEDS, FORCE, DT = range(5000, 5032), 0.5, 0.02
ARM = EnvRecipe("rollyard/ArmTorque-v0")
CHANGES = {
    "40 g payload": {"link_mass/hand": {"offset": [0.04, 0.04]}},
    "motors 20% weaker": {"gain": {"range": [0.8, 0.8]}},
    "20 ms delay": {"action_delay": {"range": [0.02, 0.02]}},
}
"""Training has none of these. Its adversary pushes the tip, with at most `FORCE`."""
KNOCKS = {"push_force": {"range": [1.5, 1.5]}, "push_interval": {"range": [0.3, 0.3]}}


def known(options):
    mixed = mixed_h2_hinf(A, B, D, Q, R, GAMMA)
    errors = {"mixed, P": mixed.P - P_STAR, "mixed, K": mixed.K - B.T @ P_STAR}
    a, b, d = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]]), np.array([[0.1], [0]])

    def half_square(x):
        return 0.5 * np.vecdot(x, x)

    cart = PushModel(
        lambda x, u, v: x @ a.T + u @ b.T + v @ d.T,
        lambda x, u: half_square(x) + half_square(u),
        np.array([1.0, 0]),
        horizon=20,
        pushes=1,
        final_cost=half_square,
    )
    for penalty in (5, inf):
        value, gains = Q, []
        for _ in range(cart.horizon):
            ahead = value @ np.linalg.solve(Q + (b @ b.T - d @ d.T / penalty) @ value, a)
            value = Q + a.T @ ahead
            gains.insert(0, np.vstack((-b.T @ ahead, d.T @ ahead / penalty)))
        found = Game(cart, 1).solve(penalty)
        players = found.feedback.shape[1]
        errors[f"game at {penalty}, gains"] = found.feedback - np.array(gains)[:, :players]
        errors[f"game at {penalty}, value"] = found.cost - value[0, 0] / 2
    rows = [{"Answer": name, "Largest error": np.abs(x).max()} for name, x in errors.items()]
    yield "Against the Riccati equations", rows


def sampled(options, trials=20, seconds=1500, dt=0.002):
    """One trajectory for each trial, under K = [8, 4] and an Ornstein-Uhlenbeck signal."""
    rng, steps = np.random.default_rng(10), round(seconds / dt)
    held = expm(np.block([[A, B], [np.zeros((1, 3))]]) * dt)[:2].T
    path, signal = np.zeros((steps + 1, trials, 3)), np.zeros(trials)
    for now, following in pairwise(path):
        noise = dt**0.5 * rng.standard_normal((trials, 3))
        signal += noise[:, 2] - signal * dt
        now[:, 2] = 10 * signal - now[:, :2] @ (8, 4)
        following[:, :2] = now @ held + noise[:, :2] @ D.T
    rows, exact = [], B.T @ P_STAR
    for length in (100, seconds):
        errors = []
        for trial in path[: round(length / dt) + 1].swapaxes(0, 1):
            samples = trial[:, :2], trial[:-1, 2:], dt
            try:
                gain = mixed_h2_hinf_from_samples(*samples, D, Q, R, GAMMA, [8, 4]).K
            except ValueError:
                gain = inf
            errors.append(np.linalg.norm(gain - exact) / np.linalg.norm(exact))
        figures = {"Median": np.median(errors), "Worst": max(e for e in errors if e < inf)}
        figures = {f"{name}, %": round(100 * error, 1) for name, error in figures.items()}
        counts = {"Within 5%": int(sum(e < 0.05 for e in errors)), "Refused": errors.count(inf)}
        rows.append({"Seconds": length, **figures, **counts})
    yield f"Error of the sampled gain, in {trials} trials", rows


@dataclass(frozen=True)
class Pushed:
    """A policy whose arm is pushed along a direction, steadily or as a cosine."""

    policy: object
    direction: np.ndarray
    hertz: float

    @property
    def state_size(self):
        return 1 + self.policy.state_size

    def share(self, envs):
        return self

    def act(self, obs, state, rng):
        step = state[:, :1]
        action, rest, _ = self.policy.act(obs, state[:, 1:], rng)
        size = FORCE * np.cos(2 * np.pi * self.hertz * DT * step) / np.linalg.norm(self.direction)
        return action, np.hstack((step + 1, rest)), {"push": size * self.direction}


def costs(run):
    """The last policy's mean cost under each kind of disturbance, at the worst of its kind."""
    policy = load_policy(run, "last")

    def worst(policies, recipe=ARM):
        with closing(Evaluator(recipe)) as evaluator:
            return max(-np.mean(evaluator.play(p, SEEDS)["return"]) for p in policies)

    def attack(**keys):
        keys = {"adversary": keys | {"levels": 2, "steps": 30_000}, "seed": SEEDS[0]}
        result = evaluate_adversary(run, keys, episodes=len(SEEDS), checkpoint="last")
        return result["levels"][-1]["cost"]

    unseen = {name: worst([policy], replace(ARM, randomize=x)) for name, x in CHANGES.items()}
    directions = np.array([*np.eye(3), *-np.eye(3), *product((-1, 1), repeat=3)])
    forces = {
        "1.5 N knocks": worst([policy], replace(ARM, randomize=KNOCKS)),
        "steady force": worst(Pushed(policy, direction, 0) for direction in directions),
        "shaking": worst(Pushed(policy, *x) for x in product(np.eye(3), (1, 2, 4))),
        "new adversary": attack(channel="push", strength=FORCE),
    }
    return {
        "none": worst([policy]),
        **unseen,
        "worst of these changes": max(unseen.values()),
        **forces,
        "worst of all": max(*unseen.values(), *forces.values()),
    }


def compare(preset, twins, options):
    columns = {}
    for name, overrides in twins.items():
        run = options.out / name.replace(" ", "-")
        columns[name] = {"training, s": trained_here(run, preset, overrides), **costs(run)}
    kinds = next(iter(columns.values()))
    return [{"Disturbance": k} | {n: round(c[k], 1) for n, c in columns.items()} for k in kinds]


def game(options):
    twins = {"plain iLQG": {"algorithm.penalty": "infinite"}, "game": {}}
    yield "Cost of an episode, iLQG", compare("arm-game", twins, options)


def brittleness(options):
    """The game's value on the nominal model, when each frozen policy meets its best attack."""
    with closing(ARM.make(1)) as env:
        arm = Game(env.describe().need(PushModel, "game"), 3, tolerance=1e-5)
    plain = arm.solve(inf)
    least = arm.breakdown(plain)
    policies = {"plain iLQG": plain, "game": arm.solve(1.5 * least, plain)}
    rows = [{"Penalty": "breakdown"} | {n: round(arm.breakdown(p), 2) for n, p in policies.items()}]
    for penalty in least * np.array([10, 3, 1.5, 1.1, 0.9]):
        attacks = {name: arm.attack(policy, penalty) for name, policy in policies.items()}
        values = {n: round(x.cost, 2) if x.converged else "diverges" for n, x in attacks.items()}
        rows.append({"Penalty": round(penalty, 2)} | values)
    yield "Cost less the adversary's price", rows


def ppo(options):
    for seed in options.seeds:
        twins = {
            f"plain PPO {seed}": {"seed": seed, "adversary": None},
            f"adversarial PPO {seed}": {"seed": seed},
        }
        yield f"Cost of an episode, PPO with seed {seed}", compare("arm-adversary", twins, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/robust"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    run_cases(parser, known, sampled, game, brittleness, ppo)

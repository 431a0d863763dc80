"""Table I of Cliff and Monteiro's low-cost arm study, and its agents beside PILCO and SAC.

python benchmarks/low_cost_arm.py [AGENT ...] [--columns SU1 ...] [--seeds N] [--json]

It takes one core. Results that the folder already holds are not repeated, and the table and the
plot cover all that it holds.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
from harness import show
from matplotlib.figure import Figure
from model_based import AGENTS, Trial

PLANNING = {"rollouts": 10, "depth": 10, "trace": 0.1}
OTHERS = ("PILCO", "SAC")
MOTIONS = ("unconstrained", "incremental")
COLUMNS = [*product(["single"], MOTIONS, (1, 2, 3)), *product(["per_joint"], MOTIONS, (2, 3))]
SAC = {"name": "sac", "gamma": 0.9, "warmup": 100, "collect": 20, "batch": 128}
UNCONSTRAINED = {"algorithm.past": 0, "algorithm.effort": 0, "algorithm.noise": 0.1}
"""PILCO's keys where an action is a pose, not a move."""
SAC_STEPS, DT = 3000, 0.1
MARKS = np.unique(np.geomspace(1, 1000, 19).round() * 20)
"""The steps after which the plot's policies are scored, on episodes of 20 steps."""
SCORING = {"episodes": 5}


def learn(trial, plotted, going):
    """Each episode's return, and the greedy policy's final distance from the goal at the marks."""
    returns, curve = [], []
    while going(returns):
        returns += trial.advance().episodes.get("return", [])
        due = len(curve) < len(MARKS) and trial.steps >= MARKS[len(curve)]
        if plotted and (due or not going(returns)):
            curve.append((trial.steps, np.mean(trial.score()["error"])))
    return {"returns": returns, "curve": curve}


def run(agent, column, seed, episodes):
    agents, motion, joints = column
    task = {"motion": motion, "joints": joints}
    keys = {"env_args": task, "seed": seed, "eval": SCORING | {"env_args": task | {"steps": 20}}}
    if agent in AGENTS:
        algorithm = AGENTS[agent] | {"agents": agents}
        algorithm |= PLANNING if "TEXPLORE" in agent or "Continuous" in agent else {}
        trial = Trial("arm-tabular", keys | {"algorithm": algorithm})
        return learn(trial, joints == 3, lambda returns: len(returns) < episodes)
    if agent == "SAC":
        keys |= {"algorithm": SAC, "envs": 1, "policy.hidden": [64, 64], "stop.steps": SAC_STEPS}
        # The tip alone leaves a joint unknown, and PILCO sees two earlier steps' actions.
        keys |= {"policy.history": 3 if motion == "incremental" else 1}
    elif motion == "unconstrained":
        keys |= UNCONSTRAINED
    trial = Trial("arm-pilco", keys)
    return learn(trial, True, lambda _: trial.steps < trial.experiment.stop.steps)


def label(column):
    agents, motion, joints = column
    return f"{agents[0].upper()}{motion[0].upper()}{joints}"


def orderings(mean):
    """How many of the pairs in each of the paper's orderings come out the same way here."""

    def beats(winner, losers, columns=COLUMNS):
        return [all(mean[winner, c] > mean[loser, c] for loser in losers) for c in columns]

    def per_joint_wins(motion):
        pairs = product(AGENTS, (2, 3))
        return [
            mean[a, ("per_joint", motion, j)] > mean[a, ("single", motion, j)] for a, j in pairs
        ]

    steps = [(c, (*c[:2], c[2] + 1)) for c in COLUMNS if c[2] < 3]
    rivals = [agent for agent in AGENTS if agent != "Continuous Dyna"]
    two, more = [c for c in COLUMNS if c[2] == 2], [c for c in COLUMNS if c[2] > 1]
    found = {
        "Reward falls with each joint": [mean[a, c] > mean[a, d] for a in AGENTS for c, d in steps],
        "Dyna beats Q-learning": beats("Dyna", ["Q-learning"]),
        "Dyna beats SARSA": beats("Dyna", ["SARSA"]),
        "Continuous Dyna beats Dyna": beats("Continuous Dyna", ["Dyna"]),
        "Continuous Dyna leads at 2 and 3 joints": beats("Continuous Dyna", rivals, more),
        "One agent per joint wins, incremental": per_joint_wins("incremental"),
        "A single agent wins, unconstrained": np.logical_not(per_joint_wins("unconstrained")),
        "R-max is last at 2 joints": [
            min(AGENTS, key=lambda a: mean[a, c]) == "R-max" for c in two
        ],
    }
    return [{"Ordering": name, "Holds in": f"{sum(x)} of {len(x)}"} for name, x in found.items()]


def plot(results, path):
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, motion in zip(figure.subplots(1, 2, sharey=True), MOTIONS, strict=True):
        for index, agent in enumerate([*AGENTS, *OTHERS]):
            curves = [r["curve"] for r in results.get((agent, ("single", motion, 3)), [])]
            if not (count := min(map(len, curves), default=0)):
                continue
            steps, errors = np.median([curve[:count] for curve in curves], axis=0).T
            style = {"color": f"C{index}", "linewidth": 1.2}
            if agent in OTHERS:
                style = {
                    "color": "black",
                    "linewidth": 2,
                    "linestyle": "-" if agent == "PILCO" else "--",
                }
            axes.loglog(steps * DT, errors * 1000, label=agent, **style)
        axes.axhline(20, color="grey", linestyle=":", label="Tabular episodes end")
        axes.set(title=f"Three joints, {motion}", xlabel="robot time (s), without resets")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("distance from the goal after 20 steps (mm)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def summarize(out):
    results = {}
    for path in sorted(out.glob("*.json")):
        result = json.loads(path.read_text())
        results.setdefault((result["agent"], tuple(result["column"])), []).append(result)
    scores = {
        key: [np.mean(r["returns"][len(r["returns"]) // 2 :]) for r in runs]
        for key, runs in results.items()
    }
    mean = {key: np.mean(values) for key, values in scores.items()}
    figures = {"Mean return": np.mean}
    if any(len(values) > 1 for values in scores.values()):
        figures["Range over the seeds"] = np.ptp
    tables = {
        title: [
            {"Agent": agent}
            | {
                label(c): round(float(figure(scores[agent, c])), 2)
                if (agent, c) in scores
                else None
                for c in COLUMNS
            }
            for agent in AGENTS
        ]
        for title, figure in figures.items()
    }
    if all(key in mean for key in product(AGENTS, COLUMNS)):
        tables["The paper's orderings"] = orderings(mean)
    plot(results, out / "low-cost-arm.png")
    seconds = sum(result["seconds"] for runs in results.values() for result in runs)
    about = {"plot": str(out / "low-cost-arm.png"), "processor minutes": round(seconds / 60, 1)}
    return tables | {"In all": [about]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", choices=[[], *AGENTS, *OTHERS], help="by default, all")
    labels = list(map(label, COLUMNS))
    legend = "S: single agent, P: one per joint; U: unconstrained, I: incremental; joints"
    parser.add_argument("--columns", nargs="+", choices=labels, default=labels, help=legend)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--episodes", type=int, default=200, help="the second half is averaged")
    parser.add_argument("--out", type=Path, default=Path("runs/low-cost-arm"))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    folder = options.out / f"{options.episodes}-episodes"
    folder.mkdir(parents=True, exist_ok=True)
    columns = [column for column in COLUMNS if label(column) in options.columns]
    for seed, agent, column in product(
        range(options.seeds), options.agents or [*AGENTS, *OTHERS], columns
    ):
        path = folder / f"{agent}-{label(column)}-{seed}.json".replace(" ", "-")
        if not path.exists() and (agent in AGENTS or column[::2] == ("single", 3)):
            began, result = time.process_time(), run(agent, column, seed, options.episodes)
            about = {"agent": agent, "column": column, "seconds": time.process_time() - began}
            path.write_text(json.dumps(result | about))
    tables = summarize(folder)
    if options.json:
        print(json.dumps(tables, indent=2))
    else:
        for title, rows in tables.items():
            show(title, rows)

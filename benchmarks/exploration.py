"""The exploration study of Chavali, Dhiman and Katari (2024), on Swimmer-v5.

python benchmarks/exploration.py [VARIANT ...] [--out FOLDER] [--jobs N] [--set KEY=VALUE ...]

Each run takes one core. Runs that the folder already holds are not repeated, and the table and
plot cover all that it holds.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import rollyard, show
from matplotlib.figure import Figure
from rollyard.tracking.run import Run

VARIANTS = {
    "ddpg-ou": ("swimmer-ddpg", "algorithm.noise=ou"),
    "ddpg-uniform": ("swimmer-ddpg", "algorithm.noise=uniform"),
    "ddpg-parameter": ("swimmer-ddpg", "algorithm.noise=parameter"),
    "ppo-learned": ("swimmer-ppo-study", "algorithm.std_mode=learned"),
    "ppo-constant": ("swimmer-ppo-study", "algorithm.std_mode=constant"),
    "ppo-uniform": ("swimmer-ppo-study", "algorithm.std_mode=uniform"),
    "ppo-normal": ("swimmer-ppo-study", "algorithm.std_mode=normal"),
}
SEEDS = (0, 1, 2)


def run(variant, seed, options):
    folder = options.out / f"{variant}-{seed}"
    if not (folder / "report.html").exists():
        keys = (f"seed={seed}", "workers=0", "threads=1", "eval.video=false", *options.set)
        if (folder / "experiment.yaml").exists():
            rollyard("resume", folder)
        else:
            rollyard("train", *VARIANTS[variant], *keys, "--out", folder)


def summarize(out):
    figure, table = Figure(figsize=(10, 3.8), layout="constrained"), []
    panels = dict(zip(("ddpg", "ppo"), figure.subplots(1, 2, sharey=True), strict=True))
    for variant in VARIANTS:
        runs = [Run(path.parent).metrics() for path in sorted(out.glob(f"{variant}-*/report.html"))]
        if not runs:
            continue
        scored = [[row for row in rows if "eval_return_mean" in row] for rows in runs]
        episodes = [row["env_steps"] / 1000 for row in scored[0]]
        scores = np.array([[row["eval_return_mean"] for row in rows] for rows in scored])
        family, noise = variant.split("-")
        panels[family].plot(episodes, scores.mean(axis=0), label=noise)
        panels[family].fill_between(episodes, scores.min(axis=0), scores.max(axis=0), alpha=0.15)
        table.append(
            {
                "variant": variant,
                "episodes": round(episodes[-1]),
                "final return of each seed": ", ".join(f"{x:.0f}" for x in scores[:, -1]),
                "mean": round(scores[:, -1].mean()),
                "mean over the run": round(scores.mean()),
            }
        )
    for family, axes in panels.items():
        axes.set(title=family.upper(), xlabel="episodes")
        axes.legend(title="noise" if family == "ddpg" else "deviation", frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    panels["ddpg"].set_ylabel("greedy return: mean and range of the seeds")
    figure.savefig(out / "exploration.png", dpi=110)
    show(f"Plotted in {out / 'exploration.png'}", table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", choices=[[], *VARIANTS], help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs/exploration"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for every run")
    options = parser.parse_args()
    jobs = [(variant, seed, options) for seed in SEEDS for variant in options.variants or VARIANTS]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(run, *zip(*jobs, strict=True)))
    summarize(options.out)

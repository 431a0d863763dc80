"""Peg insertion: the physics checks, the preset against the spiral search, and all methods.

    python benchmarks/insertion.py physics [--engine exact]
    python benchmarks/insertion.py tune [KEY=VALUE ...]
    python benchmarks/insertion.py score PRESET [KEY=VALUE ...] [--episodes N] [--bullet N]
    python benchmarks/insertion.py methods [PRESET ...]
    python benchmarks/insertion.py adapt RUN

Everything runs in this process, and times are its processor time.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from harness import show
from rollyard.algorithms.learner import Request, Setup
from rollyard.algorithms.rollout import Rollout
from rollyard.cluster import evaluate, load_experiment, train
from rollyard.envs.peg import checks
from rollyard.envs.peg.bullet import BulletPeg
from rollyard.envs.peg.exact import ExactPeg

ALONE = ["workers=0", "threads=1", "eval.video=false", "wandb.mode=disabled"]
ENGINES = {"bullet": BulletPeg, "exact": ExactPeg, "bullet-metres": partial(BulletPeg, scale=1)}
METHODS = ["sac", "dqn", "gps", "residual", "dmp", "demos", "meta", "primitives"]
CAP, GOAL, MILESTONE = 600, 0.96, 0.9


def threshold(engine, square, clearance, case):
    """The share of Whitney's moment at which jamming begins, to 0.0125, and the penetration."""
    low, high, deepest = 0.7, 1.1, 0.0
    for _ in range(4):
        middle = (low + high) / 2
        (stuck,), depth = checks.jamming(engine, square, clearance, case, np.array([middle]))
        low, high, deepest = *((low, middle) if stuck else (middle, high)), max(deepest, depth)
    return "none" if low == 0.7 or high == 1.1 else f"{(low + high) / 2:.2f}", deepest


def physics(options):
    engine, rows = ENGINES[options.engine], []
    for square in (False, True):
        for clearance in (2e-5, 1e-4, 2e-4):
            scene = engine, square, clearance
            results = {
                "In, 2 radial clearances off": checks.entry(*scene, 2),
                "In, 0.8 off": checks.entry(*scene, 0.8),
            }
            results = {
                name: (f"{x.sum()} of {x.size}", depth) for name, (x, depth) in results.items()
            }
            for case in ((0.004, 0.2, 0), (0.006, 0.3, 0.5)):
                results[f"Jams at, {case}"] = threshold(*scene, case)
            deepest = max(checks.rummaging(*scene, 4, 25), *(x[1] for x in results.values()))
            row = {"Peg": "square" if square else "round", "Clearance": f"{1e3 * clearance:g} mm"}
            row |= {name: result[0] for name, result in results.items()}
            rows.append(row | {"Penetration / clearance": f"{deepest / clearance:.2f}"})
    show(f"Physics in {options.engine}", rows)


def tune(options):
    """CMA-ES on the spiral's mean time, a failure counting as the time limit twice."""
    from cmaes import CMA

    experiment = load_experiment("peg-spiral", options.words)
    settings, env = experiment.algorithm, experiment.recipe().make(48)
    fixed = {word.partition("=")[0].removeprefix("algorithm.") for word in options.words}
    space = {k: next(iter(v.items())) for k, v in settings.search_space.items() if k not in fixed}

    def keys(point):
        pairs = zip(space.items(), point.clip(0, 1).tolist(), strict=True)
        return {
            key: float(f"{a + (b - a) * x if kind == 'uniform' else a * (b / a) ** x:.2g}")
            for (key, (kind, (a, b))), x in pairs
        }

    search = CMA(np.full(len(space), 0.5), 0.25, np.tile([0.0, 1.0], (len(space), 1)), seed=0)
    rollout, setup = Rollout(env), Setup(env.describe(), 1, experiment.policy)
    for generation in range(options.generations):
        seeds, tried = 2_000_000 + 48 * generation + np.arange(48), []
        for point in [search.ask() for _ in range(search.population_size)]:
            policy = settings.model_copy(update=keys(point)).controller(setup)
            played = rollout.run(Request(policy, None, seeds.tolist()), record=False).episodes
            tried.append(
                (point, np.where(played["success"], played["length"], 400).mean() * env.dt)
            )
        search.tell(tried)
        print(generation, np.round(np.quantile([x[1] for x in tried], [0, 0.5]), 2), flush=True)
    print(keys(search.mean))


def figures(scores, episodes):
    seconds = scores.get("insertion_seconds_mean")
    return {
        "Success": f"{round(scores['success_rate'] * episodes)} of {episodes}",
        "Time to insert": f"{seconds:.2f} s" if seconds else "-",
        "Peak force": f"{scores['peak_force_mean']:.1f} N",
    }


def score(options):
    """Train a preset, or take a run, and score it on unseen episodes in both engines."""
    source, *overrides = options.words
    run, rows = Path(source), []
    if not run.is_dir():
        began, run = time.process_time(), options.out / source
        steps = train(source, ALONE + overrides, out=run).env_steps
        print(f"{steps:,} steps in {time.process_time() - began:.0f} s", flush=True)
        overrides = []
    for engine, episodes in (("exact", options.episodes), ("bullet", options.bullet)):
        if episodes:
            conditions = [*overrides, f"env_args.engine={engine}"]
            scores = evaluate(run, conditions, episodes=episodes, checkpoint="last")
            rows.append({"Engine": engine} | figures(scores, episodes))
    show(" ".join(options.words), rows)


class Enough(Exception):
    pass


def method(preset, options):
    """Train until an evaluation reaches `GOAL`, or to the cap. Score the best policy."""
    began, run, log = time.process_time(), options.out / preset, []

    def watch(progress):
        log.append(row := progress.row)
        row["samples"] = row["env_steps"] + row.get("prior_steps", 0)
        if row.get("eval_success_rate", 0) >= GOAL or time.process_time() - began > options.cap:
            raise Enough

    overrides = [word for word in options.words if "=" in word]
    with suppress(Enough):
        train(preset, [*ALONE, f"seed={options.seed}", *overrides], out=run, on_progress=watch)
    seconds = time.process_time() - began
    reached = [row["samples"] for row in log if row.get("eval_success_rate", 0) >= MILESTONE]
    return (
        {"Preset": preset}
        | figures(evaluate(run, episodes=200), 200)
        | {
            "Samples": f"{log[-1]['samples']:,}",
            "Samples to 90%": f"{reached[0]:,}" if reached else "-",
            "Training": f"{seconds:.0f} s",
        }
    )


def methods(options):
    presets = [word for word in options.words if "=" not in word]
    for preset in presets or [f"peg-{name}" for name in METHODS]:
        show(preset, [method(preset, options)])


if __name__ == "__main__":
    cases = {case.__name__: case for case in (physics, tune, score, methods)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--engine", choices=ENGINES, default="bullet")
    parser.add_argument("--generations", type=int, default=25)
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--bullet", type=int, default=100, help="episodes in PyBullet")
    parser.add_argument("--cap", type=float, default=CAP, help="seconds of training")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.out = arguments.out or Path(folder)
        cases[arguments.case](arguments)

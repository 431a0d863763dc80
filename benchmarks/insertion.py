"""Peg insertion: the physics checks, the preset against the spiral search, and all methods.

    python benchmarks/insertion.py physics [CLEARANCE ...] [--engine ENGINE]
    python benchmarks/insertion.py tune [KEY=VALUE ...]
    python benchmarks/insertion.py score PRESET [KEY=VALUE ...] [--episodes N] [--engine ENGINE]
    python benchmarks/insertion.py methods [PRESET ...] [KEY=VALUE ...]
    python benchmarks/insertion.py samples [PRESET ...] [KEY=VALUE ...]
    python benchmarks/insertion.py adapt RUN

Everything runs in this process, and times are its processor time. The presets train on the exact
engine, and scores are taken on --engine. A run in --out is reused.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from harness import show
from rollyard.algorithms.learner import Request, Setup
from rollyard.algorithms.rollout import Rollout
from rollyard.cluster import load_experiment, load_policy, train
from rollyard.cluster.worker import joined
from rollyard.envs.peg import checks
from rollyard.envs.peg.bullet import BulletPeg
from rollyard.envs.peg.exact import ExactPeg
from rollyard.envs.peg.factory import peg_insert

ALONE = ["workers=0", "threads=1", "eval.video=false", "wandb.mode=disabled"]
ENGINES = {"bullet": BulletPeg, "exact": ExactPeg, "bullet-metres": partial(BulletPeg, scale=1)}
FOUR = ["sac", "residual", "dmp", "demos"]
METHODS = ["spiral-square", "spiral-tight", *FOUR, "dqn", "gps", "meta", "primitives"]
TABLE = ["env_args.clearance=3.5e-5", "eval.episodes=200", "stop={steps: 1e9}"]
MILESTONE = 0.9
BATCH, HOLES = 10, 10
SECONDS = 20
"""The time limit of every score. Some presets train on shorter episodes."""


def threshold(engine, square, clearance, case):
    """The share of Whitney's moment at which jamming begins, to 0.01, and the penetration."""
    low, high, deepest = 0.6, 1.2, 0.0
    for _ in range(5):
        middle = (low + high) / 2
        (stuck,), depth = checks.jamming(engine, square, clearance, case, np.array([middle]))
        low, high, deepest = *((low, middle) if stuck else (middle, high)), max(deepest, depth)
    found = "none" if low == 0.6 or high == 1.2 else f"{(low + high) / 2:.2f}"
    expected = checks.tilted_whitney(*case, clearance) / checks.whitney(*case)
    return f"{found} ({expected:.2f})", deepest


def physics(options):
    engine, rows = ENGINES[options.engine], []
    for square in (False, True):
        for clearance in map(float, options.words or (2e-5, 1e-4, 2e-4)):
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
    return rows


def tune(options):
    """CMA-ES from the given keys on the spiral's mean time. A failure is twice the time limit."""
    from cmaes import CMA

    experiment = load_experiment("peg-spiral", options.words)
    settings, env = experiment.algorithm, experiment.recipe().make(48)
    space = {k: next(iter(v.items())) for k, v in settings.search_space.items()}

    def keys(point):
        pairs = zip(space.items(), point.clip(0, 1).tolist(), strict=True)
        return {
            key: float(f"{a + (b - a) * x if kind == 'uniform' else a * (b / a) ** x:.2g}")
            for (key, (kind, (a, b))), x in pairs
        }

    def place(key, kind, ends):
        scale = np.array if kind == "uniform" else np.log
        return np.interp(scale(getattr(settings, key)), scale(ends), [0.01, 0.99])

    start = np.array([place(key, *rule) for key, rule in space.items()])
    search = CMA(start, 0.15, np.tile([0.0, 1.0], (len(space), 1)), seed=0)
    rollout, setup = Rollout(env), Setup(env.describe(), 1, experiment.policy)
    for generation in range(options.generations):
        seeds, tried = 2_000_000 + 48 * generation + np.arange(48), []
        for point in [search.ask() for _ in range(search.population_size)]:
            policy = settings.model_copy(update=keys(point)).controller(setup)
            played = rollout.run(Request(policy, None, seeds.tolist()), record=False).episodes
            steps = np.where(played["success"], played["length"], 2 * env.task.horizon)
            tried.append((point, steps.mean() * env.dt))
        search.tell(tried)
        note(generation, np.round(np.quantile([x[1] for x in tried], [0, 0.5]), 2))
    return [keys(search.mean)]


def note(*words):
    print(*words, file=sys.stderr, flush=True)


def play(policy, env_args, seeds):
    """The episodes, with the deepest penetration of each batch as a share of the clearance."""
    parts = []
    with closing(peg_insert(BATCH, **env_args)) as env:
        rollout, clearance, depths = Rollout(env), env.task.settings.clearance, []

        def gauge():
            state = env.body.read()
            scene = state["pose"], state["hole"], env.body.square, clearance
            depths.append(checks.penetration(*scene) / clearance)

        for first in range(0, len(seeds), BATCH):
            request = Request(policy, None, seeds[first : first + BATCH])
            parts.append(rollout.run(request, False, gauge).episodes)
            parts[-1]["penetration"] = np.max(depths, axis=0)[: len(request.seeds)].tolist()
            depths.clear()
            if len(parts) % 100 == 0:
                note(figures(joined(parts)))
    return joined(parts)


def figures(episodes):
    """The time is the mean of the successes, and the force the mean of each episode's peak."""
    seconds, depths = episodes.get("insertion_seconds"), np.array(episodes["penetration"])
    return {
        "Success": f"{sum(episodes['success']):.0f} of {len(episodes['success'])}",
        "Time to insert": f"{np.mean(seconds):.3f} s" if seconds else "-",
        "Peak force": f"{np.mean(episodes['peak_force']):.1f} N",
        "Penetration / clearance": f"{depths.max():.2f}",
        "Episodes above a quarter": int((depths > 0.25).sum()),
    }


def conditions(run, options):
    pinned = load_experiment(run / "experiment.yaml").pinned_evaluation()
    return pinned["env_args"] | {"engine": options.engine, "seconds": SECONDS}


def scored(run, options, episodes, checkpoint="best"):
    episodes = episodes if options.episodes is None else options.episodes
    if not episodes:
        return {}
    seeds = range(options.first, options.first + episodes)
    return figures(play(load_policy(run, checkpoint), conditions(run, options), seeds))


class Enough(Exception):
    pass


def reused(run, wanted):
    """The result of an earlier run in this folder."""
    if not (record := run / "benchmark.json").exists():
        return None
    made_with, result = json.loads(record.read_text())
    if made_with != wanted:
        sys.exit(f"{run} was made with {made_with}, not {wanted}: name another --out")
    return result


def trained(preset, overrides, out, seed, cap=None, goal=None):
    """Train to the preset's end, for `cap` seconds, or until an evaluation reaches `goal`."""
    run, wanted = out / f"{preset}-{seed}", [overrides, cap, goal]
    if result := reused(run, wanted):
        return run, result
    result = {"Preset": preset, "Samples": 0, "Seconds": 0, "Samples to 90%": None}
    began = time.process_time()

    def watch(progress):
        row, seconds = progress.row, round(time.process_time() - began)
        samples = row["env_steps"] + row.get("prior_steps", 0)
        result.update({"Samples": samples, "Seconds": seconds})
        if (success := row.get("eval_success_rate")) is not None:
            note(f"{preset}: {success:.0%} after {samples:,} samples and {seconds} s")
            if success >= MILESTONE and not result["Samples to 90%"]:
                result["Samples to 90%"] = samples
            if goal and success >= goal:
                raise Enough
        if cap and seconds >= cap:
            raise Enough

    judged = load_experiment(preset, overrides).env_args | {"seconds": SECONDS}
    keys = [*ALONE, f"seed={seed}", f"eval.env_args={json.dumps(judged)}", *overrides]
    with suppress(Enough):
        train(preset, keys, out=run, on_progress=watch)
    (run / "benchmark.json").write_text(json.dumps([wanted, result]))
    return run, result


def score(options):
    """The last policy of a whole run, on unseen episodes."""
    preset, *overrides = options.words
    run, row = trained(preset, overrides, options.out, options.seed)
    return [row | scored(run, options, 10_000, "last")]


def contestants(options, names, every):
    """The presets to compare, and their keys: the table's, but for those on the command line."""
    words = [word for word in (*TABLE, f"eval.every={every}", *options.words) if "=" in word]
    presets = [word for word in options.words if "=" not in word]
    keys = list({word.split("=")[0]: word for word in words}.values())
    return presets or [f"peg-{name}" for name in names], keys


def methods(options):
    """Each method's best policy."""
    (presets, keys), rows = contestants(options, METHODS, 20_000), []
    for preset in presets:
        run, row = trained(preset, keys, options.out, options.seed, options.cap)
        rows.append(row | scored(run, options, 200))
        note(rows[-1])
    return rows


def samples(options):
    """How many samples the first evaluation at 90% takes, and what that policy scores."""
    (presets, keys), rows = contestants(options, FOUR, 2000), []
    for preset, seed in product(presets, range(options.seed, options.seed + options.seeds)):
        run, row = trained(preset, keys, options.out / "samples", seed, options.cap, MILESTONE)
        needed = row["Samples to 90%"] or f"over {row['Samples']}"
        then = scored(run, options, 200, "last").get("Success")
        rows.append({"Preset": preset, "Seed": seed, "Samples": needed, "Success then": then})
        note(rows[-1])
    return rows


def adapt(options):
    """A run of peg-meta on unseen holes, before and after 20 trials on each."""
    meta, played = Path(options.words[0]).resolve(), {"Before": [], "After 20 trials": []}
    task = conditions(meta, options)
    for hole in range(options.first, options.first + HOLES):
        keys = [f"prior.start={meta}", f"env_args={json.dumps(task | {'hole': hole})}"]
        keys += ["eval.episodes=1", *options.words[1:]]
        run, _ = trained("peg-adapt", keys, options.out / f"hole-{hole}", options.seed)
        for parts, source in zip(played.values(), (meta, run), strict=True):
            seeds = range(20 * hole, 20 * hole + 20)
            parts.append(play(load_policy(source, "last"), conditions(run, options), seeds))
        note(hole, *(figures(parts[-1]) for parts in played.values()))
    return [{"Policy": name} | figures(joined(parts)) for name, parts in played.items()]


if __name__ == "__main__":
    cases = {case.__name__: case for case in (physics, tune, score, methods, samples, adapt)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--engine", choices=ENGINES, default="bullet")
    parser.add_argument("--generations", type=int, default=25)
    parser.add_argument("--episodes", type=int, help="to score; 0 only trains")
    parser.add_argument("--first", type=int, default=0, help="the first scored episode's seed")
    parser.add_argument("--cap", type=float, default=600, help="seconds of training")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=5, help="for `samples`, from --seed on")
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.case in ("score", "adapt") and not arguments.words:
        parser.error("name the preset to score, or the run to adapt")
    with tempfile.TemporaryDirectory() as folder:
        arguments.out = arguments.out or Path(folder)
        table = cases[arguments.case](arguments)
    if arguments.json:
        print(json.dumps(table))
    else:
        show(" ".join([arguments.case, *arguments.words]), table)

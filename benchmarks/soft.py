"""The soft arm: known answers, speed beside two other simulators, and the controllers.

    python benchmarks/soft.py [physics speed shape controllers robot learning] [--only NAME ...]

`--only` picks among a case's peers, laws, controllers or presets. Times are processor time.
"""

import argparse
import sys
import tempfile
import time
from functools import wraps
from itertools import product
from pathlib import Path

import numpy as np
from harness import peer, run_cases, trained_here
from rollyard.algorithms.learner import Request
from rollyard.algorithms.rollout import Rollout
from rollyard.cluster import evaluate, load_experiment, load_policy
from rollyard.envs.soft.body import CosseratBody
from soft_peers import error, fastest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rig import private_guards
from soft_cases import CONTROLLERS, DRY, EI, FALLING, decay, first_frequency, play, resting, tip

FAMILIES = ("jacobian-kalman", "jacobian-image", "curvature-corrected", "local-gp")
FAMILIES += ("statics-mlp", "kinematics-elm")
SAMPLES, DT, BATCH, TOLERANCE = 200, 0.01, 64, 0.01
CONDITIONS = {
    "Free": {},
    "Loaded": {"env_args.load": 0.72},
    "Sudden load, other modulus": {
        "env_args.load": 0.72,
        "env_args.design.load_time": 7,
        "randomize.youngs_modulus": {"scale": [0.8, 1.2]},
    },
}
ELASTICA = {1: 0.301721, 2: 0.493457, 5: 0.713792, 10: 0.810609}
"""The tip's deflection over the length, for each P L^2 / EI, from the elliptic integrals."""


def table(title):
    """Makes a case out of a function that yields rows."""
    return lambda case: wraps(case)(lambda options: [(title, list(case(options)))])


@table("Known answers")
def physics(options):
    def row(case, exact, arm, measure):
        found = {f"{n} pieces": f"{measure(arm.changed(pieces=n)):.6f}" for n in (1, 4, 10, 25)}
        return {"Case": case, "Exact": exact} | found

    def deflection(arm):
        return tip(resting(arm))[1] / arm.length

    def frequency(arm):
        return first_frequency(arm) / np.sqrt(arm.stiffness[1] / (arm.mass * arm.length**3))

    inextensible = DRY.changed(strains="kirchhoff")
    for load, exact in ELASTICA.items():
        arm = inextensible.changed(tip_force=(0, load * EI / 4, 0))
        yield row(f"Elastica, PL²/EI = {load}: y/L", exact, arm, deflection)
    for turns, exact in ((0.5, 0.636620), (1, 0)):
        arm = DRY.changed(tip_moment=(0, 0, turns * np.pi * EI))
        yield row(f"Pure moment, {turns:g} turn: y/L", exact, arm, deflection)
    thin = inextensible.changed(radius=1e-3, offset=0)
    yield row("First frequency over √(EI/ρAL⁴)", 3.5160, thin, frequency)  # noqa: RUF001


def falling(arm, size=1):
    body, command = CosseratBody(arm, size, DT), np.zeros((SAMPLES, size, len(arm.joints)))
    return lambda: (body.straighten(np.arange(size)), play(body, command)[:, 0])[1]


@table("Simulated seconds per core-second")
def speed(options):
    """Each simulator at its cheapest setting that stays within 1% of a fine PyElastica rod."""
    scene = FALLING.model_dump() | {"samples": SAMPLES, "dt": DT}
    reference = peer("elastica_reference", "soft_peers.py", scene=scene, elements=100)
    errors = {
        (pieces, substeps): error(
            falling(FALLING.changed(pieces=pieces, max_step=DT / substeps))(), reference, scene
        )
        for pieces in range(1, 13)
        for substeps in (1, 2, 3)
    }
    fitting = [setting for setting, missed in errors.items() if missed < TOLERANCE]
    pieces, substeps = min(fitting, key=np.prod)
    arm = FALLING.changed(pieces=pieces, max_step=DT / substeps)
    finest = falling(FALLING.changed(pieces=24, max_step=DT / 20))()
    results = {
        "Rollyard": {"setting": f"{pieces} pieces", "substeps": substeps}
        | {"error": errors[pieces, substeps], "finest": error(finest, reference, scene)}
        | {"one": fastest(falling(arm), SAMPLES * DT)}
        | {"batch": fastest(falling(arm, BATCH), BATCH * SAMPLES * DT)}
    }
    common = {"scene": scene, "reference": reference, "batch": BATCH}
    names = options.only or ["PyElastica", "SoRoMoX"]
    if "PyElastica" in names:
        results["PyElastica"] = peer("elastica", "soft_peers.py", tolerance=TOLERANCE, **common)
    if "SoRoMoX" in names:
        state = np.random.default_rng(0).normal(0, [3, 3, 3, 0.1, 0.1, 0.1], (2, pieces, 6))
        state = state.reshape(2, -1)
        model = {"pieces": pieces, "quadrature": arm.quadrature, "strain": state.tolist()}
        results["SoRoMoX"] = theirs = peer("soromox", "soft_peers.py", **common, **model)
        theirs["terms"] = disagreement(arm, state, theirs["terms"])
    ours = results["Rollyard"]
    for name, result in results.items():
        yield {
            "Simulator": name,
            "Setting": f"{result['setting']}, {1e3 * DT / result['substeps']:.2g} ms",
            "Error": f"{result['error']:.2%}",
            "One arm": f"{result['one']:.3g}",
            f"{BATCH} arms": f"{result['batch']:.4g}",
            "Rollyard's lead": " and ".join(
                f"{ours[k] / result[k]:.0f}x" for k in ("one", "batch")
            ),
            "Check": {
                "Rollyard": f"{ours['finest']:.2%} with 24 pieces and 0.5 ms",
                "SoRoMoX": f"M and forces agree to {result.get('terms', 0):.0e}",
            }.get(name, ""),
        }


def disagreement(arm, state, terms):
    """Between SoRoMoX's mass matrix, and its Coriolis and gravity forces, and ours."""
    body = CosseratBody(arm.changed(damping=0, tip_force=(0, 0, 0)))
    (matrix, force), elastic = body.dynamics(*state), body.material()[0] * state[0]
    pairs = (matrix, terms[0]), (-force - elastic, np.add(*terms[1:]))
    return max(np.linalg.norm(ours - theirs) / np.linalg.norm(ours) for ours, theirs in pairs)


@table("The octopus arm under 10 N")
def shape(options):
    for law, pieces in product(options.only or ("backstepping", "strain_pd"), (6, 8, 10)):
        design = {"pieces": pieces, "length": 0.2 * pieces}
        keys = {"env": "rollyard/SoftShape-v0", "env_args": {"design": design}}
        trained_here(run := options.out / f"{law}-{pieces}", keys | {"algorithm": {"name": law}})
        began = time.process_time()
        env = load_experiment(run / "experiment.yaml").recipe().make(1)
        steps = Rollout(env).run(Request(load_policy(run)))
        seconds = time.process_time() - began
        strain, _, target = np.split(steps.next_obs[:, 0], 3, axis=1)
        miss = np.abs(strain - target).max(axis=1)
        settled = (np.flatnonzero(miss > 0.01)[-1] + 1) * env.dt
        yield {
            "Law": law,
            "Pieces": pieces,
            "Computing": f"{seconds:.1f} s for {len(miss) * env.dt:g} s",
            "Within 0.01 after": f"{settled:.2f} s" if miss[-1] <= 0.01 else "not yet",
            "Last strain error": f"{miss[-1]:.1e}",
            "Last tip error": f"{1e3 * steps.episodes['error'][0]:.2f} mm",
            "Decay of V": f"{decay(steps.obs[:, 0], env.dt):.3f}/s" * (law == "backstepping"),
        }


class Stopwatch:
    """Times each call of a policy."""

    def __init__(self, policy):
        self.policy, self.state_size, self.times = policy, policy.state_size, []

    def share(self, envs):
        return self

    def act(self, *arguments):
        began = time.thread_time()
        result = self.policy.act(*arguments)
        self.times.append(time.thread_time() - began)
        return result


def trained(run, name, servo=None, **env_args):
    """The controller learns without the load. The result is the processor time that took."""
    keys = {"env": "rollyard/SoftTrack-v0", "algorithm": CONTROLLERS[name] | {"servo": servo or {}}}
    keys["env_args"] = env_args | {"image": name.endswith("image")}
    return trained_here(run, keys, {"eval.episodes": 1})


@table("Mean (and worst) error of the true tip over a lap, in mm")
def controllers(options):
    """All have the feedback gains of `soft-track`."""
    servo = load_experiment("soft-track").algorithm.servo.model_dump()
    for name in options.only or CONTROLLERS:
        trained(run := options.out / name, name, servo)
        experiment, row = load_experiment(run / "experiment.yaml"), {"Controller": name}
        for title, conditions in CONDITIONS.items():
            scores = evaluate(run, conditions, episodes=options.episodes)
            mean, worst = 1e3 * scores["error_mean"], 1e3 * scores["worst_error_mean"]
            row[title] = f"{mean:.2f} ({worst:.1f})"
        watch = Stopwatch(load_policy(run))
        Rollout(experiment.recipe().make(1)).run(Request(watch, 500), record=False)
        step = f"{1e6 * np.mean(watch.times):.0f} ({1e6 * np.percentile(watch.times, 99):.0f})"
        yield row | {"Samples": experiment.algorithm.samples, "Step, µs": step}


@table("Trained in simulation, then one lap at 20 Hz on an emulated arm, as its camera sees it")
def robot(options):
    arm = {"ctrlp": "pneumatic", "tendon": "tendon"}[options.model]
    for name in options.only or FAMILIES:
        trained(run := options.out / f"{options.model}-{name}", name, arm=arm, rate=20)
        with private_guards():
            scores = evaluate(run, episodes=1, robot=f"emulated:{options.model}")
        yield {
            "Controller": name,
            "Error": f"{1e3 * scores['error_mean']:.2f} mm",
            "Overruns": f"{scores['overruns']} of {scores['steps']}",
        }


@table("Reinforcement learning, scored on fresh episodes")
def learning(options):
    for preset in options.only or ["soft-reach-dqn", "soft-reach-ddpg", "snake-ppo"]:
        for seed in options.seeds:
            run, snake = options.out / f"{preset}-{seed}", preset.startswith("snake")
            row = {"Preset": preset, "Seed": seed}
            row["Seconds"] = trained_here(run, preset, {"seed": seed})
            scores = evaluate(run, episodes=30 if snake else 200)
            mean = scores["goals_mean"] if snake else 1e3 * scores["error_mean"]
            row["Success"] = f"{scores['success_rate']:.0%}"
            yield row | {"Mean": f"{mean:.1f} {'goals' if snake else 'mm'}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--model", choices=["ctrlp", "tendon"], default="ctrlp")
    parser.add_argument("--episodes", type=int, default=20, help="laps for each controller")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="for learning")
    with tempfile.TemporaryDirectory() as folder:
        parser.add_argument("--out", type=Path, default=Path(folder), help="keeps the runs")
        run_cases(parser, physics, speed, shape, controllers, robot, learning)

"""How much of the gap between the simulator and the stand-in for a real SO-101 each method closes.

python benchmarks/sim_to_real.py [--seeds S ...] [--cases CASE ...] [--real-time] [--out DIR]

Each seed hides one set of the stand-in's parameters. Cases that are already in DIR are not rerun.
"""

import argparse
import json
import shutil
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import rollyard, show
from rollyard.algorithms.learner import Setup
from rollyard.algorithms.rollout import Rollout
from rollyard.cluster import identify, load_experiment, load_policy, train
from rollyard.cluster.assembly import build_learner
from rollyard.cluster.worker import Evaluator
from rollyard.envs.recipe import EnvRecipe
from rollyard.envs.recording import load_recording
from rollyard.envs.stand_in import ARM, JOINTS, stand_in
from rollyard.hardware_actors.excitation import excitation
from rollyard.tracking.statistics import mean_interval

DT, RECORDED, ALLOWED = 0.05, 60, 180
HOMING, EPISODE = 2.0, 5.0
"""Seconds. Faster than real time, each return to a start pose is charged as the first."""
STEPS, TUNING_STEPS, EPISODES = 300_000, 100_000, 64
QUIET = {"workers": 0, "threads": 1, "wandb.mode": "disabled", "eval.video": False}
QUIET |= {"eval.every": 10**9, "eval.episodes": 8}
TUNING = {"algorithm.lr": 5e-4}
ADR = {"score": "error", "widen": 0.015, "narrow": 0.025, "episodes": 4, "step": 0.2}
SAC = {"name": "sac", "gamma": 0.9, "collect": 20, "warmup": 500}
SAC_NETWORK = {"history": 3, "activation": "elu", "skip": True}
RECOVERED = ("joint_offset", "servo_lag", "backlash")
RECOVERED += ("link_length/upper_arm_link", "link_length/lower_arm_link")
"""What `identify` has to find to 5% of the prior's range. Besides, `action_delay` to a period."""


def track(seed=None):
    return EnvRecipe("rollyard/ArmTrack-v0", {} if seed is None else {"stand_in": seed})


def error(policy, recipe):
    with closing(Evaluator(recipe)) as evaluator:
        return float(np.mean(evaluator.play(policy, range(EPISODES))["error"]))


def write_log(path, joints, commands, position, tip):
    """Row i has the readings after command i - 1."""
    names = [f"{kind}.{joint}" for kind in ("command", "position") for joint in joints]
    table = np.column_stack((DT * np.arange(len(tip) - 1), commands[1:], position[:-1], tip[:-1]))
    header = ",".join(["time", *names, "tip.x", "tip.y", "tip.z"])
    np.savetxt(path, table, delimiter=",", header=header, comments="")


def stand_in_log(path, seed, seconds):
    """The excitation motion as the stand-in's sensors would report it, faster than real time."""
    commands, readings = excitation(f"emulated:so101+stand_in={seed}", seconds, DT), []
    with closing(stand_in(seed, dt=DT)) as body:
        body.reset(np.zeros(1, int), commands[:1])
        for command in commands:
            body.step(command[None])
            readings.append(body.read())
    position, tip = (np.vstack([x[name] for x in readings]) for name in ("position", "tip"))
    tick, rng = 2 * np.pi / 4096, np.random.default_rng(seed)
    write_log(
        path, JOINTS, commands, (position / tick).round() * tick, rng.normal(tip, ARM.tip_noise)
    )


def wall_seconds(recording):
    """From a recording's first step to its last, and the homing before that."""
    times = np.concatenate([e.readings["time"].ravel() for e in load_recording(recording).episodes])
    return float(np.ptp(times)) + HOMING


class Cases:
    def __init__(self, seed, folder, real_time):
        self.seed, self.folder, self.real_time = seed, folder, real_time
        self.robot = f"emulated:so101+stand_in={seed}"
        folder.mkdir(parents=True, exist_ok=True)

    def result(self, case):
        path = self.folder / f"{case}.json"
        if not path.exists():
            shutil.rmtree(self.folder / case, ignore_errors=True)
            path.write_text(json.dumps(getattr(self, case)()))
        return json.loads(path.read_text())

    def trained(self, case, keys, source="arm-track"):
        keys = QUIET | {"seed": self.seed, "stop": {"steps": STEPS}} | keys
        train(source, keys, out=self.folder / case)
        return self.scored(load_policy(self.folder / case, "last"))

    def scored(self, policy):
        return {"error": error(policy, track(self.seed))}

    def nominal(self):
        result = self.trained("nominal", {"randomize": {}})
        policy = load_policy(self.folder / "nominal", "last")
        return result | {"simulated_error": error(policy, track())}

    def randomized(self):
        return self.trained("randomized", {})

    def adr(self):
        return self.trained("adr", {"adr": ADR})

    def ceiling(self):
        keys = {"randomize": {}, "env_args.stand_in": self.seed}
        return self.trained("ceiling", keys | {"stop": {"steps": STEPS + TUNING_STEPS}})

    def fit(self):
        log = self.folder / ("motion.jsonl" if self.real_time else "motion.csv")
        log.unlink(missing_ok=True)
        if self.real_time:
            rollyard(
                "robot", "record", self.robot, "--seconds", RECORDED, "--rate", 20, "--out", log
            )
        else:
            stand_in_log(log, self.seed, RECORDED)
        fit = identify("arm-track", [log], {"workers": 0}, out=self.folder / "fit")
        return fit | {"robot_seconds": wall_seconds(log) if self.real_time else RECORDED + HOMING}

    def identified(self):
        fit = self.result("fit")
        spent = {"robot_seconds": fit["robot_seconds"]}
        return self.trained("identified", {}, fit["experiment"]) | spent

    def mixed(self):
        spent, source = self.result("identified")["robot_seconds"], self.result("fit")["experiment"]
        keys = TUNING | {"prior.start": str(self.folder / "identified")}
        if self.real_time:
            keys |= {"robots": [self.robot], "workers": 1, "stop": {"seconds": ALLOWED - spent - 8}}
            result = self.trained("mixed", keys, source)
            (recording,) = (self.folder / "mixed/robots").glob("*.jsonl")
            return result | {"robot_seconds": spent + wall_seconds(recording)}
        episodes = int((ALLOWED - spent) / (EPISODE + HOMING))
        policy = self.mixed_quickly(load_experiment(source, keys), round(episodes * EPISODE / DT))
        return self.scored(policy) | {"robot_seconds": spent + episodes * (EPISODE + HOMING)}

    def mixed_quickly(self, experiment, robot_steps):
        """What a mixed run's learner gets, without the wait for the robot."""
        simulators = Rollout(experiment.recipe().make(experiment.envs), (self.seed, 1))
        robot = Rollout(track(self.seed).make(1), (self.seed, 2), source="stand-in")
        setup = Setup(simulators.env.describe(), experiment.envs, experiment.policy, self.seed)
        learner, updates = (
            build_learner(experiment, setup),
            TUNING_STEPS // experiment.algorithm.batch,
        )
        for update, steps in enumerate(
            np.diff(np.linspace(0, robot_steps, updates + 1, dtype=int))
        ):
            request = learner.request()
            fragments = [simulators.run(request), robot.run(replace(request, steps=int(steps)))]
            learner.update(fragments, update / updates)
        return learner.policy()

    def sac(self):
        """On the stand-in alone, with ten times the robot time, none of it charged for homing."""
        keys = {"algorithm": SAC, "policy": SAC_NETWORK, "envs": 1, "randomize": {}}
        keys |= {"env_args.stand_in": self.seed, "stop": {"steps": round(10 * ALLOWED / DT)}}
        return self.trained("sac", keys) | {"robot_seconds": 10 * ALLOWED}

    def recovery(self):
        """Where the model is right: the log comes from the training simulator."""
        recipe = load_experiment("arm-track").recipe()
        commands = excitation("emulated:so101", RECORDED, DT)[:, : len(ARM.joints)]
        with closing(recipe.make(1)) as env:
            env.reset(seed=self.seed)
            truth, parameters = env.randomizer.values, env.randomizer.parameters
            first, readings = np.zeros(1, int), []
            env.body.reset(first, commands[:1])
            env.disturbances.begin_commands(first, commands[:1])
            for command in commands:
                env.body.step(env.disturbances.command(command[None]))
                readings.append(env.disturbances.sense(env.body.read()))
        position, tip = (np.vstack([x[name] for x in readings]) for name in ("position", "tip"))
        position = np.random.default_rng(self.seed).normal(position, 0.0005)
        write_log(log := self.folder / "known.csv", ARM.joints, commands, position, tip)
        began = time.process_time()
        fit = identify("arm-track", [log], {"workers": 0}, out=self.folder / "recovery")
        result = {"seconds": time.process_time() - began, "undetermined": fit["undetermined"]}
        misses = {}
        for x in fit["parameters"]:
            name, _, part = x["key"].partition("/")
            index = parameters[name].parts.index(part) if part else -2 % len(parameters[name].parts)
            true = truth[name][0, index] / (
                parameters[name].nominal[index] if x["kind"] == "scale" else 1
            )
            misses[x["key"]] = abs(x["value"] - true) / np.ptp(x["prior"])
            if name == "action_delay":
                result["delay_error_periods"] = abs(x["value"] - true) / DT
        worst = max(miss for key, miss in misses.items() if key.startswith(RECOVERED))
        return result | {"worst_share_of_prior": worst, "share_of_prior": misses}


METHODS = ("nominal", "randomized", "adr", "identified", "mixed", "ceiling", "sac")


def spread(values):
    return {
        "mean": float(np.mean(values)),
        "interval": mean_interval(values),
        "seeds": values.tolist(),
    }


def figures(results):
    """`results` holds each case's result for each seed."""
    errors = {k: np.array([x["error"] for x in results[k]]) for k in METHODS if k in results}
    found = {"error": {case: spread(values) for case, values in errors.items()}}
    if "nominal" in errors:
        simulated = [x["simulated_error"] for x in results["nominal"]]
        found["nominal_error_ratio"] = spread(errors["nominal"] / simulated)
    if {"nominal", "mixed", "ceiling"} <= errors.keys():
        closed = (errors["nominal"] - errors["mixed"]) / (errors["nominal"] - errors["ceiling"])
        found |= {"gap_closed": float(closed.mean()), "gap_closed_spread": spread(closed)}
    if "mixed" in results:
        found["robot_seconds"] = max(x["robot_seconds"] for x in results["mixed"])
    return found | ({"recovery": results["recovery"]} if "recovery" in results else {})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    cases = [*METHODS, "recovery"]
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--real-time", action="store_true", help="through the serial emulator")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.out or Path(scratch)).resolve()
        seeds = [Cases(seed, root / str(seed), options.real_time) for seed in options.seeds]
        found = figures({case: [seed.result(case) for seed in seeds] for case in options.cases})
    if options.json:
        print(json.dumps(found, indent=2))
    else:
        rows = [
            {
                "": case,
                "mm": f"{1000 * x['mean']:.1f}",
                "seeds": np.round(1000 * np.array(x["seeds"]), 1),
            }
            for case, x in found.pop("error").items()
        ]
        if rows:
            show("Tracking error on the stand-in", rows)
        print("", *(f"{key}: {value}" for key, value in found.items()), sep="\n")

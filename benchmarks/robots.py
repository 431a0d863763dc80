"""Robots' stopping times, timing, cost and tolerance of faults, all on emulators.

python benchmarks/robots.py stops|timing|cost|faults|rllib [--seconds N]
"""

import argparse
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from rollyard.cluster import train
from rollyard.envs.recipe import EnvRecipe
from rollyard.envs.recording import load_recording
from rollyard.hardware_actors.deploy import leased, play
from rollyard.hardware_actors.fit import task_for
from rollyard.tracking.errors import TrainingError

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rig import MISHAPS, MODELS, Rig, Wiggle, actors, private_guards, reach_arm
from support import Background, rows

PR_CAPBSET_DROP, CAP_SYS_NICE = 24, 23
QUIET = {"wandb.mode": "disabled", "eval.video": False, "stop.steps": None, "eval.every": 10**9}


def mixed(robots, seconds, out, **keys):
    keys = QUIET | {"robots": robots, "stop.seconds": seconds, "eval.episodes": 1} | keys
    return train("arm-mixed", keys, out=out)


def episodes(run):
    paths = Path(run).glob("robots/*.jsonl")
    return [episode for path in paths for episode in load_recording(path).episodes]


def stops(folder, options):
    """From each cause to the last command that the emulator receives, while training runs."""

    def report(cause, rigs, since):
        times = (f"{rig.file.model} {1000 * rig.seconds_to_safety(since):.0f} ms" for rig in rigs)
        print(f"{cause}: {', '.join(times)}", flush=True)

    def chosen(causes):
        return [(cause, act) for cause, act in causes.items() if options.causes in cause]

    def typed_stop(training):
        subprocess.run([sys.executable, "-m", "rollyard.cli", "robot", "stop"], capture_output=True)

    causes = {
        "Ctrl-C": lambda training: os.killpg(training.process.pid, signal.SIGINT),
        "kill -9 of the trainer": lambda training: training.process.kill(),
        "kill -9 of the actor": lambda training: [actor.kill() for actor in found],
    }
    for arm in options.arms:
        models = [model for model in MODELS if reach_arm(model) == arm]
        with ExitStack() as scope:
            rigs = [scope.enter_context(Rig(model, camera=model == "al5b")) for model in models]
            names = ",".join(rig.name for rig in rigs)

            def strike(cause, act, training, rigs=rigs):
                for rig in rigs:
                    rig.wait_until_driven()
                since = time.monotonic()
                act(training)
                report(cause, rigs, since)
                for rig in rigs:
                    rig.arm()

            for rig in rigs:
                setting = task_for(rig.robot, EnvRecipe("rollyard/ArmReach-v0", {"arm": arm}))
                for cause, mishap in chosen(MISHAPS):
                    rig.arm()
                    with suppress(TrainingError, ArithmeticError), leased(rig.robot, setting) as r:
                        play(r, policy := Wiggle(mishap), 1)
                    report(cause, [rig], policy.struck_at)
                rig.arm()
            for number, (cause, act) in enumerate(chosen(causes)):
                keys = [f"robots=[{names}]", f"env_args.arm={arm}", "wandb.mode=disabled"]
                with Background(
                    "train", "arm-mixed", *keys, "--out", folder / f"{arm}{number}"
                ) as run:
                    rigs[0].wait_until_driven()
                    found = actors(run)
                    if number == 0:
                        strike("rollyard robot stop", typed_stop, run)
                    strike(cause, act, run)


def timing(folder, options):
    """The periods between the commands to an SO-101 at 50 Hz, within episodes."""
    with Rig() as rig:
        # From here on no new process may raise its priority. The emulator, which stands for a
        # device with a processor of its own, has already started.
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_SYS_NICE, 0, 0, 0)
        scheduling = rig.arm()["scheduling"]
        result = mixed([rig.name], options.seconds or 60, folder / "run", **{"env_args.rate": 50})
        times, row = np.array([goal["time"] for goal in rig.events()]), rows(result.run)[-1]
        sent = [episode.readings["sent"].ravel() for episode in episodes(result.run)]
        arrived = [times[np.abs(times - each[0]).argmin() :][: len(each)] for each in sent]
        for name, stamps in (("sent", sent), ("received", arrived)):
            errors = 1000 * np.abs(np.concatenate([np.diff(each) for each in stamps]) - 0.02)
            print(
                f"{name}: {len(errors)} periods, {np.mean(errors < 3):.2%} within 3 ms, 99th "
                f"percentile {np.percentile(errors, 99):.2f} ms, worst {errors.max():.1f} ms"
            )
        print(
            f"scheduling: {scheduling}; {row['robot_late_actions']} late actions, "
            f"{row['robot_overruns']} overruns, {row['robot_faults']} faults; {row['updates']} "
            f"updates, {row['sim_steps'] / row['seconds']:.0f} simulated steps/s"
        )


def cost(folder, options):
    """The simulators' rate without and with a robot, whose emulator shares their cores."""
    rates = {False: [], True: []}
    for number, real in enumerate((False, True, True, False)):
        run = mixed(["emulated:so101"] * real, options.seconds or 20, folder / str(number)).run
        first, *_, last, _ = rows(run)[3:]
        key = "sim_steps" if real else "env_steps"
        rates[real].append((last[key] - first[key]) / (last["seconds"] - first["seconds"]))
    without, with_robot = np.mean(rates[False]), np.mean(rates[True])
    print(f"steps/s without a robot {np.round(rates[False])}, with one {np.round(rates[True])}")
    print(f"cost {1 - with_robot / without:.1%}")


def faults(folder, options):
    """A run with 1% of replies spoilt. Every recorded pose is compared with the emulator's own."""
    with Rig() as rig:
        rig.arm()
        rig.bench("spoil", rate=0.01)
        keys = {"envs": 1, "workers": 1, "threads": 1, "algorithm.batch": 256}
        pace = lambda _: time.sleep(1)  # noqa: E731
        keys |= QUIET | {
            "robots": [rig.name],
            "stop.seconds": options.seconds or 600,
            "eval.episodes": 1,
        }
        run = train("arm-mixed", keys, out=folder / "run", on_progress=pace).run
        truth, state, row = rig.events(kinds=["reading"]), rig.bench("state"), rows(run)[-1]
        times, poses = (np.array([event[key] for event in truth]) for key in ("time", "pose"))
        errors = []
        for episode in episodes(run):
            stamps = (episode.readings[key][:, 0] for key in ("sent", "time", "position"))
            for (sent,), (read,), position in zip(*stamps, strict=True):
                # It has to be what the emulator measured for the last request before that time.
                at = times.searchsorted(read) - 1
                errors.append(np.abs(position - poses[at]).max() if times[at] > sent else np.inf)
        print(
            f"{row['seconds']:.0f} s, {len(errors)} robot steps, {row['robot_faults']} faults; of "
            f"{state['replies']} replies: {state['spoilt']}; {row['robot_bad_replies']} readings "
            f"repeated, {row['robot_overruns']} overruns; worst recorded error "
            f"{max(errors) / (2 * np.pi / 4095):.2f} ticks"
        )


def rllib(folder, options):
    """Stock RLlib's PPO on the same task, without and with one runner that steps in real time."""
    import gymnasium
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.tune import register_env
    from rollyard.cluster.local_ray import connected

    def make(config):
        import rollyard.envs  # noqa: F401

        env = gymnasium.make("rollyard/ArmReach-v0", arm="so101")
        if config.worker_index == 3:
            return gymnasium.wrappers.TransformReward(env, lambda r: time.sleep(0.05) or r)
        return env

    with connected(None, 4):
        register_env("reach", make)
        for runners in (2, 3):
            config = (
                PPOConfig().environment("reach").rl_module(model_config={"fcnet_hiddens": [64, 64]})
            )
            config.env_runners(num_env_runners=runners, rollout_fragment_length=256)
            config.training(
                train_batch_size_per_learner=256 * runners, minibatch_size=256, num_epochs=5
            )
            algorithm = config.build_algo()
            algorithm.train() if runners == 2 else None
            began, iterations = time.monotonic(), 0
            while time.monotonic() - began < (options.seconds or 10):
                algorithm.train()
                iterations += 1
            rate = 2 * 256 * iterations / (time.monotonic() - began)
            print(f"{runners - 2} robots: {rate:.0f} simulated steps/s", flush=True)
            algorithm.stop()


if __name__ == "__main__":
    measures = {f.__name__: f for f in (stops, timing, cost, faults, rllib)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--arms", nargs="+", default=["al5b", "so101"], help="for `stops`")
    parser.add_argument("--causes", default="", help="for `stops`: only those with this text")
    arguments = parser.parse_args()
    with private_guards(), tempfile.TemporaryDirectory() as scratch:
        measures[arguments.measure](Path(scratch), arguments)

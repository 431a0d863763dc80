"""How well and how soon the presets learn. Run it on an idle machine.

python benchmarks/learning.py [PRESET ...] [--seeds S ...] [--no-peers]

Times count from the typing of the command. Scores come from the exported ONNX file, played in
Gymnasium's own environments on seeds that training never used.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
from harness import peer, rollyard, show, train
from rollyard.cluster import load_experiment
from rollyard.envs.native import silenced

# For each task, the peer that gets to the score soonest with the RL Zoo's settings.
PEERS = {"hopper": ("PPO", 2500), "halfcheetah": ("SAC", 4000), "ant-bullet": ("PPO", 2000)}


def exported_score(run, episodes):
    session = onnxruntime.InferenceSession(Path(run, "policy.onnx"))
    total = 0.0
    with silenced(), gymnasium.make(load_experiment(Path(run, "experiment.yaml")).env) as env:
        for seed in range(episodes):
            obs, ended = env.reset(seed=seed)[0], False
            while not ended:
                action = session.run(None, {"obs": obs[None].astype(np.float32)})[0][0]
                obs, reward, terminated, truncated, _ = env.step(action)
                total, ended = total + reward, terminated or truncated
    return total / episodes


def effort(rows):
    return {"seconds": round(rows[-1]["wall"], 1), "steps": f"{rows[-1]['env_steps']:,}"}


def arm_reach(run, seed):
    rows = train(run, "arm-reach", f"seed={seed}")
    scores = rollyard("eval", run, "--episodes", 1000)
    error = f"{1000 * scores['error_mean']:.1f} mm"
    return effort(rows) | {"within 1 cm, of 1,000": f"{scores['success_rate']:.1%}", "error": error}


def to_the_end(preset, episodes, run, seed):
    rows = train(run, preset, f"seed={seed}")
    score = round(exported_score(run, episodes), 1)
    return effort(rows) | {f"score, {episodes} episodes": score}


def swimmer(run, seed):
    """One run, scored when its first minute is up and again when it has been resumed to its end."""
    rows = train(run, "swimmer", f"seed={seed}", "stop.seconds=50")
    early = {f"first {key}": value for key, value in effort(rows).items()}
    early["first score"] = round(exported_score(run, 100), 1)
    end = rollyard("resume", run, f"stop.seconds={load_experiment('swimmer').stop.seconds}")
    late = {"seconds of training": round(end["seconds"]), "steps": f"{end['env_steps']:,}"}
    return early | late | {"score": round(exported_score(run, 100), 1)}


CASES = {
    "arm-reach": arm_reach,
    "swimmer-ppo": partial(to_the_end, "swimmer-ppo", 20),
    "swimmer": swimmer,
    "hopper": partial(to_the_end, "hopper", 20),
    "halfcheetah": partial(to_the_end, "halfcheetah", 20),
    "ant-bullet": partial(to_the_end, "ant-bullet", 10),
}


def compare(preset, seconds):
    algorithm, target = PEERS[preset]
    task = {"env": load_experiment(preset).env.rpartition(":")[2], "target": target}
    curve = peer("learning_curve", peer="sbx", algorithm=algorithm, seconds=3 * seconds, **task)
    best = round(max(row["score"] for row in curve))
    show(f"SBX {algorithm} in three times our median", [curve[-1] | {"best score": best}])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", choices=[[], *CASES], help="by default, all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    for preset in options.presets or CASES:
        results = []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                results.append({"seed": seed} | CASES[preset](folder, seed))
        show(preset, results)
        if options.peers and preset in PEERS:
            compare(preset, statistics.median(result["seconds"] for result in results))

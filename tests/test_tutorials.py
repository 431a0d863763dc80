"""The documented chains of commands run, cut down to a few seconds each."""

import json
from pathlib import Path

from rollyard.cluster import evaluate, load_experiment
from support import ROOT, command, documented, rows, trained

QUICK = ["eval.video=false", "wandb.mode=disabled", "eval.episodes=1", "envs=8"]
QUICK += ["algorithm.batch=256"]
SHORTER = {
    "robot record": ["--seconds", "6"],
    "identify": ["workers=0", "randomize={action_delay: {range: [0, 0.15]}}"],
    "train": [*QUICK, "workers=0", "stop.steps=256"],
    "train mixed": [*QUICK, "workers=1", "stop.seconds=5"],
    "eval": ["--episodes", "2"],
    "robot run": [],
}


def test_the_readme():
    shorter = {"train": [*QUICK, "workers=0", "stop.steps=256"], "eval": ["--episodes", "2"]}
    results = []
    for words in documented("README.md"):
        done = command(*words, *shorter.get(words[0], ()), "--json")
        assert done.returncode == 0, done.stderr
        results.append(json.loads(done.stdout))
    listed, training, scores, exported, played = results
    assert "arm-reach" in listed["presets"]
    assert (training["env_steps"], scores["episodes"], played["steps"]) == (256, 2, 60)
    assert Path(scores["video"]).stat().st_size and Path(exported["policy"]).stat().st_size


def test_the_sim_to_real_tutorial():
    steps = documented("docs/sim-to-real.md")
    assert len(steps) == len(SHORTER)
    results = []
    for words in steps:
        kind = " ".join(words[:2]) if words[0] == "robot" else words[0]
        kind += " mixed" * any(word.startswith("robots=") for word in words)
        done = command(*words, *SHORTER[kind], "--json")
        assert done.returncode == 0, done.stderr
        results.append(json.loads(done.stdout))
    _, fit, _, scores, tuned, played = results
    assert (
        fit["held_out_error"]["position"]["fitted"] < fit["held_out_error"]["position"]["nominal"]
    )
    (curve,) = scores["robustness"].values()
    values = [point["value"] for point in curve["points"]]
    assert values[0] < curve["trained"][0] < curve["trained"][1] < values[-1]
    assert "Robustness" in Path("runs/identified/report.html").read_text()
    assert tuned["robot_steps"] + tuned["robot_dropped_steps"] > 0
    assert played["steps"] == 100


def test_the_commands_on_prior_knowledge():
    for _, preset, *words in documented("docs/prior-knowledge.md"):
        *overrides, _, out = (word for word in words if not word.startswith("stop="))
        small = ["envs=4", "workers=0", "eval.episodes=1", "stop={updates: 1}"]
        small += {"cql": ["algorithm.gradient_steps=2"], "sac": []}.get(
            load_experiment(preset, overrides).algorithm.name, ["algorithm.batch=512"]
        )
        overrides = [word.replace("episodes=50", "episodes=2") for word in overrides]
        assert rows(trained(out, preset, *overrides, *small))[-1]["updates"] == 1


def test_a_urdf_task_and_robot_from_outside_the_package():
    folder = ROOT / "examples/own_arm"
    run = trained("run", folder / "experiment.yaml", "workers=0", "eval.episodes=32")
    assert rows(run)[-1]["eval_success_rate"] > 0.9
    assert evaluate(run, episodes=1, robot=folder / "robot.yaml")["success_rate"] == 1

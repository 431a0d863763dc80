"""Whole runs in this process, without Ray: the run folder, resume, export and faults."""

import base64
import hashlib
import json
import pickle
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import gymnasium
import numpy as np
import onnxruntime
import pytest
from rollyard.cluster import evaluate, export, load_experiment, load_policy, resume, train
from rollyard.tracking.checkpoints import read_state
from rollyard.tracking.errors import TrainingError, UserError
from rollyard.tracking.report import report
from rollyard.tracking.run import Run
from scipy import stats
from support import TESTS, experiment, rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    data = experiment(stop={"steps": 4096}, checkpoints={"seconds": 0})
    return train(data, out=tmp_path_factory.mktemp("runs") / "echo").run


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def test_the_run_folder_is_complete(run):
    assert {"experiment.yaml", "run.json", "policy.onnx", "report.html"} < {
        p.name for p in run.iterdir()
    }
    assert sorted(path.stem for path in (run / "checkpoints").iterdir()) == [
        "best",
        *(f"step-{steps:012}" for steps in (3584, 3840, 4096)),
    ]
    history = rows(run)
    assert [row["env_steps"] for row in history] == list(range(256, 4097, 256))
    assert all(row["seconds"] > 0 and row["episode_return"] for row in history)
    best = read_state(run / "checkpoints/best.safetensors")["evaluation"]["return_mean"]
    assert best == max(row.get("eval_return_mean", -99) for row in history)
    assert evaluate(run, seed=1_000_000)["return_mean"] == pytest.approx(best)


def test_the_onnx_file_alone_gives_the_trainers_actions(run):
    """Observations near 1000 and actions in [0, 5], in a process that has no Rollyard."""
    program = """
import json, sys, numpy as np, onnxruntime
obs = np.linspace(990, 1010, 201, dtype=np.float32)[:, None]
(action,) = onnxruntime.InferenceSession(sys.argv[1]).run(["action"], {"obs": obs})
print(json.dumps(action.tolist()))
"""
    output = subprocess.check_output([sys.executable, "-c", program, export(run)])
    obs = np.linspace(990, 1010, 201, dtype=np.float32)[:, None]
    expected = load_policy(run).act(obs, np.zeros((201, 0)))[0]
    np.testing.assert_allclose(json.loads(output), expected, rtol=0, atol=1e-5)
    np.testing.assert_allclose(expected[92:109], 2.5 + 1.5 * (obs[92:109] - 1000), atol=0.4)
    assert 0 <= expected.min() <= expected.max() <= 5


@pytest.mark.parametrize("name", ["trpo", "sac", "td3", "ddpg", "dqn", "ars", "cma"])
def test_every_learner_resumes_and_scores_the_same_from_its_export_in_stock_gymnasium(name):
    env_id = "CartPole-v1" if name == "dqn" else "Pendulum-v1"
    settings = {"trpo": {"batch": 256, "minibatch": 64}, "ars": {}, "cma": {}}
    algorithm = {"name": name} | settings.get(name, {"warmup": 100, "update_ratio": 0.1})
    data = experiment(env_id, algorithm, stop={"steps": 256}, eval={"episodes": 2, "video": False})
    first = train(data, out="run")
    second = resume("run", {"stop.steps": 2 * first.env_steps})
    assert second.env_steps == 2 * first.env_steps == rows("run")[-1]["env_steps"]
    session, returns = onnxruntime.InferenceSession("run/policy.onnx"), []
    for seed in range(3):
        env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(env_id))
        obs, info = env.reset(seed=seed)
        while "episode" not in info:
            action = session.run(None, {"obs": obs[None]})[0][0]
            obs, *_, info = env.step(action.astype(env.action_space.dtype))
        returns.append(info["episode"]["r"])
    scores = evaluate("run", episodes=3)
    assert scores["return_mean"] == pytest.approx(np.mean(returns), rel=0.01)
    if np.ptp(returns):
        interval = stats.t.interval(0.95, 2, np.mean(returns), stats.sem(returns))
        assert scores["return_interval"] == pytest.approx(interval, rel=0.05, abs=10)


def test_loading_a_run_unpickles_nothing(run):
    unpickled = []
    sys.addaudithook(lambda event, args: event == "pickle.find_class" and unpickled.append(args))
    evaluate(run), export(run), report(run), resume(run, ["stop.steps=4352"])
    assert not unpickled
    pickle.loads(pickle.dumps(np.float32))
    assert unpickled, "the hook should see a real load"


def test_train_never_overwrites(run, tmp_path):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match="already holds a run"):
        train(experiment(), out=run)
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    for taken in (tmp_path, run / "run.json"):
        with pytest.raises(UserError, match="not an empty folder"):
            train(experiment(), out=taken)


def test_only_one_process_trains_a_run(run):
    with Run(run).locked(), pytest.raises(UserError, match="being trained by another process"):
        resume(run)


@pytest.mark.parametrize("change", ["policy.hidden=[8]", "algorithm=trpo", "env=tiny:Match"])
def test_resume_refuses_what_a_checkpoint_cannot_follow(run, change):
    before = (run / "experiment.yaml").read_text()
    with pytest.raises(UserError, match="resume cannot change it"):
        resume(run, [change])
    assert (run / "experiment.yaml").read_text() == before


def test_resume_passes_over_a_cut_off_checkpoint_and_metrics_row(run, caplog):
    newest = run / "checkpoints/step-000000004096.safetensors"
    newest.write_bytes(newest.read_bytes()[:-20])
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 43')
    resume(run, ["stop.steps=4608", "algorithm.lr=1e-4"])
    assert "damaged or cut off" in caplog.text
    assert [row["env_steps"] for row in rows(run)] == list(range(256, 4609, 256))
    assert load_experiment(run / "experiment.yaml").algorithm.lr == 1e-4


def test_a_cut_off_best_checkpoint_is_named_and_resume_replaces_it(run, caplog):
    (run / "checkpoints/best.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match=r"best\.safetensors is damaged.*--checkpoint last"):
        evaluate(run)
    assert resume(run).best["env_steps"] == 4096 and "damaged or cut off" in caplog.text
    assert evaluate(run)["return_mean"] == evaluate(run, checkpoint="last")["return_mean"]


@pytest.mark.filterwarnings("error:Glyph")
def test_names_in_any_script_are_text_in_the_plots(run):
    names = ["_first <b>", "\u5b9f\u9a13"]
    page = report(*(shutil.copytree(run, name) for name in names)).read_text()
    plot = ElementTree.fromstring(base64.b64decode(re.findall(r"base64,([^\"]+)", page)[0]))
    assert set(names) <= set(plot.itertext())


def test_the_best_checkpoint_is_scored_again_when_the_conditions_change(run):
    noisy = {"eval.randomize.sensor_noise.range": [3, 3], "stop.steps": 4352}
    assert resume(run, noisy).best["return_mean"] < 0 < rows(run)[-2]["eval_return_mean"]


def test_a_score_stops_training():
    result = train(experiment(stop={"steps": 1e5, "score": 4.6}, eval={"every": 256}), out="run")
    assert result.stopped_by == "score"
    scores = [row["eval_return_mean"] for row in rows("run") if "eval_return_mean" in row]
    assert max(scores[:-1]) < 4.6 <= scores[-1] == result.best["return_mean"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("obs", r"environment gave a NaN or infinite observation\[0\] at step 1 .* environment 0"),
        ("reward", "environment gave a NaN or infinite reward"),
        ("raise", r"(?s)the gearbox broke.*tiny\.py"),
        ("huge", "update 2 made .* NaN or infinite"),
    ],
)
def test_a_fault_stops_the_run_with_its_cause_and_keeps_a_good_checkpoint(fault, message):
    algorithm = {"name": "ddpg", "warmup": 0, "collect": 800, "update_ratio": 0.01}
    data = experiment(
        "tiny:Faulty", algorithm, env_args={"fault": fault}, checkpoints={"seconds": 0}
    )
    with pytest.raises(TrainingError, match=message):
        train(data, {"stop.steps": 5000}, out="run")
    state = Run("run").checkpoints.last()
    assert state["counters"]["env_steps"] == 800
    assert np.isfinite(state["learner"]["critics"]["weights"]).all()


def test_a_run_records_versions_the_users_commit_and_hashes(tmp_path, caplog):
    project = tmp_path / "project"
    project.mkdir()
    module = shutil.copy(TESTS / "tiny.py", project / "my_project_envs.py")
    git = ["git", "-C", project, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *step], check=True)
    train(experiment("my_project_envs:Echo", directory="project", stop={"steps": 256}), out="run")
    (session,) = Run("run").record()["sessions"]
    assert (
        session["commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    )
    assert session["versions"]["numpy"] == np.__version__
    assert session["sha256"] == {str(module): hashlib.sha256(module.read_bytes()).hexdigest()}
    module.write_text(module.read_text() + "\n")
    resume("run")
    assert "my_project_envs.py has changed" in caplog.text
    assert Run("run").record()["sessions"][1]["uncommitted_changes"]


def test_users_text_stays_text_in_the_report(run):
    hostile = run.rename(run.with_name("<img src=x onerror=alert(1)> $\\oops$"))
    with (hostile / "experiment.yaml").open("a") as file:
        file.write("# </pre><script>alert(2)</script>\n")
    page = report(hostile, hostile).read_text()
    assert "<script" not in page and "<img src=x" not in page
    assert "&lt;script&gt;alert(2)" in page and "&lt;img src=x" in page


def test_a_run_of_a_registered_environment_works_where_it_is_copied_to(tmp_path):
    (tmp_path / "project").mkdir()
    train(experiment("CartPole-v1", directory="project", stop={"steps": 256}), out="run")
    (tmp_path / "project").rmdir()
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert resume(moved, ["stop.steps=512"]).env_steps == 512
    assert evaluate(moved)["return_mean"] > 5


def test_an_environment_with_common_quirks_trains_and_is_scored_rightly():
    train(experiment("tiny:Quirky", eval={"video": True}), out="run")
    assert Run("run").report_file.exists()
    scores = evaluate("run", episodes=60)
    assert 0.1 < scores["success_rate"] == pytest.approx(scores["return_mean"])
    with pytest.raises(TrainingError, match="environment gave a NaN or infinite first observation"):
        train(experiment("tiny:Quirky", env_args={"first": np.nan}))


def test_overrides_change_an_evaluation_or_are_refused(run):
    resume(run, {"eval.randomize": {}})
    plain = evaluate(run)
    assert evaluate(run, ["eval.seed=9"]) == evaluate(run, seed=9) != plain
    assert evaluate(run, ["randomize.sensor_noise.range=[3,3]"])["return_mean"] < 0
    with pytest.raises(UserError, match="unknown key for an evaluation"):
        evaluate(run, ["algorithm.lr=1"])


def test_a_newer_format_is_refused(run):
    (run / "run.json").write_text('{"format": 99, "sessions": []}')
    with pytest.raises(UserError, match="newer Rollyard"):
        evaluate(run)

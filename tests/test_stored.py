"""What earlier versions stored opens whole: each archive in `stored/` holds one format's files."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from families import RUNS, actions
from rollyard import tuning
from rollyard.cluster import evaluate, resume
from rollyard.envs.recording import load_recording
from rollyard.tracking.ledger import Ledger
from rollyard.tracking.report import report
from rollyard.tracking.run import FORMAT, Run
from support import TESTS, rows

ARCHIVES = sorted(TESTS.glob("stored/format-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def expected(request):
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def test_the_present_format_has_an_archive():
    assert TESTS / f"stored/format-{FORMAT}.tar.xz" in ARCHIVES


def test_policies_act_as_they_did(expected):
    del expected["actions"]["random"]
    for name, stored in expected["actions"].items():
        np.testing.assert_allclose(actions(name), stored, rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_goes_on(expected, name):
    before = rows(name)
    result = resume(name, {"stop": {"updates": before[-1]["updates"] + 1}})
    assert rows(name)[: len(before)] == before
    assert result.stopped_by == "learner" or rows(name)[-1]["updates"] > before[-1]["updates"]
    assert np.isfinite(result.last["return_mean"])


def test_a_run_with_a_robot_keeps_its_recording(expected):
    (path,) = Path("mixed/robots").glob("*.jsonl")
    episodes = load_recording(path).episodes
    assert sum(episode.steps for episode in episodes) == expected["robot_steps"] > 0
    assert sum(x.reward.sum() for x in episodes) == pytest.approx(expected["robot_reward"])
    assert evaluate("mixed", episodes=1)["error_mean"] > 0
    assert "rollyard/ArmReach-v0" in report("mixed").read_text()


def test_a_sweep_is_extended_and_reruns_nothing(expected):
    before = Ledger.read(Run("sweep")).trials
    tuning.resume("sweep", ["search.trials=4"])
    after = Ledger.read(Run("sweep")).trials
    assert (after[:3], len(after)) == (before, 4)
    assert after[3].scores

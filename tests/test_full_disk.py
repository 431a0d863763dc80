"""A write that fails is an error, and leaves what was there. A size limit stands for the disk."""

import json
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
from imageio_ffmpeg import count_frames_and_secs
from rollyard.cluster import evaluate, resume
from rollyard.cluster.results import record_video
from rollyard.envs.recording import NUMBERS, load_recording, save_recording
from rollyard.tracking.errors import StorageError
from support import experiment, trained


@contextmanager
def no_file_beyond(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(StorageError, match="cannot write"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_checkpoints_and_the_video_survive():
    keys = {"stop": {"steps": 256}, "policy": {"hidden": [128]}, "eval": {"episodes": 1}}
    run = Path(trained("run", experiment("rollyard/ArmReach-v0", **keys), "eval.video=false"))
    video = record_video(run)
    assert count_frames_and_secs(video) == pytest.approx((120, 6), abs=0.1)
    kept = {path: path.read_bytes() for path in (video, *run.glob("checkpoints/*"))}
    with no_file_beyond(len(kept[video]) - 100):
        record_video(run)
    with no_file_beyond(8000):
        resume(run, ["stop.steps=512"])
    assert {path: path.read_bytes() for path in (video, *run.glob("checkpoints/*"))} == kept
    assert evaluate(run, checkpoint="last")["episodes"] == 1


@pytest.mark.parametrize("target", ["copy.jsonl", "copy-v0"])
def test_half_a_conversion_is_removed(target):
    step = {name: [0.5] * 20 for name in NUMBERS} | {"reward": 0, "readings": {}}
    step |= dict.fromkeys(("terminated", "truncated", "fresh"), False)
    lines = [{"robot": "a", "action_bounds": [[-1] * 20, [1] * 20]}, *[step] * 30]
    Path("a.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    recording = load_recording("a.jsonl")
    with no_file_beyond(4000):
        save_recording(recording, target)
    save_recording(recording, target)
    assert load_recording(target).steps == 30

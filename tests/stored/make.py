"""Writes the archive of the present stored format. An archive that was released is never rewritten.

python tests/stored/make.py
"""

import json
import socket
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from families import ONCE, RUNS, actions
from rollyard.cluster import train
from rollyard.envs.recording import load_recording
from rollyard.tracking.run import FORMAT
from rollyard.tuning import sweep
from support import ROOT

QUIET = ["wandb.mode=disabled", "eval.video=false", "eval.episodes=1", "checkpoints.keep=1"]
QUIET += ["threads=1"]
SEARCH = "search={trials: 3, finalists: 1, final_seeds: 2, rungs: 1, cost: parameters}"


def write():
    for name, (preset, *keys) in RUNS.items():
        train(preset, [*QUIET, "workers=0", *keys], out=name)
    sac, ppo = ([key for key in RUNS[name][1:] if key != ONCE] for name in ("sac", "ppo"))
    mixed = train("arm-mixed", [*QUIET, *sac, "stop={seconds: 8}"], out="mixed")
    sweep("arm-reach", [*QUIET, *ppo, "stop={steps: 192}", SEARCH], out="sweep")
    (recording,) = (mixed.run / "robots").glob("*.jsonl")
    episodes = load_recording(recording).episodes
    expected = {
        "actions": {name: actions(name) for name in (*RUNS, "mixed", "sweep")},
        "robot_steps": sum(episode.steps for episode in episodes),
        "robot_reward": sum(float(episode.reward.sum()) for episode in episodes),
    }
    Path("expected.json").write_text(json.dumps(expected))


def pack(folder, archive):
    """The texts name a machine that does not exist, as those of a copied run do."""
    names = {str(folder): "/lab", str(ROOT): "/lab/rollyard", f'"{socket.gethostname()}"': '"lab"'}
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(x for x in folder.rglob("*") if x.is_file() and x.suffix != ".html"):
            if path.suffix in (".yaml", ".json", ".jsonl"):
                text = path.read_text()
                for old, new in names.items():
                    text = text.replace(old, new)
                path.write_text(text)
            entry = tarfile.TarInfo(str(path.relative_to(folder)))
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                tar.addfile(entry, file)


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"format-{FORMAT}.tar.xz")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write()
        pack(Path(scratch), target)

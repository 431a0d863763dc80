"""How quickly the command answers, and whether memory grows during a long run.

python benchmarks/footprint.py [latency] [memory] [--seconds N]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from harness import show
from rollyard.tracking.run import Run

COMMAND = Path(sys.executable).with_name("rollyard")


def latency(_):
    def seconds(arguments):
        start = time.perf_counter()
        subprocess.run([COMMAND, *arguments.split()], capture_output=True)
        return time.perf_counter() - start

    typed = (
        "--help",
        "train absent.yaml",
        "train arm-reach algorithm.gama=0.9",
        "train arm-reach randomize.mass.scale=[1,2]",
        "train swimmer randomize.mass.scale=[1,2]",
    )
    medians = {text: statistics.median(seconds(text) for _ in range(5)) for text in typed}
    show("Median of five", [{"rollyard": k, "seconds": f"{v:.2f}"} for k, v in medians.items()])


def memory(seconds):
    """Private memory of the trainer and of all that it started, through a run of `arm-reach`."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [
            "train",
            "arm-reach",
            "workers=1",
            f"stop={{seconds: {seconds}}}",
            "--out",
            folder,
        ]
        trainer, rows = psutil.Popen([COMMAND, *arguments], stderr=subprocess.DEVNULL), []
        for tenth in range(1, 11):
            time.sleep(seconds / 10)
            others = 0
            for child in trainer.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    others += child.memory_full_info().uss
            sizes = {"trainer, MB": trainer.memory_full_info().uss, "Ray and W&B, MB": others}
            rows.append({"seconds": tenth * seconds / 10} | {k: v >> 20 for k, v in sizes.items()})
        trainer.wait()
        steps = Run(folder).metrics()[-1]["env_steps"]
    show(f"Memory over {steps:,} steps", rows)


CASES = {"latency": latency, "memory": memory}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[[], *CASES], help="by default, all")
    parser.add_argument("--seconds", type=float, default=600, help="of the memory run")
    options = parser.parse_args()
    for case in options.cases or CASES:
        CASES[case](options.seconds)

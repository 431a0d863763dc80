"""Each learner family, body and command at a usual size and a large one, beside a peer or a limit.

python benchmarks/everything.py [CASE ...] [--sizes small large] [--no-peers] [--json]

Each measurement has a fresh process on one core and counts processor time, so lower is better
throughout, and other jobs disturb it little.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir

import timed_commands
import timed_learners
import timed_simulators
from harness import show

CASES = timed_learners.CASES | timed_simulators.CASES | timed_commands.CASES


def measure(case, size, peers):
    """A case gives its input, its unit of work, and the seconds for one, Rollyard's first."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        what, unit, seconds = CASES[case](size == "large", peers)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"case": case, "size": size, "input": what, "unit": unit, "seconds": seconds, "mb": peak}


def duration(seconds):
    factor, name = next(
        x for x in ((1, "s"), (1e3, "ms"), (1e6, "µs")) if seconds * x[0] >= 1 or x[0] == 1e6
    )
    return f"{seconds * factor:.3g} {name}"


def line(result):
    (_, ours), *others = result["seconds"].items()
    return {
        "Case": result["case"],
        "Input": result["input"],
        "Rollyard": f"{duration(ours)} per {result['unit']}",
        "Beside it": ", ".join(f"{k} {duration(v)} ({v / ours:.2f}x)" for k, v in others),
        "Peak MB": result["mb"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[[], *CASES], help="by default, all")
    parser.add_argument(
        "--sizes", nargs="+", choices=["small", "large"], default=["small", "large"]
    )
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--json", action="store_true", help="a line for each result, as it comes")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    results, failures, fresh = [], 0, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as process:
        for case in options.cases or CASES:
            for size in options.sizes:
                outcome = process.submit(measure, case, size, options.peers)
                if error := outcome.exception():
                    failures += 1
                    traceback.print_exception(error)
                    continue
                results.append(outcome.result())
                if options.json:
                    print(json.dumps(results[-1]), flush=True)
    if not options.json:
        show("Processor time. A ratio above 1 is Rollyard's lead.", list(map(line, results)))
    sys.exit(bool(failures))

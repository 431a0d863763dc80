"""What the benchmarks share: running Rollyard and its peers, each in a fresh process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("ROLLYARD_PEERS", HERE.parent / ".venv-peers"))


def peer(function, script="peers.py", /, **arguments):
    """Call a function of `script` in the peers' own environment, which is made on first use."""
    if not (PEERS / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        install = [PEERS / "bin/pip", "install", "-q", "-r", HERE / "peers.txt"]
        subprocess.run(install, check=True, stdout=sys.stderr)
        (PEERS / "installed").touch()
    with tempfile.TemporaryDirectory() as home:
        # Stock Ray queries cloud metadata addresses unless this file exists.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        quiet["WANDB_ERROR_REPORTING"] = "false"
        command = [PEERS / "bin/python", HERE / script, function, json.dumps(arguments)]
        output = _output(command, cwd=home, env=os.environ | quiet | {"HOME": home})
    return json.loads(output.splitlines()[-1])


def rollyard(*arguments):
    """Run a command, and return its JSON result."""
    command = [sys.executable, "-m", "rollyard.cli", *map(str, arguments), "--json"]
    return json.loads(_output(command))


def train(out, preset, *overrides):
    """Train as a user would. Each row gains `wall`, the seconds since the command was typed."""
    typed = time.time()
    rollyard("train", preset, *overrides, "eval.video=false", "--out", out)
    metrics = Path(out, "metrics.jsonl")
    rows = [json.loads(line) for line in metrics.read_text().splitlines()]
    start_up = metrics.stat().st_mtime - typed - rows[-1]["seconds"]
    return [row | {"wall": row["seconds"] + start_up} for row in rows]


def _output(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr[-3000:]}")
    return result.stdout


def show(title, rows):
    """Print a list of dictionaries as a Markdown table."""
    print(f"\n{title}\n\n| {' | '.join(rows[0])} |\n|{'---|' * len(rows[0])}")
    for row in rows:
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)


def trained_here(run, source, overrides=None):
    """Train in this process on one thread, unless `run` is complete. Gives processor seconds."""
    from rollyard import cluster

    if not (note := run / "processor-seconds").exists():
        shutil.rmtree(run, ignore_errors=True)
        quiet = {"workers": 0, "threads": 1, "wandb.mode": "disabled", "eval.video": False}
        began = time.process_time()
        cluster.train(source, quiet | (overrides or {}), out=run)
        note.write_text(f"{time.process_time() - began:.0f}")
    return int(note.read_text())


def run_cases(parser, *functions):
    """Each function takes the parsed options, and yields a title and its rows for each table."""
    cases = {function.__name__: function for function in functions}
    parser.add_argument("cases", nargs="*", choices=[[], *cases], help="by default, all")
    parser.add_argument("--json", action="store_true")
    options, tables = parser.parse_args(), {}
    for name in options.cases or cases:
        for title, rows in cases[name](options):
            tables.setdefault(title, []).extend(rows)
            if not options.json:
                show(title, rows)
    if options.json:
        print(json.dumps(tables, indent=2))

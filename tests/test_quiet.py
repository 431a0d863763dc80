"""A local run listens on loopback only and contacts nothing outside the machine."""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support import Background, experiment_file

UNSHARE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
PROXIES = [f"{scheme}_proxy" for scheme in ("http", "https", "all")]


def unroutable_packets():
    """How often this namespace was asked to send to an address that it has no route to."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().split("\n")[:2])
    return int(values[names.index("OutNoRoutes")])


def observe(file):
    """Runs inside the namespace: trains with a recorder as the proxy, and prints what it saw."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    recorder, requests, listening = socket.create_server(("127.0.0.1", 0)), [], set()

    def record():
        while True:
            with recorder.accept()[0] as client:
                requests.append(client.recv(200).decode(errors="replace"))

    threading.Thread(target=record, daemon=True).start()
    proxy = f"http://127.0.0.1:{recorder.getsockname()[1]}"
    env = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
    env |= {"HOME": str(Path.cwd())} | dict.fromkeys(PROXIES + [p.upper() for p in PROXIES], proxy)
    with Background("train", file, "--out", "run", env=env) as job:
        while job.process.poll() is None:
            sockets = psutil.net_connections("inet")
            listening |= {s.laddr for s in sockets if s.status in ("LISTEN", "NONE") and s.laddr}
            threading.Event().wait(0.2)
        errors = job.process.stderr.read()
    seen = {"requests": requests, "listening": list(listening), "unroutable": unroutable_packets()}
    print(json.dumps(seen | {"status": job.process.returncode, "errors": errors}))


def test_a_default_run_stays_on_this_machine(tmp_path):
    if subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("this user cannot make a network namespace")
    file = experiment_file(tmp_path, workers=1, wandb=None, stop={"seconds": 3})
    output = subprocess.check_output([*UNSHARE, sys.executable, __file__, file])
    seen = json.loads(output)
    assert seen["status"] == 0, seen["errors"]
    assert any((tmp_path / "run/wandb").glob("offline-run-*"))
    assert (seen["requests"], seen["unroutable"]) == ([], 0)
    assert len(seen["listening"]) > 3
    assert {host for host, _ in seen["listening"]} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


if __name__ == "__main__":
    observe(sys.argv[1])

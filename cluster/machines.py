"""`up`, `join`, `status` and `down`: making this machine part of a cluster."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ..hardware_actors.operations import find_robot
from ..hardware_actors.processes import find_process
from ..hardware_actors.settings import EMULATED
from ..tracking.errors import TrainingError, UserError
from . import jobs
from .auth import install_token, node_environment, on_probation, token_file
from .head import TIMEOUT, Head, find_address, host_and_port, node_file, own_node
from .local_ray import cores, own_addresses
from .node import Plan, resource

PORT, JOB_PORT = 6379, 8265
START_SECONDS, END_SECONDS = 180, 30


def _usual_host() -> str:
    found = {host: name for host, name in own_addresses().items() if not host.startswith("127.")}
    with suppress(OSError):
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
        outward = {route[0] for route in routes if route[1] == "00000000"}
        found = {host: name for host, name in found.items() if name in outward} or found
    if len(found) > 1:
        raise UserError(f"--host: say which of {', '.join(found)} the other machines can reach")
    return next(iter(found), "127.0.0.1")


def _own_host(host: str) -> str:
    own = own_addresses()
    with suppress(OSError, UnicodeError):
        if (found := socket.gethostbyname(host)) in own:
            return found
    raise UserError(f"--host: {host} is not an address of this machine ({', '.join(own)})")


def _offer(cpus: int | None, robots: Sequence[str], usual: int) -> tuple[int, list[str]]:
    if node := own_node():
        raise UserError(
            f"this machine is already in the cluster at {node['plan']['address']}. "
            "Run `rollyard cluster down` first"
        )
    if cpus is not None and cpus < 0:
        raise UserError(f"--cpus: should be at least 0 (got {cpus})")
    if any(str(robot).startswith(f"{EMULATED}:") for robot in robots):
        raise UserError("--robot: give a robot file. `rollyard robot emulate` prints one")
    return usual if cpus is None else cpus, sorted({find_robot(robot).name for robot in robots})


def up(
    host: str | None = None,
    *,
    port: int | None = None,
    job_port: int | None = None,
    cpus: int | None = None,
    robots: Sequence[str] = (),
) -> dict[str, Any]:
    """Start a cluster's head on this machine, and return once it takes jobs."""
    offer, host = _offer(cpus, robots, cores()), _own_host(host) if host else _usual_host()
    port, job_port = PORT if port is None else port, JOB_PORT if job_port is None else job_port
    if port == job_port:
        raise UserError("--port and --job-port should differ")
    for option, number in (("--port", port), ("--job-port", job_port)):
        try:
            socket.create_server((host, number or -1)).close()
        except (OSError, OverflowError):
            raise UserError(f"{option}: {number} is in use or not allowed. Pick another") from None
    address = f"{host}:{port}"
    return start(Plan(address, *offer, job_port=job_port)) | {
        "job_address": f"http://{host}:{job_port}",
        "token_file": str(token_file()),
        "join": f"rollyard cluster join {address}",
    }


def join(
    address: str,
    *,
    host: str | None = None,
    cpus: int | None = None,
    robots: Sequence[str] = (),
    token_from: str | Path | None = None,
) -> dict[str, Any]:
    """Offer this machine to a cluster. One with robots keeps its CPUs for them, by default."""
    host_and_port(address)
    offer = _offer(cpus, robots, 0 if robots else cores())
    with on_probation():
        if token_from:
            install_token(token_from)
        return start(Plan(address, *offer, host=host and _own_host(host)))


def start(plan: Plan) -> dict[str, Any]:
    """Start a node under its keeper, and return once it runs."""
    from .keeper import COMMAND

    variables = node_environment(create=plan.job_port is not None)
    variables.pop("RAY_ADDRESS", None)
    # Jobs start with `python`, which has to be this one.
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{variables.get('PATH', '')}"
    file, deadline = node_file(plan.label), time.monotonic() + START_SECONDS
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    with file.with_suffix(".log").open("w") as log:
        keeper = subprocess.Popen(
            [*COMMAND, json.dumps(vars(plan))],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=file.parent,
            env=variables,
            start_new_session=True,
        )
    try:
        while not file.exists() and keeper.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        state = json.loads(file.read_bytes()) if file.exists() else {}
        if state.get("state") != "running":
            cause = state.get("error", f"Ray did not start: see {log.name}")
            raise (UserError if state.get("mistake") else TrainingError)(cause)
    except BaseException:
        if keeper.poll() is None:
            _end(psutil.Process(keeper.pid))
        file.unlink(missing_ok=True)
        raise
    return {"address": plan.address, "cpus": plan.cpus, "robots": plan.robots}


def _end(keeper: psutil.Process) -> None:
    family = [keeper]
    with suppress(psutil.Error):
        family += keeper.children(recursive=True)
        keeper.terminate()
    deadline = time.monotonic() + END_SECONDS
    with suppress(psutil.Error):
        while keeper.is_running() and keeper.status() != "zombie" and time.monotonic() < deadline:
            time.sleep(0.05)
    for process in family:
        with suppress(psutil.Error):
            process.kill()


def down(label: str = "") -> dict[str, Any]:
    """End what `up` or `join` started here, and nothing else. A head's jobs save first."""
    node, stopped = own_node(label), []
    if node and node["plan"]["job_port"]:
        with suppress(UserError, TrainingError):
            stopped = jobs.stop_all(node["plan"]["address"])
    if node and (keeper := find_process(node["keeper"])):
        _end(keeper)
    node_file(label).unlink(missing_ok=True)
    return {"address": node and node["plan"]["address"], "stopped_jobs": stopped}


def wait(label: str = "") -> None:
    """Until this machine's node ends. An interrupt ends it."""
    try:
        while own_node(label):
            time.sleep(1)
    finally:
        down(label)
    raise TrainingError(f"the node has ended: see {node_file(label).with_suffix('.log')}")


def status(address: str | None = None) -> dict[str, Any]:
    """The cluster's nodes, resources, robots and jobs."""
    if not address and (own := own_node()) and own["state"] == "waiting":
        raise UserError(f"this machine is waiting to join again: {own['error']}")
    head = Head(address := find_address(address))
    usage = head.client.get_all_resource_usage(timeout=TIMEOUT).resource_usage_data.batch
    unused = {entry.node_id: entry.resources_available for entry in usage}
    known, nodes, robots = head.nodes(), [], []
    living = {node.node_manager_address for node in known if node.state == node.ALIVE}
    for node in sorted(known, key=lambda node: (not node.is_head_node, node.start_time_ms)):
        alive, offered = node.state == node.ALIVE, node.resources_total
        if not alive and node.node_manager_address in living:
            continue
        free, host = unused.get(node.node_id, offered) if alive else {}, node.node_manager_hostname
        facts = {"host": host, "address": node.node_manager_address, "head": node.is_head_node}
        for key, name in (("cpus", "CPU"), ("gpus", "GPU")):
            facts |= {key: offered.get(name, 0), f"free_{key}": free.get(name, 0)}
        nodes.append(facts | {"alive": alive})
        for key in sorted(key for key in offered if alive and key.startswith(resource(""))):
            name, blank = key.removeprefix(resource("")), {"armed": None, "leased_to": None}
            told = head.read(f"robot/{name}") or blank | {"state": "unknown"}
            robots.append({"name": name, "host": host, **told})
    keys = ("cpus", "free_cpus", "gpus", "free_gpus")
    resources = {key: sum(node[key] for node in nodes if node["alive"]) for key in keys}
    listed = None
    with suppress(UserError):
        listed = jobs.list_jobs(address)
    return {
        "address": address,
        "nodes": nodes,
        "resources": resources,
        "robots": robots,
        "jobs": listed,
    }

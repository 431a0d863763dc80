"""Ray's processes on one machine of a cluster. `ray start` would call out, and cannot be undone
without ending every other Ray on the machine."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from ..hardware_actors.operations import describe_state, guard_status
from ..hardware_actors.processes import FULL_PRIORITY
from ..tracking.errors import TrainingError, UserError
from .head import TIMEOUT, Head, host_and_port, is_loopback
from .janitor import janitor
from .local_ray import QUIET
from .versions import require_same, versions

log = logging.getLogger("rollyard")
HEAD_VARIABLE = "ROLLYARD_HEAD"
SYSTEM = {
    "enable_metrics_collection": False,
    # Ray's own figures keep a lost node for a minute. These give it about 20 s, and no less,
    # because a node that is declared dead by mistake loses its robots' leases.
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 4000,
    "health_check_failure_threshold": 4,
    "gcs_rpc_server_reconnect_timeout_s": 20,
    # A node would take up to a minute to notice that its head is a new one, or has given it up.
    "raylet_liveness_self_check_interval_ms": 2000,
}


def resource(name: str) -> str:
    """The Ray resource that places a robot's actor, and that one run at a time can hold."""
    return f"robot:{name}"


@dataclass
class Plan:
    address: str
    """The head's."""
    cpus: int
    robots: list[str] = field(default_factory=list)
    host: str | None = None
    job_port: int | None = None
    """Only a head has one."""
    owner: dict[str, Any] | None = None
    """The process with which it ends. Such a node serves one robot, beside the machine's own."""

    @property
    def label(self) -> str:
        return self.robots[0] if self.owner else ""


def admitted(plan: Plan) -> Head:
    """Raise a `UserError` unless this machine may join."""
    head = Head(plan.address)
    if theirs := head.read("versions"):
        require_same(versions(), theirs, "this machine")
    for node in head.nodes():
        here = node.node_manager_address == (plan.host or head.own_host)
        for name in plan.robots:
            # This machine's own earlier node may not have been declared dead yet.
            if node.state == node.ALIVE and resource(name) in node.resources_total and not here:
                raise UserError(
                    f"{node.node_manager_hostname} already serves a robot called {name}"
                )
    return head


def _only_jobs(start: Callable[..., Any]) -> Callable[..., Any]:
    """The API server's statistics module queries cloud metadata addresses, so it is not loaded."""

    def started(command: list[str], process_type: str, **options: Any) -> Any:
        more = ["--modules-to-load=JobHead"] if process_type == "dashboard" else []
        return start([*command, *more], process_type, **options)

    return started


@contextmanager
def running(plan: Plan) -> Iterator[Any]:
    from ray._common.utils import get_default_ray_temp_dir
    from ray._private import node, parameter, ray_constants, services

    local, is_head = is_loopback(plan.address), plan.job_port is not None
    options: dict[str, Any] = {}
    if is_head:
        host, port = host_and_port(plan.address)
        options = {"gcs_server_port": port, "_system_config": dict(SYSTEM), "no_monitor": True}
        options |= {"include_dashboard": True, "dashboard_host": host}
        options["dashboard_port"] = plan.job_port
    else:
        head = admitted(plan)
        host, options["gcs_address"] = plan.host or head.own_host, head.address
        if not plan.cpus:
            options |= {"num_gpus": 0, "object_store_memory": 256 << 20}
    variables = QUIET | FULL_PRIORITY | {HEAD_VARIABLE: plan.address}
    variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(not local))
    with janitor():
        with ExitStack() as patches:
            patches.enter_context(patch.dict(os.environ, variables))
            patches.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", not local))
            quiet = _only_jobs(services.start_ray_process)
            patches.enter_context(patch.object(services, "start_ray_process", quiet))
            settings = parameter.RayParams(
                node_ip_address=host,
                num_cpus=plan.cpus,
                resources=dict.fromkeys(map(resource, plan.robots), 1),
                temp_dir=get_default_ray_temp_dir(),
                **options,
            )
            try:
                started = node.Node(settings, head=is_head, shutdown_at_exit=False)
            except Exception as error:  # Ray raises plain ones too.
                raise TrainingError(f"Ray did not start: {error}") from None
        try:
            if is_head:
                (head := Head(plan.address)).write("versions", versions())
                # The job server looks here, and the module that would write it is not loaded.
                key, space = ray_constants.KV_HEAD_NODE_ID_KEY, ray_constants.KV_NAMESPACE_JOB
                head.client.internal_kv_put(key, started.node_id.encode(), True, space, TIMEOUT)
            yield started
        finally:
            started.kill_all_processes(check_alive=False, allow_graceful=True)


def attend(node: Any, plan: Plan) -> None:
    """Tell the cluster how this machine's robots are, and return when Ray has ended here."""
    from ray.exceptions import RayError

    head, told = Head(plan.address), dict.fromkeys(plan.robots, "")
    while not {"raylet", "gcs_server"} & {kind for kind, _ in node.dead_processes()}:
        for name in plan.robots:
            with suppress(RayError, OSError, UserError):
                if (state := describe_state(status := guard_status(name))) != told[name]:
                    facts = {key: (status or {}).get(key) for key in ("armed", "leased_to")}
                    head.write(f"robot/{name}", facts | {"state": state})
                    log.info("%s: %s", name, state)
                    told[name] = state
        time.sleep(0.3)

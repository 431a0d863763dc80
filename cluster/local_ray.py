"""Starting a private Ray that stays on this machine, or joining a cluster."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import psutil

from ..hardware_actors.processes import FULL_PRIORITY
from ..tracking.errors import UserError
from .auth import refused
from .head import Head, find_address, is_loopback, own_node
from .janitor import janitor

QUIET = {
    # Despite its name, this is what keeps every listener on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Loopback traffic must not go to a proxy that the user's shell names.
    "no_grpc_proxy": "127.0.0.1,localhost",
}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def connected(address: str | None, cpus: int, punctual: bool = False) -> Iterator[None]:
    """Use the Ray that this process already has, the one at `address`, or a new private one.

    A `punctual` private Ray starts its actors at full priority, for the sake of robots.
    """
    import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as scope:
        if not address:
            scope.enter_context(janitor())
        scope.callback(ray.shutdown)
        if address:
            _join(address)
        else:
            _start_private(cpus, QUIET | (FULL_PRIORITY if punctual else {}))
        yield


def own_addresses() -> dict[str, str]:
    """Each IPv4 address of this machine, with its interface."""
    working = {name for name, facts in psutil.net_if_stats().items() if facts.isup}
    return {
        entry.address: name
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET and name in working
    }


def _join(address: str) -> None:
    import ray
    from ray._private import ray_constants

    if address != "auto" or own_node():
        head = Head(find_address(address))
        address, alive = head.address, [node for node in head.nodes() if node.state == node.ALIVE]
        if not own_addresses().keys() & {node.node_manager_address for node in alive}:
            raise UserError(
                f"--address: this machine is no node of the cluster at {address}. Use `rollyard "
                f"job submit`, or first run `rollyard cluster join {address} --cpus 0`"
            )
    try:
        # Otherwise Ray puts the machine's network address in the place of a loopback one.
        with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", not is_loopback(address)):
            ray.init(address, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise refused(address) from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UserError(f"cannot join a Ray cluster at {address}: {error}") from None


def _start_private(cpus: int, variables: dict[str, str]) -> None:
    import ray
    from ray._private import node, ray_constants

    with ExitStack() as patches:
        patches.enter_context(patch.dict(os.environ, variables))
        patches.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # The API server queries cloud metadata addresses, and has no switch to stop that. Neither
        # it nor the autoscaler has any work in a private Ray, and both slow its start.
        for process in ("start_api_server", "start_monitor"):
            patches.enter_context(patch.object(node.Node, process, lambda *_, **__: None))
        ray.init(
            "local",
            num_cpus=cpus,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _system_config={"enable_metrics_collection": False},
        )

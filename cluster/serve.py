"""Offering a robot to a Ray cluster, from the machine with the cable."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ..hardware_actors.operations import (
    Named,
    describe_state,
    ensure_guard,
    find_robot,
    guard_status,
)
from ..hardware_actors.processes import FULL_PRIORITY
from ..tracking.errors import TrainingError, UserError
from .janitor import janitor
from .local_ray import QUIET

log = logging.getLogger("rollyard")


def resource(name: str) -> str:
    """The Ray resource that places a robot's actor, and that one run at a time can hold."""
    return f"robot:{name}"


def serve(robot: Named, address: str) -> None:
    """Join the cluster as a node that has only this robot, until interrupted. This arms nothing."""
    file, last = find_robot(robot), ""
    host, _, port = address.rpartition(":")
    if not (host and port.isdigit()):
        raise UserError(f"--address: should be the HOST:PORT of the cluster's head (got {address})")
    ensure_guard(file)
    with janitor(), _node(address, {resource(file.name): 1}) as node:
        log.info("offering %s to %s", file.name, address)
        while not any(kind == "raylet" for kind, _ in node.dead_processes()):
            if (state := describe_state(guard_status(file.name))) != last:
                log.info("%s: %s", file.name, last := state)
            time.sleep(0.3)
    raise TrainingError(f"the cluster at {address} has gone")


@contextmanager
def _node(address: str, resources: dict[str, float]) -> Iterator[Any]:
    """What `ray start --address` does. That command refuses to stay on loopback."""
    from ray._private import node, parameter, ray_constants, services
    from ray.exceptions import RayError

    local = address.startswith(("127.", "localhost:"))
    with (
        patch.dict(os.environ, FULL_PRIORITY | (QUIET if local else {})),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", not local),
    ):
        options = parameter.RayParams(
            gcs_address=address,
            node_ip_address=services.get_node_ip_address(address),
            num_cpus=0,
            num_gpus=0,
            resources=resources,
            object_store_memory=100 << 20,
        )
        try:
            joined = node.Node(options, head=False, shutdown_at_exit=False)
        except (OSError, RayError, RuntimeError) as error:
            raise UserError(f"cannot join a Ray cluster at {address}: {error}") from None
    try:
        yield joined
    finally:
        joined.kill_all_processes(check_alive=False, allow_graceful=True)

"""Offering a robot to a Ray cluster, from the machine with the cable."""

import logging

from ..hardware_actors.operations import Named, ensure_guard, find_robot
from ..tracking.errors import TrainingError
from .head import host_and_port
from .node import Plan, attend, running

log = logging.getLogger("rollyard")


def serve(robot: Named, address: str) -> None:
    """Join the cluster as a node that has only this robot, until interrupted. This arms nothing."""
    file = find_robot(robot)
    host_and_port(address)
    ensure_guard(file)
    with running(plan := Plan(address, 0, [file.name])) as node:
        log.info("offering %s to %s", file.name, address)
        attend(node, plan)
    raise TrainingError(f"the cluster at {address} has gone")

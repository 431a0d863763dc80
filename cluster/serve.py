"""Offering a robot to a Ray cluster, from the machine with the cable."""

import logging
from contextlib import ExitStack

from ..hardware_actors.operations import Named, ensure_guard, find_robot, guard_of, guarded
from ..hardware_actors.processes import this_process
from ..hardware_actors.settings import EMULATED
from ..tracking.errors import UserError
from . import machines
from .head import host_and_port, own_node
from .node import Plan

log = logging.getLogger("rollyard")


def serve(robot: Named, address: str) -> None:
    """Join the cluster as a node that has only this robot, until interrupted.

    This arms no real robot. An emulator that it starts is armed, and ends with it.
    """
    file = find_robot(robot)
    host_and_port(address)
    plan = Plan(address, 0, [file.name], owner=this_process())
    if own_node(plan.label):
        raise UserError(f"{file.name} is being served already")
    with ExitStack() as scope:
        if file.port == EMULATED and not guard_of(file):
            scope.enter_context(guarded(file))
        else:
            ensure_guard(file)
        machines.start(plan)
        log.info("offering %s to %s", file.name, address)
        machines.wait(plan.label)

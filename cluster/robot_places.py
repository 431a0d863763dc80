"""Where a run's robots are: on this machine, or served by a node of the cluster."""

import sys
import time
from collections import Counter
from typing import Any

from ..hardware_actors.fit import task_for
from ..hardware_actors.operations import find_robot, require_armed
from ..hardware_actors.robot import Robot
from ..hardware_actors.settings import EMULATED, RobotFile, is_file
from ..tracking.errors import UnavailableError, UserError, unknown
from .experiment import Experiment
from .node import resource

HANDOVER_SECONDS = 4


def local_files(experiment: Experiment, address: str | None) -> dict[int, RobotFile]:
    """The robots on this machine, by their place in `robots`, if the run can use them all."""
    experiment.algorithm.require(
        bool(experiment.algorithm.robot_steps) or not experiment.envs,
        "whole episodes at once, which robots cannot give it beside simulators. "
        "With `envs: 0` it trains on the robots alone",
    )
    files = {
        index: find_robot(entry, index)
        for index, entry in enumerate(experiment.robots)
        if is_file(entry) or entry.startswith(f"{EMULATED}:") or not (address or offered(entry))
    }
    names = [files[i].name if i in files else name for i, name in enumerate(experiment.robots)]
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"robots: {name} is listed twice")
    for file in files.values():
        task_for(robot := Robot(file), experiment.recipe())
        robot.envelope_for(experiment.robot_limits)
        require_armed(file)
    return files


def offered(name: str) -> bool:
    """Whether a cluster that this process has already joined, as a trial has, serves the robot."""
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized() and resource(name) in ray.cluster_resources())


def served(name: str) -> dict[str, Any]:
    """Ray would wait for ever for a resource that is missing or taken."""
    import ray

    if resource(name) not in (resources := ray.cluster_resources()):
        prefix = resource("")
        names = [key.removeprefix(prefix) for key in resources if key.startswith(prefix)]
        raise UnavailableError(f"robots: {unknown('served robot', name, names)}")
    # Ray takes a moment to notice that the last run has let go.
    deadline = time.monotonic() + HANDOVER_SECONDS
    while resource(name) not in ray.available_resources():
        if time.monotonic() > deadline:
            raise UnavailableError(f"robots: {name} is leased to another run")
        time.sleep(0.05)
    return {"resources": {resource(name): 1}, "scheduling_strategy": "DEFAULT"}

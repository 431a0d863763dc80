"""Starting a private Ray that stays on this machine, or joining a cluster."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from ..hardware_actors.processes import FULL_PRIORITY
from ..tracking.errors import UserError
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
            try:
                ray.init(address, logging_level=logging.ERROR)
            except (ConnectionError, ValueError) as error:
                raise UserError(f"cannot join a Ray cluster at {address}: {error}") from None
        else:
            _start_private(cpus, QUIET | (FULL_PRIORITY if punctual else {}))
        yield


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

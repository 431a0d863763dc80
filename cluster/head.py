"""Finding a cluster's head, and talking to it from a machine that need not be a node."""

import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..hardware_actors.processes import find_process
from ..tracking.errors import UserError
from ..tracking.storage import own_folder
from .auth import refused

TIMEOUT = 10
NAMESPACE = b"rollyard"


def node_file(label: str = "") -> Path:
    """What `up` or `join` has started here. Several machines may share one home folder."""
    return own_folder("state") / f"node-{socket.gethostname()}{label and '-'}{label}.json"


def own_node(label: str = "") -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        state: dict[str, Any] = json.loads(node_file(label).read_bytes())
        if (keeper := find_process(state["keeper"])) and keeper.status() != "zombie":
            return state
    return None


def find_address(address: str | None) -> str:
    """The given address, or else `RAY_ADDRESS`, or else the cluster that this machine is in."""
    if (
        address not in (None, "auto")
        or (address := os.environ.get("RAY_ADDRESS", "auto")) != "auto"
    ):
        return str(address)
    if node := own_node():
        return str(node["plan"]["address"])
    raise UserError(
        "this machine is in no cluster. Run `rollyard cluster up`, or pass --address HOST:PORT"
    )


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdigit() and 0 < int(port) < 65536) or "/" in host:
        raise UserError(f"--address: should be the HOST:PORT of the cluster's head (got {address})")
    return host, int(port)


def is_loopback(address: str) -> bool:
    return address.startswith(("127.", "localhost"))


class Head:
    """Ray's control store. Ray itself would try a wrong address for minutes."""

    def __init__(self, address: str) -> None:
        try:
            with socket.create_connection(host_and_port(address), TIMEOUT) as probe:
                self.own_host: str = probe.getsockname()[0]
                """This machine's address, as the head sees it."""
                self.address = f"{probe.getpeername()[0]}:{probe.getpeername()[1]}"
        except OSError as error:
            raise UserError(f"no cluster answers at {address}: {error.strerror or error}") from None
        from ray._private.authentication.authentication_token_setup import (
            ensure_token_if_auth_enabled,
        )
        from ray._raylet import GcsClient  # type: ignore[attr-defined]
        from ray.exceptions import AuthenticationError, RayError

        try:
            ensure_token_if_auth_enabled(create_token_if_missing=False)
            self.client: Any = GcsClient(address=self.address)
            self.client.internal_kv_get(b"versions", NAMESPACE, TIMEOUT)
        except AuthenticationError:
            raise refused(address) from None
        except (OSError, RayError):
            raise UserError(f"what answers at {address} is not the head of a Ray cluster") from None

    def read(self, key: str) -> Any:
        return json.loads(self.client.internal_kv_get(key.encode(), NAMESPACE, TIMEOUT) or "null")

    def write(self, key: str, value: Any) -> None:
        self.client.internal_kv_put(key.encode(), json.dumps(value).encode(), True, NAMESPACE, 2)

    def nodes(self) -> list[Any]:
        return list(self.client.get_all_node_info(timeout=TIMEOUT).values())

    def job_address(self) -> str | None:
        found = self.client.internal_kv_get(b"dashboard", b"dashboard", TIMEOUT)
        return f"http://{found.decode()}" if found else None

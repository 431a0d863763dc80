"""Ray's job server, with time limits and with mistakes as messages."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from ..tracking.errors import TrainingError, UserError
from .auth import refused
from .head import TIMEOUT, Head, find_address

REPLY_SECONDS, POLL_SECONDS = 120, 0.3


@contextmanager
def job_server(address: str | None) -> Iterator[Any]:
    """A `JobSubmissionClient`. `address` is the head's HOST:PORT, or the job server's URL."""
    url: str | None = (address := find_address(address))
    if not address.startswith(("http://", "https://")):
        url = Head(address).job_address()
    if not url:
        raise UserError(
            f"the cluster at {address} takes no jobs: it was started without a dashboard"
        )
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    # A proxy that the user's shell names must not get to read the token.
    direct = {"no_proxy": urlsplit(url).hostname} if url.startswith("http://") else None

    class Client(JobSubmissionClient):
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            limits = (TIMEOUT, REPLY_SECONDS)
            return super()._do_request(*arguments, timeout=limits, proxies=direct, **options)

    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
    client = None
    try:
        # Ray would let these win over the address that it is given.
        with patch.dict(os.environ, RAY_ADDRESS="", RAY_API_SERVER_ADDRESS=""):
            client = Client(url)
        yield client
    except AuthenticationError:
        raise refused(address) from None
    except (UserError, TrainingError, BrokenPipeError):
        raise
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        if client is None:
            raise UserError(f"no job server answers at {url}. Pass its URL as --address") from None
        raise TrainingError(f"the job server at {url} failed: {error}") from None


def await_end(client: Any, job: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not client.get_job_status(job).is_terminal() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)

"""The cluster's token. It stays in a private file, and off every command line."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..tracking.errors import UserError

log = logging.getLogger("rollyard")
PATH_VARIABLE, VARIABLE = "RAY_AUTH_TOKEN_PATH", "RAY_AUTH_TOKEN"


def token_file() -> Path:
    """Where Ray looks."""
    return Path(os.environ.get(PATH_VARIABLE) or "~/.ray/auth_token").expanduser()


def refused(address: str) -> UserError:
    return UserError(
        f"the cluster at {address} wants its token, and this machine has none or another. "
        f"Copy ~/.ray/auth_token from the head to {token_file()}"
    )


def _write(path: Path, token: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(token)


def known_tokens() -> set[bytes]:
    found = {os.environ.get(VARIABLE, "").encode()}
    with suppress(OSError):
        found.add(token_file().read_bytes())
    return {token.strip() for token in found} - {b""}


@contextmanager
def on_probation() -> Iterator[None]:
    """If what follows fails, this machine gets back the token that it had."""
    path = token_file()
    old = path.read_text().strip() if path.exists() else ""
    try:
        yield
    except BaseException:
        if old and path.read_text().strip() != old:
            _write(path, old)
        raise


def install_token(source: str | Path) -> None:
    """Make the token in a file, or on standard input for `-`, this machine's."""
    try:
        text = sys.stdin.read() if str(source) == "-" else Path(source).expanduser().read_text()
    except (OSError, ValueError) as error:
        raise UserError(f"--token-file: cannot read it ({type(error).__name__})") from None
    if len(text.split()) != 1:
        raise UserError("--token-file: this should hold the token and nothing else")
    _adopt(token := text.strip())
    if os.environ.pop(VARIABLE, token).strip() != token:
        log.warning("%s holds another token. Unset it, or later commands will use that", VARIABLE)


def _adopt(token: str) -> None:
    path = token_file()
    if path.exists():
        if (old := path.read_text().strip()) == token:
            return
        _write(path.with_name(f"{path.name}.previous"), old)
    _write(path, token)


def node_environment(create: bool) -> dict[str, str]:
    """For a node's processes: authentication on, whatever the shell says, and no token in it."""
    variables, path = dict(os.environ), token_file()
    if token := variables.pop(VARIABLE, "").strip():
        _adopt(token)
    elif create and not (path.exists() and path.read_text().strip()):
        _write(path, secrets.token_hex(32))
    return variables | {"RAY_AUTH_MODE": "token", PATH_VARIABLE: str(path)}

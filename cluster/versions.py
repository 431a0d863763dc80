"""What the machines of one cluster must have in common."""

import hashlib
import platform
from functools import cache
from importlib import metadata
from pathlib import Path

from ..tracking.errors import UnavailableError
from ..tracking.provenance import PACKAGES

FOLDERS = ("tracking", "envs", "algorithms", "hardware_actors", "cluster", "tuning")


@cache
def versions() -> dict[str, str]:
    # What follows a plus names a build, and a learner's GPU build goes with workers' CPU builds.
    found = {name: metadata.version(name).partition("+")[0] for name in PACKAGES}
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(path for name in FOLDERS for path in (root / name).rglob("*.py")):
        digest.update(path.read_bytes())
    # Two checkouts have the same version number, and can still not read each other's objects.
    found["rollyard"] += f" (source {digest.hexdigest()[:8]})"
    return {"python": platform.python_version(), **found}


def require_same(own: dict[str, str], heads: dict[str, str], who: str) -> None:
    differences = [
        f"{name} {own.get(name, 'missing')} instead of {version}"
        for name, version in heads.items()
        if own.get(name) != version
    ]
    if differences:
        raise UnavailableError(
            f"{who} has other package versions than the cluster: {', '.join(differences)}. "
            "Install the same checkout with `pip install -c constraints.txt .` on every machine"
        )

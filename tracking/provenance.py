"""What a run was made with: package versions, the user's commit and model files."""

import hashlib
import platform
import shutil
import subprocess
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGES = ("rollyard", "ray", "torch", "numpy", "gymnasium", "mujoco", "pybullet", "wandb", "onnx")


def provenance(directory: Path, files: Iterable[Path]) -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version(), **_versions()},
        "commit": _git(directory, "rev-parse", "HEAD") or None,
        "uncommitted_changes": bool(_git(directory, "status", "--porcelain", "-uno")),
        "sha256": {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files},
    }


@cache
def _versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in PACKAGES}


def _git(directory: Path, *arguments: str) -> str:
    if not (shutil.which("git") and directory.is_dir()):
        return ""
    command = ["git", "--no-optional-locks", *arguments]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    return result.stdout.strip() if result.returncode == 0 else ""

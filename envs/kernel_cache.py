"""Keeps Numba's cache true to the source.

Numba watches only the file that defines a kernel. After an update or an edit of another file, it
would go on running the old code that the kernel took from there.
"""

from inspect import getfile
from pathlib import Path
from typing import Any

from filelock import FileLock


def drop_stale(kernel: Any) -> None:
    """Forget what was compiled in this kernel's folder before a file there last changed."""
    sources = Path(getfile(kernel.py_func)).parent.glob("*.py")
    changed, cache = max(x.stat().st_mtime for x in sources), Path(kernel.stats.cache_path)
    with FileLock(cache / "stale.lock"):
        for index in cache.glob("*.nbi"):
            if index.stat().st_mtime < changed:
                index.unlink()

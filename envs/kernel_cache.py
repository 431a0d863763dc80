"""Keeps Numba's cache true to the source.

Numba watches only the file that defines a kernel. After an update or an edit of another file, it
would go on running the old code that the kernel took from there.
"""

from hashlib import sha256
from inspect import getfile
from pathlib import Path
from typing import Any

from filelock import FileLock
from numba.extending import is_jitted


def drop_stale(kernel: Any) -> None:
    """Forget what was compiled in this kernel's folder, if any file there has changed since."""
    if not is_jitted(kernel):
        return
    sources = sorted(Path(getfile(kernel.py_func)).parent.glob("*.py"))
    version = sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    stamp = Path(str(kernel.stats.cache_path), "kernels.sha256")
    with FileLock(stamp.with_suffix(".lock")):
        if not stamp.exists() or stamp.read_text() != version:
            for index in stamp.parent.glob("*.nbi"):
                index.unlink()
            stamp.write_text(version)

import subprocess
import sys
from pathlib import Path

OUTER = """
from numba import njit
from part import inner
from rollyard.envs.kernel_cache import drop_stale

@njit(cache=True)
def outer():
    return inner()

drop_stale(outer)
print(outer(), sum(outer.stats.cache_hits.values()))
"""


def test_a_kernel_is_compiled_again_only_after_a_file_beside_it_changed():
    def run(value=None):
        if value:
            Path("part.py").write_text(f"import numba\ninner = numba.njit(lambda: {value})")
        return subprocess.check_output([sys.executable, "outer.py"], text=True).split()

    Path("outer.py").write_text(OUTER)
    assert run(1) == ["1", "0"]
    assert run() == ["1", "1"]
    assert run(22) == ["22", "0"]

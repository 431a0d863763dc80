"""`rollyard/PegInsert-v0`: a task and a simulator, chosen by `env_args`."""

from typing import Any

from ..batch import split_arguments
from ..task import TaskEnv
from .primitives import PrimitiveEnv, PrimitiveInsert
from .settings import PegSettings
from .task import DiscreteInsert, ImpedanceInsert, Insert
from .wrist import Wrist

TASKS = {
    "pose": Insert,
    "impedance": ImpedanceInsert,
    "discrete": DiscreteInsert,
    "primitives": PrimitiveInsert,
}
RANDOMIZE = {"friction": {"range": (0.1, 0.3)}, "stiffness": {"scale": (0.8, 1.2)}}
"""In force unless the experiment's `randomize` has the same key."""


def simulate(settings: PegSettings, size: int) -> Wrist:
    arguments = (size, 1 / settings.rate, settings.shape == "square", settings.clearance)
    if settings.engine == "bullet":
        from .bullet import BulletPeg

        return BulletPeg(*arguments)
    from .exact import ExactPeg

    return ExactPeg(*arguments)


def peg_insert(num_envs: int = 1, **arguments: Any) -> TaskEnv:
    """Insert a 10 mm peg without a chamfer, by touch."""
    settings, options = split_arguments(PegSettings, arguments)
    options["randomize"] = RANDOMIZE | dict(options.get("randomize") or {})
    join = PrimitiveEnv if settings.actions == "primitives" else TaskEnv
    return join(
        TASKS[settings.actions](settings, num_envs), simulate(settings, num_envs), **options
    )

"""The learners that `algorithm.name` can name, and the policies that checkpoints can hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..envs.recipe import import_user_object
from ..tracking.errors import UserError, unknown
from .evolution.settings import ArsSettings, CmaSettings
from .imitation import settings as imitation
from .insertion import settings as insertion
from .latent import settings as latent
from .learner import AlgorithmSettings
from .model_based import settings as model_based
from .off_policy.settings import DdpgSettings, DqnSettings, SacSettings, Td3Settings
from .on_policy.settings import PpoSettings, TrpoSettings
from .rllib.settings import (
    RllibAppoSettings,
    RllibImpalaSettings,
    RllibPpoSettings,
    RllibSacSettings,
)
from .robust import settings as robust
from .soft import settings as soft
from .stored import StoredPolicy
from .tabular import settings as tabular
from .trajectory import settings as trajectory

FAMILIES = (imitation, soft, insertion, trajectory, model_based, tabular, robust, latent)
ALGORITHMS: dict[str, type[AlgorithmSettings]] = {
    "ppo": PpoSettings,
    "trpo": TrpoSettings,
    "sac": SacSettings,
    "td3": Td3Settings,
    "ddpg": DdpgSettings,
    "dqn": DqnSettings,
    "ars": ArsSettings,
    "cma": CmaSettings,
    "rllib.ppo": RllibPpoSettings,
    "rllib.appo": RllibAppoSettings,
    "rllib.impala": RllibImpalaSettings,
    "rllib.sac": RllibSacSettings,
    **{name: schema for family in FAMILIES for name, schema in family.ALGORITHMS.items()},
}
POLICIES = {
    "network": f"{__package__}.policy:NetworkPolicy",
    "teacher": f"{__package__}.privileged:Teacher",
    "random": f"{__package__}.experts:Random",
    "residual": f"{__package__}.fronts:Residual",
    "encoded": f"{__package__}.fronts:Encoded",
    **{
        kind: f"{family.__package__}.{where}"
        for family in FAMILIES
        for kind, where in family.POLICIES.items()
    },
}
"""Each kind's `module:Class`. Checkpoints hold the kinds, so these never change."""


def find_algorithm(name: str, directory: Path) -> tuple[str, type[AlgorithmSettings]]:
    """The proper name and the settings class of a built-in learner or of `module:Class`."""
    if ":" not in name:
        if (key := name.strip().lower()) not in ALGORITHMS:
            raise unknown("algorithm.name", name, ALGORITHMS)
        return key, ALGORITHMS[key]
    found = import_user_object(name, directory, "algorithm.name")
    if not (isinstance(found, type) and issubclass(found, AlgorithmSettings)):
        raise UserError(f"algorithm.name: {name} is not a subclass of AlgorithmSettings")
    return name, found


def has_user_class(state: Mapping[str, Any]) -> bool:
    """Whether a stored policy, or one inside it, is of a class from outside Rollyard."""
    inner = state.get("policies", {}).values()
    return ":" in state.get("kind", "") or any(map(has_user_class, inner))


def restore_policy(state: Mapping[str, Any], directory: Path = Path()) -> StoredPolicy:
    """The policy that gave `state`. A class of the user's own is looked for in `directory`."""
    kind = state.get("kind", "network")
    if kind not in POLICIES and ":" not in kind:
        raise UserError(f"this version of Rollyard does not know the stored policy '{kind}'")
    found = import_user_object(POLICIES.get(kind, kind), directory, "policy")
    if not (isinstance(found, type) and issubclass(found, StoredPolicy)):
        raise UserError(f"policy: {kind} is not a subclass of StoredPolicy")
    inner = {name: restore_policy(x, directory) for name, x in state.get("policies", {}).items()}
    return found.from_state({**state, "policies": inner})

"""The learners that `algorithm.name` can name."""

from pathlib import Path

from ..envs.recipe import import_user_object
from ..tracking.errors import UserError, unknown
from .evolution.settings import ArsSettings, CmaSettings
from .learner import AlgorithmSettings
from .off_policy.settings import DdpgSettings, DqnSettings, SacSettings, Td3Settings
from .on_policy.settings import PpoSettings, TrpoSettings
from .rllib.settings import (
    RllibAppoSettings,
    RllibImpalaSettings,
    RllibPpoSettings,
    RllibSacSettings,
)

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
}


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

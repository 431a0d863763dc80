"""From our settings and layouts to RLlib's config and spaces."""

from dataclasses import fields
from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib import algorithms
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from ..network import PolicySettings
from ..policy import Actor
from .settings import RllibSettings

MODEL_KEYS = {field.name for field in fields(DefaultModelConfig)}


def rllib_config(settings: RllibSettings, policy: PolicySettings) -> Any:
    """The `AlgorithmConfig` that has these settings and layers."""
    training = settings.model_dump(exclude=settings.additions)
    config = getattr(algorithms, settings.config_class)().learners(num_learners=0)
    if length := training.pop("rollout_fragment_length", None):
        config.env_runners(rollout_fragment_length=length)
    model = {key: training.pop(key) for key in MODEL_KEYS & training.keys()}
    model |= {"fcnet_hiddens": policy.hidden, "fcnet_activation": policy.activation}
    return config.training(**training).rl_module(model_config=model)


def rllib_spaces(actor: Actor) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """RLlib sees the normalized history, and acts in the policy's own units."""
    inputs = spaces.Box(-np.inf, np.inf, (actor.observations.size * actor.settings.history,))
    match actor.actions.choices:
        case ():
            return inputs, spaces.Box(-1, 1, (actor.actions.continuous,))
        case (count,):
            return inputs, spaces.Discrete(count)
        case counts:
            return inputs, spaces.MultiDiscrete(list(counts))

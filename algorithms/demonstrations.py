"""Making steps that another policy took look like a learner's own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..envs.body import Array
from ..envs.fragment import Fragment
from .ops import NUMPY
from .policy import Actor


def with_states(fragment: Fragment, size: int, follow: Callable[[Array, Array], Array]) -> Fragment:
    """Whole episodes, with the states that `follow(obs, state)` goes through along them."""
    states = np.zeros((*fragment.valid.shape, size), np.float32)
    for t in range(len(states) - 1 if size else 0):
        states[t + 1] = follow(fragment.obs[t], states[t])
    return replace(fragment, state=states)


def adopted(fragment: Fragment, actor: Actor) -> Fragment:
    """Whole episodes with the actor's history and choices. Its memory stays at zero."""
    size = actor.observations.size
    unscaled = {"obs.mean": np.zeros(size, np.float32), "obs.scale": np.ones(size, np.float32)}

    def follow(obs: Array, state: Array) -> Array:
        _, history = actor.inputs(NUMPY, unscaled, obs[:, :size].astype(np.float32), state)
        return np.asarray(history)

    history = with_states(fragment, actor.history_size, follow).state
    state = np.pad(history, ((0, 0), (0, 0), (0, actor.network.memory_size)))
    choice = actor.encode(actor.decode(NUMPY, actor.encode(fragment.action)))
    return replace(fragment, state=state, choice=choice, extras={})

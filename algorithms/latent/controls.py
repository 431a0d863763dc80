"""Actions as the latent models take them."""

import numpy as np

from ...envs.body import Array
from ...envs.spec import ActionLayout, ObservationLayout
from ..network import PolicySettings
from ..ops import NUMPY
from ..policy import Actor


class Controls:
    """A control is the continuous values in [-1, 1], followed by each discrete choice, one-hot.

    Any vector in [-1, 1] stands for a control, which takes each choice's highest entry.
    """

    def __init__(self, actions: ActionLayout) -> None:
        self._actor = Actor(PolicySettings(), ObservationLayout(()), actions)
        self._choices, self.continuous = actions.choices, actions.continuous
        self.size, self.scores = actions.continuous + sum(actions.choices), self._actor.scores

    def of(self, action: Array) -> Array:
        return self._spread(self._actor.encode(action))

    def nearest(self, vectors: Array) -> Array:
        return self._spread(self._actor.greedy(NUMPY, vectors))

    def action(self, vectors: Array) -> Array:
        return np.asarray(self._actor.decode(NUMPY, self._actor.greedy(NUMPY, vectors)))

    def _spread(self, choice: Array) -> Array:
        values, indices = np.split(choice, [self.continuous], axis=1)
        hot = [indices[:, i : i + 1] == np.arange(n) for i, n in enumerate(self._choices)]
        return np.hstack((values.clip(-1, 1), *hot), dtype=np.float32)

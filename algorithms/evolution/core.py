"""What the evolutionary learners share: a population spread over the run's environments."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.fragment import Fragment
from ..learner import Learner, Request, Setup
from ..normalizer import Normalizer
from ..policy import Actor, NetworkPolicy
from .settings import EvolutionSettings


class Evolution(Learner):
    """Searches over all of the actor's weights as one vector, `mean`."""

    def __init__(self, settings: EvolutionSettings, setup: Setup) -> None:
        self.settings, self.size = settings, setup.envs // settings.episodes
        self.rng, self.generation = np.random.default_rng(setup.seed), 0
        self._actor = Actor(setup.policy, setup.env.observations, setup.env.actions)
        self._normalizer = Normalizer(setup.env.observations, setup.policy.normalize)
        initial = self._actor.network.initial_weights(self.rng, 1.0, 0.0)
        self._shapes = {name: value.shape for name, value in initial.items()}
        self.mean = np.concatenate([value.ravel() for value in initial.values()], dtype=float)
        self._members = np.empty((0, len(self.mean)))

    @abstractmethod
    def ask(self) -> Array:
        """A `[member, weight]` population."""

    @abstractmethod
    def tell(self, members: Array, fitness: Array, progress: float) -> None:
        """Move `mean`, given the return of each member."""

    def _by_name(self, vectors: Array) -> dict[str, Array]:
        edges = np.cumsum([np.prod(shape) for shape in self._shapes.values()])[:-1]
        parts = zip(self._shapes.items(), np.split(vectors, edges, axis=-1), strict=True)
        return {
            name: part.reshape(*vectors.shape[:-1], *shape).astype(np.float32)
            for (name, shape), part in parts
        }

    def policy(self) -> NetworkPolicy:
        return NetworkPolicy(self._actor, self._by_name(self.mean) | self._normalizer.weights())

    def start_from(self, policy: NetworkPolicy, state: dict[str, Any]) -> None:
        self._actor = policy.actor
        self._shapes = {name: policy.weights[name].shape for name in self._shapes}
        self.mean = np.concatenate([policy.weights[k].ravel() for k in self._shapes], dtype=float)
        self._normalizer.adopt(policy.weights)

    def request(self) -> Request:
        self._members, episodes, seeds = self.ask(), self.settings.episodes, None
        if self.settings.common_starts:
            seeds = self.rng.integers(2**32, size=episodes).tolist() * self.size
        population = self._by_name(self._members.repeat(episodes, axis=0))
        return Request(replace(self.policy(), population=population), None, seeds, self.generation)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        returns = np.full(self.size * self.settings.episodes, np.nan)
        for fragment in fragments:
            env, total, length = (
                np.array(fragment.episodes[k]) for k in ("env", "return", "length")
            )
            returns[env.astype(int)] = total - self.settings.step_penalty * length
            self._normalizer.update(fragment.obs[fragment.valid])
        fitness = returns.reshape(self.size, -1).mean(axis=1)
        fitness -= self.settings.weight_decay * np.square(self._members).sum(axis=1)
        self.tell(self._members, fitness, progress)
        self.generation += 1
        return {"best_fitness": float(fitness.max()), "fitness_spread": float(fitness.std())}

    def state(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "generation": self.generation,
            "normalizer": self._normalizer.state(),
            "rng": self.rng.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.mean, self.generation = np.array(state["mean"]), state["generation"]
        self._normalizer.restore(state["normalizer"])
        self.rng.bit_generator.state = state["rng"]

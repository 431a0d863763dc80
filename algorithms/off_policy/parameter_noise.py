"""Exploration by perturbing the weights (Plappert et al., 2018)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...envs.fragment import Fragment
from ..policy import NetworkPolicy

ADAPTATION = 1.01


class ParameterNoise:
    """Each environment keeps one perturbation until the fragment in which its episode ends.

    The size of the perturbations adapts so that they move actions by `distance` (root mean square).
    """

    def __init__(self, policy: NetworkPolicy, envs: int, distance: float, rng: np.random.Generator):
        self._distance, self._sigma, self._rng = distance, distance / 4, rng
        self._directions = {
            name: rng.standard_normal((envs, *value.shape), np.float32)
            for name, value in policy.weights.items()
            if name.startswith("actor.")
        }

    def perturb(self, policy: NetworkPolicy) -> NetworkPolicy:
        moved = {k: policy.weights[k] + self._sigma * v for k, v in self._directions.items()}
        return replace(policy, population=moved)

    def adapt(self, policy: NetworkPolicy, fragments: Sequence[Fragment]) -> dict[str, float]:
        perturbed, squares = self.perturb(policy), []
        for fragment in fragments:
            envs = slice(fragment.first_env, fragment.first_env + fragment.obs.shape[1])
            obs = fragment.obs[-1, :, : policy.actor.observations.size]
            plain, noisy = (
                candidate.act(obs, fragment.state[-1])[2]["choice"]
                for candidate in (policy, perturbed.share(envs))
            )
            squares.append(np.square(plain - noisy).mean())
            for env in map(int, fragment.episodes.get("env", ())):
                for direction in self._directions.values():
                    self._rng.standard_normal(dtype=np.float32, out=direction[env])
        distance = float(np.sqrt(np.mean(squares)))
        self._sigma *= 1 / ADAPTATION if distance > self._distance else ADAPTATION
        return {"parameter_noise": self._sigma, "action_distance": distance}

    def state(self) -> dict[str, Any]:
        return {"sigma": self._sigma, "directions": self._directions}

    def restore(self, state: dict[str, Any]) -> None:
        self._sigma = state["sigma"]
        self._directions = {name: np.array(x) for name, x in state["directions"].items()}

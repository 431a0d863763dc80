"""The trained encoder: from a view to its latent state, and on to its place on the map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.spec import ActionLayout, ObservationLayout, Part
from ..network import Network, PolicySettings
from ..ops import NUMPY, Ops, Weights, one_hot
from ..stored import Extras, StoredPolicy
from .walks import differences


def dense(name: str, inputs: int, hidden: Sequence[int], outputs: int) -> Network:
    layers = PolicySettings(hidden=list(hidden), activation="relu")
    return Network(name, layers, ObservationLayout((Part("", 0, (inputs,)),)), outputs)


def dense_in(weights: Weights, name: str) -> Network:
    """The network of that name whose weights these are."""
    shapes: list[tuple[int, ...]] = []
    while (key := f"{name}.{len(shapes)}.weight") in weights:
        shapes.append(weights[key].shape)
    shapes.append(weights[f"{name}.out.weight"].shape)
    return dense(name, shapes[0][0], [shape[1] for shape in shapes[:-1]], shapes[-1][1])


def quantized(ops: Ops, latent: Any, codebooks: Array) -> Any:
    """Each group of the latent as its nearest code. `codebooks` is `[group, code, value]`."""
    groups, (_, count, width) = [], codebooks.shape
    for index, codes in enumerate(codebooks):
        part = latent[:, index * width : (index + 1) * width]
        nearest = ops.argmax(ops.linear(part, 2 * codes.T, -np.vecdot(codes, codes)))
        chosen = one_hot(ops, nearest, np.arange(count))
        groups.append(ops.linear(chosen, codes, np.zeros(width, np.float32)))
    return ops.concat(groups)


@dataclass(frozen=True)
class Encoder(StoredPolicy):
    """Its action is the observation with the view and the goal replaced by their codes.

    A code is the latent state, followed by its place on the map if there is a map. Each of the
    two is centred, and scaled as a whole to a mean square of one.
    """

    kind = "latent.encoder"

    observations: ObservationLayout
    encoded: tuple[Part, ...]
    """The view, and then the goal if there is one."""
    weights: Mapping[str, Array]

    @cached_property
    def _networks(self) -> dict[str, Network]:
        names = (name for name in ("state", "map") if f"{name}.mean" in self.weights)
        return {name: dense_in(self.weights, name) for name in names}

    @cached_property
    def code_size(self) -> int:
        return sum(network.outputs for network in self._networks.values())

    @property
    def layouts(self) -> tuple[ObservationLayout, ActionLayout]:
        parts = self.observations.parts
        size = sum(self.code_size if p in self.encoded else p.span.stop - p.start for p in parts)
        low, high = (-np.inf,) * size, (np.inf,) * size
        return self.observations, ActionLayout((Part("", 0, (size,)),), low, high, (), ())

    def codes(self, views: Array) -> Array:
        return self.codes_of(differences(views, self.weights["background"]))

    def codes_of(self, changes: Any) -> Array:
        """From the sparse matrix of some views' differences from the background."""
        return np.asarray(self._after_pixels(NUMPY, changes @ self.weights["pixels"]))

    def _after_pixels(self, ops: Ops, x: Any) -> Any:
        weights, parts = self.weights, []
        for name, network in self._networks.items():
            x = network.dense(ops, weights, x)
            if f"{name}.codebooks" in weights:
                x = quantized(ops, x, weights[f"{name}.codebooks"])
            x = (x - weights[f"{name}.mean"]) * weights[f"{name}.scale"]
            parts.append(x)
        return ops.concat(parts)

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        parts = [
            self.codes(obs[:, part.span]) if part in self.encoded else obs[:, part.span]
            for part in self.observations.parts
        ]
        return np.hstack(parts, dtype=np.float32), state, {}

    def trace(self, ops: Ops, obs: Any, state: Any) -> tuple[Any, Any]:
        table, parts = self.weights["pixels"], []
        for part in self.observations.parts:
            x = obs[:, part.span]
            if part in self.encoded:
                x = x - self.weights["background"].astype(np.float32)
                x = self._after_pixels(ops, ops.linear(x, table, np.zeros_like(table[0])))
            parts.append(x)
        return ops.concat(parts), state

    def encoder(self) -> "Encoder":
        return self

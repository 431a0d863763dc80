"""Networks as functions of a dictionary of weights: image encoder, memory, then dense layers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from ..envs.body import Array
from ..envs.spec import ObservationLayout, Part
from ..tracking.settings import Count, Settings
from .ops import Ops, Weights

IMAGE_FEATURES = 64
MAX_CHANNELS = 32


class NetworkSettings(Settings):
    hidden: list[Count] = [64, 64]
    """Widths of the hidden layers. An empty list gives a linear network."""
    activation: Literal["tanh", "relu", "elu", "silu"] = "tanh"
    """The function after each hidden layer."""
    layer_norm: bool = False
    """Normalize each hidden layer before its activation."""
    skip: bool = False
    """Feed the input to every later layer too, beside the layer before it."""


class PolicySettings(NetworkSettings):
    normalize: bool = True
    """Standardize observations by their running mean and deviation."""
    history: Count = 1
    """How many of the latest observations the networks see."""
    memory: Literal["none", "gru", "lstm"] = "none"
    """A recurrent layer before the hidden layers."""
    memory_size: Count = 64
    """Width of the recurrent layer."""
    bfloat16: bool = True
    """Train layers of 256 by 256 or more with bfloat16 products, on a CPU that has them."""
    critic: NetworkSettings | None = None
    """The critic's layers. Keys left out are the same as the actor's."""
    privileged: Literal["none", "critic", "actor"] = "none"
    """Who also sees the randomized parameters. Such an actor is a teacher, for simulators only."""

    @model_validator(mode="after")
    def _complete_critic(self) -> Self:
        if self.critic:
            unset = NetworkSettings.model_fields.keys() - self.critic.model_fields_set
            self.critic = self.critic.model_copy(update={key: getattr(self, key) for key in unset})
        return self

    def for_critic(self) -> "PolicySettings":
        return self.model_copy(update=self.critic.model_dump() if self.critic else {})


def _channels_first(part: Part) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """An image's shape with a channel axis, and the transposition that puts that axis first."""
    shape = (*part.shape, 1)[:3]
    return shape, (0, 1, 2, 3) if shape[0] < shape[2] else (0, 3, 1, 2)


def _convolutions(part: Part) -> tuple[list[tuple[int, int]], int]:
    """Channels in and out of the layers that halve an image to 6 pixels, and their output size."""
    shape, axes = _channels_first(part)
    channels, rows, columns = (shape[axis - 1] for axis in axes[1:])
    layers: list[tuple[int, int]] = []
    while max(rows, columns) > 6:
        layers.append((channels, min(16 << len(layers), MAX_CHANNELS)))
        channels, rows, columns = layers[-1][1], (rows + 1) // 2, (columns + 1) // 2
    return layers, channels * rows * columns


@dataclass(frozen=True)
class Network:
    """Maps `history` normalized observations, and `extra` further inputs, to `outputs` values.

    Its weights are the entries of a dictionary whose keys start with `name`.
    """

    name: str
    settings: PolicySettings
    observations: ObservationLayout
    outputs: int
    extra: int = 0

    @cached_property
    def memory_size(self) -> int:
        return {"none": 0, "gru": 1, "lstm": 2}[self.settings.memory] * self.settings.memory_size

    @cached_property
    def has_images(self) -> bool:
        return any(part.image for part in self.observations.parts)

    @cached_property
    def _feature_size(self) -> int:
        parts = self.observations.parts
        frame = sum(IMAGE_FEATURES if p.image else p.span.stop - p.start for p in parts)
        return int(frame * self.settings.history)

    @cached_property
    def _layers(self) -> list[tuple[str, str]]:
        layers = [*range(len(self.settings.hidden)), "out"]
        return [(f"{self.name}.{layer}.weight", f"{self.name}.{layer}.bias") for layer in layers]

    def initial_weights(
        self, rng: np.random.Generator, gain: float, output_gain: float, members: int | None = None
    ) -> dict[str, Array]:
        """Orthogonal weights. `members` makes the dense layers an ensemble on one encoder."""
        weights: dict[str, Array] = {}

        def add(layer: str, inputs: int, outputs: int, gain: float, count: int | None) -> None:
            stack = np.stack([gain * _orthogonal(rng, inputs, outputs) for _ in range(count or 1)])
            weights[f"{self.name}.{layer}.weight"] = stack if count else stack[0]
            weights[f"{self.name}.{layer}.bias"] = np.zeros(
                (count, 1, outputs) if count else outputs
            )

        for index, part in enumerate(self.observations.parts):
            if part.image:
                layers, size = _convolutions(part)
                for depth, (inputs, outputs) in enumerate(layers):
                    add(f"image{index}.{depth}", 9 * inputs, outputs, 2**0.5, None)
                    key = f"{self.name}.image{index}.{depth}.weight"
                    weights[key] = weights[key].T.reshape(outputs, inputs, 3, 3)
                add(f"image{index}.out", size, IMAGE_FEATURES, 1.0, None)
        width = self._feature_size
        if self.memory_size:
            size = self.settings.memory_size
            gates = (3 if self.settings.memory == "gru" else 4) * size
            add("memory.input", width, gates, 1.0, None)
            add("memory.hidden", size, gates, 1.0, None)
            # Start by remembering: this is the LSTM's forget gate and the GRU's update gate.
            weights[f"{self.name}.memory.hidden.bias"][size : 2 * size] = 1
            width += size
        width += self.extra
        skipped = width if self.settings.skip else 0
        for layer, size in enumerate(self.settings.hidden):
            add(str(layer), width, size, gain, members)
            width = size + skipped
        add("out", width, self.outputs, output_gain, members)
        return {key: np.ascontiguousarray(value, np.float32) for key, value in weights.items()}

    def members(self, weights: Weights, index: Any) -> dict[str, Any]:
        """The weights of some members of an ensemble."""
        return {**weights, **{key: weights[key][index] for pair in self._layers for key in pair}}

    def __call__(self, ops: Ops, weights: Weights, x: Any, memory: Any = None) -> tuple[Any, Any]:
        """One step: the output and the next memory."""
        x, memory = self.features(ops, weights, x, memory)
        return self.dense(ops, weights, x), memory

    def features(self, ops: Ops, weights: Weights, x: Any, memory: Any) -> tuple[Any, Any]:
        """The dense layers' input and the next memory."""
        x = self.encode(ops, weights, x)
        if self.memory_size:
            hidden, memory = self.remember(ops, weights, x, memory)
            x = ops.concat((x, hidden))
        return x, memory

    def _layer(self, weights: Weights, layer: str) -> tuple[Any, Any]:
        return weights[f"{self.name}.{layer}.weight"], weights[f"{self.name}.{layer}.bias"]

    def encode(self, ops: Ops, weights: Weights, x: Any) -> Any:
        """Replace each image by its features."""
        if not self.has_images:
            return x
        frames, features = ops.reshape(x, (-1, self.observations.size)), []
        for index, part in enumerate(self.observations.parts):
            y = frames[:, part.span]
            if part.image:
                (shape, axes), (layers, size) = _channels_first(part), _convolutions(part)
                y = ops.transpose(ops.reshape(y, (-1, *shape)), axes)
                for depth in range(len(layers)):
                    y = ops.convolve(y, *self._layer(weights, f"image{index}.{depth}"))
                    y = ops.activate("relu", y)
                y = ops.reshape(y, (-1, size))
                y = ops.layer_norm(ops.linear(y, *self._layer(weights, f"image{index}.out")))
                y = ops.activate("tanh", y)
            features.append(y)
        return ops.reshape(ops.concat(features), (-1, self._feature_size))

    def remember(self, ops: Ops, weights: Weights, x: Any, memory: Any) -> tuple[Any, Any]:
        """The recurrent layer's output and next memory, with torch's order of gates."""
        n = self.settings.memory_size
        hidden = memory[:, :n]
        new = ops.linear(x, *self._layer(weights, "memory.input"))
        old = ops.linear(hidden, *self._layer(weights, "memory.hidden"))
        total = new + old
        gates = ops.activate("sigmoid", total)
        first, second = gates[:, :n], gates[:, n : 2 * n]
        if self.settings.memory == "gru":
            proposal = ops.activate("tanh", new[:, 2 * n :] + first * old[:, 2 * n :])
            hidden = proposal + second * (hidden - proposal)
            return hidden, hidden
        cell = second * memory[:, n:] + first * ops.activate("tanh", total[:, 2 * n : 3 * n])
        hidden = gates[:, 3 * n :] * ops.activate("tanh", cell)
        return hidden, ops.concat((hidden, cell))

    def dense(self, ops: Ops, weights: Weights, x: Any) -> Any:
        *hidden, (last_weight, last_bias) = self._layers
        first = x
        for weight, bias in hidden:
            x = ops.linear(x, weights[weight], weights[bias])
            if self.settings.layer_norm:
                x = ops.layer_norm(x)
            x = ops.activate(self.settings.activation, x)
            if self.settings.skip:
                x = ops.concat((x, first))
        return ops.linear(x, weights[last_weight], weights[last_bias])


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return np.asarray(q if rows >= columns else q.T)

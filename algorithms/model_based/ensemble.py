"""An ensemble of networks that predict an observation's change, and its training."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ...envs.body import Array
from ..ops import NUMPY
from .gp import scales_of

BATCH, WEIGHT_DECAY = 64, 1e-5


@dataclass(frozen=True)
class Ensemble:
    layers: list[Array]
    """Each layer's `[member, input, output]` weights and then its `[member, 1, output]` biases."""
    scales: list[Array]
    """The inputs' mean and deviation, and the targets'."""

    @classmethod
    def drawn(cls, sizes: list[int], members: int, rng: np.random.Generator) -> Self:
        layers = []
        for inputs, outputs in pairwise(sizes):
            layers += [rng.normal(0, inputs**-0.5, (members, inputs, outputs))]
            layers += [np.zeros((members, 1, outputs))]
        return cls([layer.astype(np.float32) for layer in layers], [])

    @property
    def members(self) -> int:
        return len(self.layers[0])

    def mean(self, x: Array) -> Array:
        """From `[member * row, input]` to `[member * row, output]`: each member has its rows."""
        x_mean, x_spread, y_mean, y_spread = self.scales
        z = ((x - x_mean) / x_spread).astype(np.float32).reshape(self.members, -1, x.shape[1])
        y = _forward(self.layers, z, NUMPY.ACTIVATIONS["silu"])
        return np.asarray(y.reshape(len(x), -1) * y_spread + y_mean)

    def trained(self, x: Array, y: Array, steps: int, lr: float, rng: np.random.Generator) -> Self:
        """After more steps of Adam, in which each member draws batches of its own."""
        import torch

        from ..parameters import Parameters

        scales = [x.mean(axis=0), scales_of(x), y.mean(axis=0), np.maximum(y.std(axis=0), 1e-6)]
        inputs = torch.tensor((x - scales[0]) / scales[1], dtype=torch.float32)
        targets = torch.tensor((y - scales[2]) / scales[3], dtype=torch.float32)
        named = {str(i): layer for i, layer in enumerate(self.layers)}
        parameters = Parameters(named, torch.device("cpu"))
        layers, parameters.decay = list(parameters.weights.values()), WEIGHT_DECAY
        batches = torch.from_numpy(rng.integers(len(x), size=(steps, self.members, BATCH)))
        for step, rows in enumerate(batches):
            predicted = _forward(layers, inputs[rows], torch.nn.functional.silu)
            loss = torch.nn.functional.mse_loss(predicted, targets[rows])
            parameters.descend(loss, lr * (1 - step / steps))
        return replace(self, layers=list(parameters.arrays().values()), scales=scales)


def _forward(layers: list[Any], x: Any, activation: Any) -> Any:
    for i in range(0, len(layers), 2):
        x = (activation(x) if i else x) @ layers[i] + layers[i + 1]
    return x

"""An ensemble of networks that predict an observation's change, and its training."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ...envs.body import Array
from ..ops import NUMPY

BATCH = 64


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

        scales = [s for v in (x, y) for s in (v.mean(axis=0), np.maximum(v.std(axis=0), 1e-6))]
        inputs = torch.tensor((x - scales[0]) / scales[1], dtype=torch.float32)
        targets = torch.tensor((y - scales[2]) / scales[3], dtype=torch.float32)
        layers = [torch.tensor(layer, requires_grad=True) for layer in self.layers]
        optimizer = torch.optim.AdamW(layers, lr, weight_decay=0.05, fused=True)
        batches = torch.from_numpy(rng.integers(len(x), size=(steps, self.members, BATCH)))
        for step, rows in enumerate(batches):
            optimizer.param_groups[0]["lr"] = lr * (1 - step / steps)
            predicted = _forward(layers, inputs[rows], torch.nn.functional.silu)
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(predicted, targets[rows]).backward()
            optimizer.step()
        return replace(self, layers=[layer.detach().numpy() for layer in layers], scales=scales)


def _forward(layers: list[Any], x: Any, activation: Any) -> Any:
    for i in range(0, len(layers), 2):
        x = (activation(x) if i else x) @ layers[i] + layers[i + 1]
    return x

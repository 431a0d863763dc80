"""`Ops` in torch, for learners."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..envs.body import Array
from .ops import NORM_EPSILON

_MINUS_ONE = torch.tensor(-1.0)


def fast_tanh(x: Tensor) -> Tensor:
    """tanh in place, as 2 sigmoid(2x) - 1, which torch computes three times as fast on a CPU."""
    return torch.add(_MINUS_ONE, x.add_(x).sigmoid_(), alpha=2, out=x)


class TorchOps:
    """Here a set of networks is an ensemble: each member sees all rows of `x`."""

    ACTIVATIONS: dict[str, Any] = {
        "tanh": torch.tanh,
        "sigmoid": torch.sigmoid,
        "relu": torch.relu_,
        "elu": functional.elu,
        "silu": functional.silu,
    }

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def constant(self, value: Array) -> Tensor:
        # The copy matters: Ray's arrays are read-only.
        return torch.from_numpy(np.array(value, np.float32)).to(self.device)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        product: Callable[[Tensor, Tensor, Tensor], Tensor] = torch.addmm
        if weight.ndim == 3:
            product = torch.baddbmm
            x = x if x.ndim == 3 else x.expand(len(weight), -1, -1)
        if weight.shape[-1] == 1:
            # BLAS is four times as fast at giving a row as at giving a column.
            return product(bias, weight.mT, x.mT).mT
        return product(bias, x, weight)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.conv2d(x, weight, bias, stride=2, padding=1)

    def activate(self, name: str, x: Tensor) -> Any:
        return self.ACTIVATIONS[name](x)

    def layer_norm(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], eps=NORM_EPSILON)

    def clip(self, x: Tensor, low: Any, high: Any) -> Tensor:
        return x.clamp(low, high)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        if parts[0].ndim > parts[-1].ndim:  # an ensemble's layer, and the input that all share
            parts = [part.expand(len(parts[0]), -1, -1) for part in parts]
        return torch.cat(tuple(parts), dim=-1)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshape(tuple(shape))

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(tuple(axes))

    def argmax(self, x: Tensor) -> Tensor:
        return x.argmax(dim=-1, keepdim=True).float()

"""`Ops` in torch, for learners."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..envs.body import Array
from .ops import NORM_EPSILON


class _Tanh(torch.autograd.Function):
    """tanh as 2 sigmoid(2x) - 1, which torch computes four times as fast on a CPU."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        y = (x + x).sigmoid_()
        y.add_(y).sub_(1.0)
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


class TorchOps:
    """Here a set of networks is an ensemble: each member sees all rows of `x`."""

    ACTIVATIONS: dict[str, Any] = {
        "tanh": lambda x: _Tanh.apply(x) if x.is_cpu and x.numel() > 8192 else x.tanh(),  # type: ignore[no-untyped-call]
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
        if weight.ndim == 2:
            return torch.addmm(bias, x, weight)
        return torch.baddbmm(bias.unsqueeze(1), x.expand(len(weight), -1, -1), weight)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.conv2d(x, weight, bias, stride=2, padding=1)

    def activate(self, name: str, x: Tensor) -> Any:
        return self.ACTIVATIONS[name](x)

    def layer_norm(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], eps=NORM_EPSILON)

    def clip(self, x: Tensor, low: Any, high: Any) -> Tensor:
        return x.clamp(low, high)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(tuple(parts), dim=-1)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshape(tuple(shape))

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(tuple(axes))

    def argmax(self, x: Tensor) -> Tensor:
        return x.argmax(dim=-1, keepdim=True).float()

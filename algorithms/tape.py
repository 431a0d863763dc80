"""Backpropagation through dense layers without autograd.

At these sizes autograd's bookkeeping, its copies of the gradients and its slow products for
one-column layers cost as much as the arithmetic. The tests compare every case with autograd.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .network import Network
from .ops import NORM_EPSILON, Weights
from .torch_ops import TorchOps, fast_tanh

aten = torch.ops.aten

HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()
WIDE, MANY_ROWS = 256, 128
"""Below these, converting to bfloat16 and back costs about as much as it saves."""

# From the gradient at the output, the input and the output to the gradient at the input.
SLOPES: dict[str, Any] = {
    "relu": lambda g, x, y: aten.threshold_backward.grad_input(g, y, 0, grad_input=g),
    "tanh": lambda g, x, y: aten.tanh_backward.grad_input(g, y, grad_input=g),
    "elu": lambda g, x, y: aten.elu_backward(g, 1, 1, 1, True, y),
    "silu": lambda g, x, y: aten.silu_backward(g, x),
}


class Tape(TorchOps):
    """One pass through a network's dense layers. Use it where autograd is off."""

    def __init__(self, network: Network, weights: Weights, x: Tensor) -> None:
        self._x = x
        self._halves = HAS_BFLOAT16 and network.settings.bfloat16 and x.is_cpu
        self._steps: list[tuple[Any, ...]] = []
        self.output: Tensor = network.dense(self, weights, x)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if x.ndim < weight.ndim:
            x = x.expand(len(weight), -1, -1)
        if self._halves and min(weight.shape[-2:]) >= WIDE and x.shape[-2] >= MANY_ROWS:
            x, half = x.bfloat16(), weight.bfloat16()
            self._steps.append(("linear", x, weight, bias, half))
            return torch.add(bias, x @ half)
        self._steps.append(("linear", x, weight, bias))
        return super().linear(x, weight, bias)

    def activate(self, name: str, x: Tensor) -> Tensor:
        y: Tensor = fast_tanh(x) if name == "tanh" and x.is_cpu else super().activate(name, x)
        self._steps.append((name, x, y))
        return y

    def layer_norm(self, x: Tensor) -> Tensor:
        y, mean, scale = torch.native_layer_norm(x, x.shape[-1:], None, None, NORM_EPSILON)
        self._steps.append(("layer_norm", x, mean, scale))
        return y

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        self._steps.append(("skip", parts[0]))
        return super().concat(parts)

    def train(self, gradient: Tensor) -> None:
        """Given a loss's gradient at the output, fill the `grad` of the weights that led to it.

        The gradient may cover only the first rows.
        """
        if (rows := gradient.shape[-2]) < len(self._x):
            with torch.enable_grad():
                self._x = self._x[:rows]
            self._steps = [
                (kind, x[:rows], *(saved if kind == "linear" else (y[:rows] for y in saved)))
                for kind, x, *saved in self._steps
            ]
        before = self.backward(gradient, slice(None) if self._x.requires_grad else None, True)
        if before is not None:
            self._x.backward(before)

    def backward(self, gradient: Tensor, columns: slice | None, weights: bool = False) -> Any:
        """The gradient at some columns of the input. `weights` also writes the layers' `grad`."""
        skipped: list[Tensor] = []
        for depth in reversed(range(len(self._steps))):
            kind, x, *saved = self._steps[depth]
            if kind == "linear":
                weight, bias, *half = saved
                product, column = torch.bmm if x.ndim == 3 else torch.mm, weight.shape[-1] == 1
                if weights:
                    torch.sum(gradient, dim=-2, keepdim=x.ndim == 3, out=bias.grad)
                if half:
                    gradient = gradient.bfloat16()
                    if weights:
                        weight.grad.copy_(product(x.mT, gradient))
                    weight = half[0]
                elif weights and column:
                    product(gradient.mT, x, out=weight.grad.mT)
                elif weights:
                    product(x.mT, gradient, out=weight.grad)
                if depth:
                    gradient = gradient * weight.mT if column else product(gradient, weight.mT)
                    gradient = gradient.float() if half else gradient
                elif columns is not None:
                    before = product(weight[..., columns, :], gradient.mT).mT.float()
                    before = sum((part[..., columns] for part in skipped), before)
                    return before.sum(dim=0) if before.ndim > self._x.ndim else before
            elif kind == "skip":
                skipped.append(gradient[..., x.shape[-1] :])
                gradient = gradient[..., : x.shape[-1]].contiguous()
            elif kind == "layer_norm":
                arguments = (x.shape[-1:], *saved, None, None, (True, False, False))
                gradient = aten.native_layer_norm_backward(gradient, x, *arguments)[0]
            else:
                gradient = SLOPES[kind](gradient, x, *saved)
        return None


class _Taped(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, _: Tensor, network: Network, weights: Weights) -> Tensor:
        context.tape = tape = Tape(network, weights, x)
        # The context must not keep its own output alive.
        return vars(tape).pop("output")  # type: ignore[no-any-return]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        columns = slice(None) if context.needs_input_grad[0] else None
        return context.tape.backward(gradient, columns, weights=True), None, None, None


def taped(network: Network, weights: Weights, x: Tensor) -> Tensor:
    """The dense layers as a single autograd node. A loss may use each network this way once."""
    # Autograd only visits a node if one of its inputs wants a gradient.
    anchor = weights[f"{network.name}.out.bias"]
    return _Taped.apply(x, anchor, network, weights)  # type: ignore[no-untyped-call, no-any-return]

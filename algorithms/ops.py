"""The array operations that networks are written in, and their NumPy form.

A network is written once against `Ops`. Workers run it in NumPy, which has a tenth of torch's
cost per call and spares them the import. Learners run it in torch (`torch_ops.py`), and `export`
traces it into ONNX (`onnx_ops.py`). Arithmetic and `x[:, a:b]` are the arrays' own operators.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..envs.body import Array

Weights = Mapping[str, Any]
NORM_EPSILON = 1e-5


class Ops(Protocol):
    def constant(self, value: Array) -> Any: ...

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        """`x @ weight + bias`. A leading axis on `weight` holds a set of networks."""

    def convolve(self, x: Any, weight: Any, bias: Any) -> Any:
        """A 3x3 convolution of `[batch, channel, row, column]` with stride 2 and padding 1."""

    def activate(self, name: str, x: Any) -> Any:
        """Apply a function by name. It may overwrite `x`."""

    def layer_norm(self, x: Any) -> Any: ...

    def clip(self, x: Any, low: Any, high: Any) -> Any: ...

    def concat(self, parts: Sequence[Any]) -> Any:
        """Join along the last axis."""

    def reshape(self, x: Any, shape: Sequence[int]) -> Any: ...

    def transpose(self, x: Any, axes: Sequence[int]) -> Any: ...

    def argmax(self, x: Any) -> Any:
        """The position of each row's maximum, as a float column."""


def one_hot(ops: Ops, index: Any, options: Array) -> Any:
    """1 where a column of whole numbers equals one of `options`. It stands in for indexing."""
    apart = index - ops.constant(options)
    return ops.activate("relu", apart * apart * -1.0 + 1.0)


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 * np.tanh(0.5 * x) + 0.5)


class NumpyOps:
    """Here a set of networks has one member for each row of `x`."""

    ACTIVATIONS: dict[str, Any] = {
        "tanh": np.tanh,
        "sigmoid": _sigmoid,
        "relu": lambda x: np.maximum(x, 0),
        "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
        "silu": lambda x: x * _sigmoid(x),
    }

    def constant(self, value: Array) -> Array:
        return np.asarray(value, np.float32)

    def linear(self, x: Array, weight: Array, bias: Array) -> Array:
        y: Array = x.dot(weight) if weight.ndim == 2 else (x[:, None] @ weight)[:, 0]
        y += bias
        return y

    def convolve(self, x: Array, weight: Array, bias: Array) -> Array:
        padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
        patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
        y: Array = np.tensordot(patches, weight, ((1, 4, 5), (1, 2, 3))) + bias
        return y.transpose(0, 3, 1, 2)

    def activate(self, name: str, x: Array) -> Any:
        return self.ACTIVATIONS[name](x)

    def layer_norm(self, x: Array) -> Any:
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / np.sqrt(np.square(centred).mean(axis=-1, keepdims=True) + NORM_EPSILON)

    def clip(self, x: Array, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(x, low), high)

    def concat(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, axis=-1)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(shape)

    def transpose(self, x: Array, axes: Sequence[int]) -> Array:
        return x.transpose(axes)

    def argmax(self, x: Array) -> Any:
        return x.argmax(axis=-1, keepdims=True).astype(np.float32)


NUMPY = NumpyOps()

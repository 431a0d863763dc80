"""Trainable weights in one flat tensor, with Adam.

For small networks the cost of an update is the number of torch calls. On one flat tensor, the
gradient norm, Adam and a target network's average each take a single call.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..envs.body import Array


class Parameters:
    def __init__(self, initial: Mapping[str, Array], device: torch.device, eps: float = 1e-8):
        self._shapes = {name: value.shape for name, value in initial.items()}
        self._sizes = [value.size for value in initial.values()]
        values = np.concatenate([value.ravel() for value in initial.values()], dtype=np.float32)
        self.flat = torch.from_numpy(values).to(device)
        self.frozen = self.views(self.flat)
        """The weights by name, for passes that should not train them."""
        self.weights = {name: view.detach().requires_grad_() for name, view in self.frozen.items()}
        """The same memory, with gradients."""
        self.grad = torch.zeros_like(self.flat)
        for name, view in self.views(self.grad).items():
            self.weights[name].grad = view
        self._adam = {name: torch.zeros_like(self.flat) for name in ("mean", "square")}
        self._adam["step"], self._eps = torch.zeros((), device=device), eps
        self._one = torch.ones((), device=device)
        self.decay = 0.0

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Another flat tensor of this size, such as a target network, by name."""
        parts = zip(self._shapes.items(), flat.split(self._sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}

    def gradient(self, loss: Tensor, **options: Any) -> Tensor:
        parts = torch.autograd.grad(loss, list(self.weights.values()), **options)
        return torch.cat([part.reshape(-1) for part in parts])

    def descend(self, loss: Tensor, lr: Tensor | float, max_norm: float | None = None) -> None:
        loss.backward()
        self.step(lr, max_norm)

    def step(self, lr: Tensor | float, max_norm: float | None = None) -> None:
        """One Adam step along `grad`, which is first scaled down to `max_norm` and then cleared."""
        gradient, adam = self.grad, self._adam
        if max_norm:
            gradient /= torch.linalg.vector_norm(gradient).div_(max_norm).clamp_(min=1)
        adam["step"] += self._one
        # The kernel behind torch.optim.Adam(fused=True), whose class takes a second to load.
        torch._fused_adam_(
            [self.flat],
            [gradient],
            [adam["mean"]],
            [adam["square"]],
            [],
            [adam["step"]],
            lr=lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self.decay,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
        )
        gradient.zero_()

    def arrays(self) -> dict[str, Array]:
        """A copy of the weights by name."""
        return {k: v.numpy() for k, v in self.views(self.flat.to("cpu", copy=True)).items()}

    def state(self) -> dict[str, Array]:
        tensors = {"weights": self.flat, **self._adam}
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        for name, tensor in {"weights": self.flat, **self._adam}.items():
            tensor.copy_(torch.from_numpy(np.array(state[name])).view_as(tensor))

"""Trust region policy optimization."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..learner import Setup
from .core import Batch, OnPolicy
from .distribution import Distribution
from .settings import TrpoSettings

BACKTRACKS, SHRINK = 10, 0.8


def conjugate_gradient(product: Callable[[Tensor], Tensor], b: Tensor, iterations: int) -> Tensor:
    """Solve `A x = b`, given only products with the positive definite `A`."""
    x, residual, direction = torch.zeros_like(b), b, b
    size = residual.dot(residual)
    for _ in range(iterations):
        if size < 1e-12:
            break
        image = product(direction)
        step = size / direction.dot(image)
        x, residual = x + step * direction, residual - step * image
        size, previous = residual.dot(residual), size
        direction = residual + size / previous * direction
    return x


class Trpo(OnPolicy):
    settings: TrpoSettings

    def __init__(self, settings: TrpoSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        actor, critic = self.initial_weights()
        self.actor_parameters = self.trainable("actor", actor)
        self._critic = self.trainable("critic", critic, eps=1e-5)
        self.weights = self.actor_parameters.weights | self._critic.weights

    def _policy(self, batch: Batch) -> Distribution:
        return self.distribution(self.actor.network(self.ops, self.weights, batch.x)[0], batch)

    def _anchor(self, policy: Distribution) -> Distribution:
        return Distribution(self.actor, policy.output.detach(), policy.log_std.detach().clone())

    def _fisher(self, batch: Batch) -> Callable[[Tensor], Tensor]:
        """Products with the damped Hessian of the KL divergence."""
        count = max(round(self.settings.fisher_share * len(batch.x)), 1)
        rows = torch.from_numpy(self.rng.permutation(len(batch.x))[:count]).to(self.device)
        policy, gradient = (
            self._policy(Batch(*(c[rows] for c in batch))),
            self.actor_parameters.gradient,
        )
        slope = gradient(self._anchor(policy).divergence(policy).mean(), create_graph=True)
        return lambda v: gradient(slope.dot(v), retain_graph=True) + self.settings.cg_damping * v

    def improve(self, batch: Batch, step_scale: float) -> dict[str, float]:
        settings, actor = self.settings, self.actor_parameters

        def surrogate(policy: Distribution) -> Tensor:
            return ((policy.log_prob(batch.choice) - batch.log_prob).exp() * batch.advantage).mean()

        policy = self._policy(batch)
        anchor, before, fisher = self._anchor(policy), surrogate(policy), self._fisher(batch)
        direction = conjugate_gradient(fisher, actor.gradient(before), settings.cg_iterations)
        max_kl = settings.max_kl * step_scale
        step = direction * (2 * max_kl / (direction.dot(fisher(direction)) + 1e-12)).sqrt()
        start = actor.flat.clone()
        with torch.no_grad():
            for attempt in range(BACKTRACKS):
                actor.flat.copy_(start + SHRINK**attempt * step)
                policy = self._policy(batch)
                kl = anchor.divergence(policy).mean().item()
                if kl <= max_kl and surrogate(policy) > before:
                    break
            else:
                actor.flat.copy_(start)
                kl = 0.0

        for sample in self.minibatches(batch):
            value_loss = (self.value(sample.x, sample.secrets) - sample.target).square().mean()
            self._critic.descend(value_loss, settings.lr)
        return {"policy_loss": -before.item(), "value_loss": value_loss.item(), "kl": kl}

"""Policy search by moment matching: one Gaussian for each step, autograd and L-BFGS."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf, pi

import numpy as np
import torch
from scipy.linalg import block_diag
from scipy.optimize import minimize
from torch import Tensor

from ...envs.body import Array
from ...envs.small.cost import SaturatingCost, plain_columns
from .moments import Moments, bells, joint, mixed, sines
from .particles import Problem
from .rbf import RbfPolicy

COST_SAMPLES = 128
"""For a cost whose expectation has no closed form."""


def tensor(value: object) -> Tensor:
    return torch.tensor(np.array(value, float))


class Propagation:
    def __init__(self, problem: Problem, policy: RbfPolicy) -> None:
        self._problem, model = problem, problem.model
        size, actions = problem.starts.shape[1], np.eye(policy.actions.size)
        self._standard = tensor(policy.mean), tensor(policy.spread)
        self._angles, self._size = policy.angles, size
        # The next state is the sum of these matrices times the state, the action and the change.
        whole = size + policy.state_size
        self._keep = tensor(block_diag(np.eye(size), np.eye(policy.state_size, k=-len(actions))))
        self._feed = tensor(np.eye(whole, len(actions), -size))
        self._add = tensor(np.eye(whole, size))
        self._harmonics = tensor(np.hstack((actions, 3 * actions))), tensor(0)
        self._blend = tensor(np.vstack((9 * actions, actions)) / 8)
        signal = model.signal[:, None]
        weights, inverse = model.weights * signal, model.inverse * signal[..., None] ** 2
        self._model = [tensor(x) for x in (model.points, model.lengths, weights, inverse)]
        self._prior = tensor(np.diag(model.signal + model.noise))
        half = np.random.default_rng(0).standard_normal((COST_SAMPLES // 2, size))
        self._normals = tensor(np.vstack((half, -half)))

    def _features(self, mean: Tensor, covariance: Tensor) -> Moments:
        size, count = len(mean), len(self._angles)
        rates, phases = np.eye(size)[:, list(self._angles) * 2], np.repeat([0, pi / 2], count)
        trig = sines(mean, covariance, tensor(rates), tensor(phases))
        kept = [*plain_columns(size, self._angles).tolist(), *range(size, size + 2 * count)]
        slope = torch.hstack((torch.eye(len(mean), dtype=mean.dtype), trig.slope))
        mean, covariance = joint(mean, covariance, trig)
        return Moments(mean[kept], covariance[kept][:, kept], slope[:, kept])

    def _action(self, seen: Moments, p: Mapping[str, Tensor]) -> Moments:
        centre, spread = self._standard
        z, z_covariance = (seen.mean - centre) / spread, seen.covariance / spread.outer(spread)
        outputs = len(p["bias"])
        points, lengths = p["centres"].expand(outputs, -1, -1), p["log_lengths"].exp()
        curved = bells(z, z_covariance, points, lengths.expand(outputs, -1), p["weights"].T)
        mean, covariance = joint(z, z_covariance, curved)
        add = torch.vstack((p["gain"], torch.eye(outputs, dtype=z.dtype)))
        waves = sines(mean @ add + p["bias"], add.T @ covariance @ add, *self._harmonics)
        action = mixed(waves, self._blend)
        return action._replace(slope=(p["gain"] + curved.slope) / spread[:, None] @ action.slope)

    def change(self, mean: Tensor, covariance: Tensor) -> Moments:
        """The model's prediction, noise included, for a Gaussian input."""
        change = bells(mean, covariance, *self._model)
        return change._replace(covariance=change.covariance + self._prior)

    def step(
        self, mean: Tensor, covariance: Tensor, parameters: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next state's mean and covariance, and the expected mean squared action."""
        seen = self._features(mean, covariance)
        action = self._action(seen, parameters)
        inputs = joint(seen.mean, seen.covariance, action)
        change, count = self.change(*inputs), len(seen.mean)
        _, spread = joint(*inputs, change)
        # The action and the change together, as one block on the state.
        by_change = change.slope[:count] + action.slope @ change.slope[count:]
        slope = seen.slope @ torch.hstack((action.slope, by_change))
        both = Moments(torch.cat((action.mean, change.mean)), spread[count:, count:], slope)
        mean, covariance = joint(mean, covariance, both)
        matrix = torch.hstack((self._keep, self._feed, self._add))
        covariance = matrix @ covariance @ matrix.T
        squares = action.mean**2 + action.covariance.diagonal()
        return matrix @ mean, (covariance + covariance.T) / 2, squares.mean()

    def cost(self, mean: Tensor, covariance: Tensor) -> Tensor:
        cost, size = self._problem.cost, self._size
        mean, covariance = mean[:size], covariance[:size, :size]
        if not isinstance(cost, SaturatingCost):
            samples = mean + self._normals @ torch.linalg.cholesky(covariance).T
            values, moved = samples.detach().numpy(), samples - samples.detach()
            return torch.mean(tensor(cost(values)) + (moved * tensor(cost.gradient(values))).sum(1))
        point = mixed(self._features(mean, covariance), tensor(cost.point).T)
        miss, squares = point.mean - tensor(cost.target), tensor(cost.widths)[:, None, None] ** 2
        widened = point.covariance + squares * torch.eye(len(miss), dtype=miss.dtype)
        exponent = torch.linalg.inv(widened) @ miss @ miss + torch.logdet(widened / squares)
        return 1 - torch.exp(-exponent / 2).mean()

    def total(self, parameters: Mapping[str, Tensor]) -> Tensor:
        """The expected mean cost of an episode."""
        starts, spread, costs = self._problem.starts, self._problem.start_spread, []
        centred = starts - starts.mean(axis=0)
        mean = tensor(starts.mean(axis=0))
        covariance = tensor(centred.T @ centred / len(starts) + spread**2 * np.eye(len(mean)))
        mean, covariance = self._add @ mean, self._add @ covariance @ self._add.T
        for _ in range(self._problem.horizon):
            mean, covariance, squares = self.step(mean, covariance, parameters)
            costs.append(self.cost(mean, covariance) + self._problem.effort * squares)
        return torch.stack(costs).mean()


def search(problem: Problem, policy: RbfPolicy, evaluations: int) -> RbfPolicy:
    propagation, start = Propagation(problem, policy), policy.vector()
    best = inf, start

    def objective(vector: Array) -> tuple[float, Array]:
        nonlocal best
        named = policy.moved_to(vector).parameters
        leaves = {name: tensor(value).requires_grad_() for name, value in named.items()}
        with suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
            total = propagation.total(leaves)
            slopes = torch.autograd.grad(total, list(leaves.values()))
            gradient = torch.cat([slope.ravel() for slope in slopes]).numpy()
            if total.isfinite() and np.isfinite(gradient).all():
                best = min(best, (total.item(), vector.copy()), key=lambda pair: pair[0])
                return total.item(), gradient
        # Rounding has spoilt a covariance. A high value makes the line search step back.
        return best[0] + 1 + abs(best[0]), np.zeros_like(vector)

    options = {"maxfun": evaluations, "maxcor": 30, "gtol": 0, "ftol": 1e-10}
    minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return policy.moved_to(best[1])

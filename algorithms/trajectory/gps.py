"""Mirror-descent guided policy search (Montgomery and Levine, 2016), sampling on policy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...envs.body import Array
from ...envs.fragment import Fragment
from ...envs.guidance import Guidance
from ..learner import Request, Setup
from ..neural import NeuralLearner
from ..normalizer import Moments
from ..off_policy.exploration import ActionNoise
from ..ops import NUMPY
from ..policy import Actor
from ..tape import taped
from .differences import jacobians
from .local_models import local_moments, regress
from .lqr import Expansion, NoSaddle
from .settings import GpsSettings
from .trust import Controller, Plant, within

MINIBATCH = 256


class Gps(NeuralLearner):
    """Each update draws new conditions: episodes that share a seed.

    It fits linear dynamics to each, improves a local controller within a KL bound of the network,
    and regresses the network on those. Their state includes the privileged values.
    """

    def __init__(self, settings: GpsSettings, setup: Setup) -> None:
        env = setup.env
        super().__init__(setup, Actor(setup.policy, env.observations, env.actions))
        self.settings, self._guidance = settings, env.need(Guidance, settings.name)
        initial = self.actor.network.initial_weights(self.rng, 2**0.5, 0.01)
        self.actor_parameters = self.trainable("actor", initial)
        self._seen = env.observations.size
        self.parts["states"] = self._states = Moments(self._seen + self._guidance.privileged)
        self._temperature = 1.0

    def request(self) -> Request:
        setup, settings = self.setup, self.settings
        rng = np.random.default_rng((setup.seed, self.updates))
        seeds = rng.integers(2**31, 2**32, setup.envs // settings.samples).repeat(settings.samples)
        policy = replace(self.policy(), explorer=ActionNoise("gaussian", settings.std, 0))
        return Request(policy, None, seeds.tolist(), self.updates)

    def _grouped(self, fragments: Sequence[Fragment], name: str) -> Array:
        """A field as `[condition, time, sample, ...]`."""
        arrays = [getattr(f, name) for f in sorted(fragments, key=lambda f: f.first_env)]
        length, samples = max(map(len, arrays)), self.settings.samples
        padded = [np.pad(a, [(0, length - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in arrays]
        joined = np.concatenate(padded, axis=1)
        return joined.reshape(
            length, joined.shape[1] // samples, samples, *joined.shape[2:]
        ).swapaxes(0, 1)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        names = ("obs", "state", "choice", "next_obs", "valid")
        obs, state, choice, next_obs, valid = (self._grouped(fragments, name) for name in names)
        usual = np.zeros_like(choice)
        usual[valid] = self.policy().act(obs[valid][:, : self._seen], state[valid])[2]["choice"]
        if not self.updates:
            # Later changes to the normalizer would move the policy outside its bound.
            self.observe(fragments)
        columns = np.r_[: self._seen, -self._guidance.privileged : 0]
        self._states.update(obs[valid][:, columns])
        x, next_x = (
            (a[..., columns] - self._states.mean) / self._states.deviation for a in (obs, next_obs)
        )
        points = np.concatenate((x, choice, next_x, usual.clip(-1, 1)), axis=3)
        settings = self.settings
        moments = local_moments(points, valid, settings.clusters, settings.prior_strength, self.rng)
        targets, precision = np.zeros(choice.shape), np.zeros((*choice.shape, choice.shape[3]))
        for index, steps in enumerate(valid.any(axis=2).sum(axis=1)):
            local = self._improved(*(part[index, :steps] for part in moments))
            means = x[index, :steps] @ local.gain.swapaxes(1, 2) + local.offset[:, None]
            targets[index, :steps], precision[index, :steps] = means, local.precision[:, None]
        loss = self._imitate(
            self.inputs(obs[valid], state[valid]), targets[valid], precision[valid]
        )
        self.updates += 1
        return {"imitation_loss": loss, "temperature": self._temperature}

    def _residuals(self, z: Array, _: Array) -> Array:
        n = len(self._states.mean)
        raw = z[:, :n] * self._states.deviation + self._states.mean
        # Unclipped, so that the cost keeps its slope at the action's limits.
        action = self.actor.decode(NUMPY, 0 * z[:, n:]) + z[:, n:] * self._half_range
        return self._guidance.residuals(raw[:, : self._seen], raw[:, self._seen :], action)

    @property
    def _half_range(self) -> Array:
        return np.subtract(self.actor.actions.high, self.actor.actions.low) / 2

    def _improved(self, mean: Array, covariance: Array) -> Controller:
        n, m, steps = len(self._states.mean), self.actor.actions.size, len(mean)
        jacobian, drift, noise = regress(mean, covariance, slice(n + m), slice(n + m, -m))
        gain, offset, _ = regress(mean, covariance, slice(self._seen), slice(-m, None))
        gain = np.pad(gain, ((0, 0), (0, 0), (0, n - self._seen)))
        old = Controller(gain, offset, np.tile(np.eye(m) / self.settings.std**2, (steps, 1, 1)))
        # Gauss-Newton about the mean trajectory, whose last point also stands for the final state.
        points = mean[[*range(steps), -1], : n + m]
        slopes = jacobians(self._residuals, points, 1e-3)
        at_zero = self._residuals(points, points) - np.vecdot(slopes, points[:, None])
        gradient = (slopes * at_zero[:, :, None]).sum(axis=1)
        model = Expansion(jacobian, gradient, slopes.swapaxes(1, 2) @ slopes, drift)
        plant = Plant(model, noise, mean[0, :n], covariance[0, :n, :n])
        try:
            new, temperature = within(plant, old, self.settings.kl_step, self._temperature)
        except NoSaddle:  # The fitted dynamics are so unstable that the recursion lost its digits.
            return old
        self._temperature = float(np.clip(self._temperature**0.8 * temperature**0.2, 1e-8, 1e8))
        return new

    def _imitate(self, x: torch.Tensor, targets: Array, precision: Array) -> float:
        """Minimize the KL divergence from the local controllers, each step counting the same."""
        scale = np.trace(precision, axis1=1, axis2=2)[:, None, None]
        wanted, metric = self.tensor(targets.clip(-1, 1)), self.tensor(precision / scale)
        for _ in range(self.settings.gradient_steps):
            rows = torch.from_numpy(self.rng.integers(len(x), size=MINIBATCH)).to(self.device)
            miss = taped(self.actor.network, self.actor_parameters.weights, x[rows]) - wanted[rows]
            loss = (miss[:, :, None] * metric[rows] * miss[:, None]).sum() / MINIBATCH
            self.actor_parameters.descend(loss, self.settings.lr)
        return loss.item()

    def state(self) -> dict[str, Any]:
        return super().state() | {"temperature": self._temperature}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._temperature = state["temperature"]

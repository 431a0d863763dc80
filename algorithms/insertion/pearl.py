"""PEARL (Rakelly et al., 2019): SAC that is told a latent code, inferred from past trials."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ...envs.body import Array
from ...envs.fragment import Fragment
from ...envs.spec import ObservationLayout
from ...tracking.errors import UserError
from ..learner import Request, Setup
from ..network import Network, PolicySettings
from ..off_policy.core import Batch
from ..off_policy.sac import Sac
from ..parameters import Parameters
from ..policy import NORMALIZED_LIMIT, NetworkPolicy
from ..tape import taped
from .settings import AdaptSettings, PearlSettings

KEPT = 512
"""Recent steps of each task, from which its context is drawn."""


class Contexts:
    """Each task's latest steps, as rows of observation, next observation, choice and reward."""

    def __init__(self, tasks: int, width: int) -> None:
        self.rows, self.written = np.zeros((tasks, KEPT, width), np.float32), np.zeros(tasks, int)

    def add(self, task: int, rows: Array) -> None:
        rows = rows[-KEPT:]
        self.rows[task, (self.written[task] + np.arange(len(rows))) % KEPT] = rows
        self.written[task] += len(rows)

    def state(self) -> dict[str, Array]:
        return {"rows": self.rows, "written": self.written}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.rows[:], self.written[:] = state["rows"], state["written"]


def product(means: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and precision of a standard normal times the `[task, step, latent]` factors."""
    precision = 1 + precisions.sum(dim=1)
    return (means * precisions).sum(dim=1) / precision, precision


class Pearl(Sac):
    """Each environment keeps one seed, and so one task. The encoder learns from the critics' loss.

    A code is constant in an episode, so it folds into the first layer's bias of a plain network.
    """

    settings: PearlSettings

    def __init__(self, settings: PearlSettings, setup: Setup) -> None:
        self.settings, size = settings, setup.env.observations.size
        super().__init__(settings, setup)
        width = 2 * size + setup.env.actions.size + 1
        layers = PolicySettings(hidden=settings.encoder, activation="relu")
        steps = ObservationLayout(()).with_part("step", width)
        self.encoder = Network("encoder", layers, steps, 2 * settings.latent)
        initial = self.encoder.initial_weights(self.rng, 2**0.5, 0.1)
        self.encoder_parameters = self.trainable("encoder", initial)
        self.parts["examples"] = self.contexts = Contexts(setup.envs, width)
        self._tasks = self._slope = torch.empty(0)

    def trainable(self, name: str, initial: Mapping[str, Array], eps: float = 1e-8) -> Parameters:
        """The code enters the actor and the critics right after the observation."""
        weights, edge = dict(initial), self.setup.env.observations.size * self.setup.policy.history
        for key in weights.keys() & {"actor.0.weight", "critic.0.weight"}:
            before, after = np.split(weights[key], [edge], axis=-2)
            shape = (*before.shape[:-2], self.settings.latent, before.shape[-1])
            weights[key] = np.concatenate(
                (before, self.rng.normal(0, before.std(), shape), after), -2
            )
        return super().trainable(name, weights, eps)

    def _infer(self, rows: Array, weight: Array) -> tuple[Tensor, Tensor]:
        """Each task's posterior, from `[task, step, value]` and how much each step counts."""
        size, scaling = self.actor.observations.size, self.normalizer.weights()
        rows = rows.copy()
        for frame in (rows[..., :size], rows[..., size : 2 * size]):
            scaled = (frame - scaling["obs.mean"]) * scaling["obs.scale"]
            frame[:] = scaled.clip(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)
        output = taped(
            self.encoder, self.encoder_parameters.weights, self.tensor(rows).flatten(0, 1)
        )
        means, sharpness = output.unflatten(0, rows.shape[:2]).chunk(2, dim=2)
        return product(means, softplus(sharpness) * self.tensor(weight[..., None]))

    @torch.no_grad()
    def posterior(self) -> tuple[Array, Array]:
        """Each task's mean and deviation from all kept steps, no surer than any in training."""
        count = self.contexts.written.clip(max=KEPT)[:, None]
        weight = (np.arange(KEPT) < count) * (self.settings.context / count.clip(min=1)).clip(max=1)
        mean, precision = self._infer(self.contexts.rows, weight)
        return mean.cpu().numpy(), precision.rsqrt().cpu().numpy()

    def given(self, codes: Array) -> NetworkPolicy:
        """The policy for one code or, with a row for each environment, for all of them."""
        policy, latent = super().policy(), self.settings.latent
        first = policy.weights["actor.0.weight"]
        weights = {**policy.weights, "actor.0.weight": first[:-latent]}
        bias = {
            "actor.0.bias": (weights["actor.0.bias"] + codes @ first[-latent:]).astype(np.float32)
        }
        if codes.ndim == 1:
            return replace(policy, weights=weights | bias)
        return replace(policy, weights=weights, population=bias)

    def policy(self) -> NetworkPolicy:
        """For a task of which nothing is known yet."""
        return self.given(np.zeros(self.settings.latent))

    def request(self) -> Request:
        setup, rng = self.setup, np.random.default_rng((self.setup.seed, self.steps, 1))
        mean, deviation = self.posterior()
        noise, draw = rng.standard_normal(mean.shape), rng.random((setup.envs, 1))
        codes = mean + deviation * noise
        # Some act on another task's code. Otherwise the encoder learns to read the task off the
        # actions, and a wrong first guess at a new task would confirm itself.
        guesses = np.where(draw < self.settings.naive_share / 2, noise, rng.permutation(codes))
        policy = self.explore(
            self.given(np.where(draw < self.settings.naive_share, guesses, codes))
        )
        seeds = np.random.default_rng(setup.seed).integers(2**31, 2**32, setup.envs)
        # Noise that came back with a task would give it away.
        return Request(policy, None, seeds.tolist(), self.updates, salt=1 + self.steps)

    def remember(self, fragment: Fragment, task: int | None = None) -> None:
        size = self.actor.observations.size
        parts = (fragment.obs[..., :size], fragment.next_obs[..., :size], fragment.choice)
        rows = np.concatenate((*parts, fragment.reward[..., None]), axis=2)
        for column, valid in enumerate(fragment.valid.T):
            own = fragment.first_env + column if task is None else task
            self.contexts.add(own, rows[valid, column])

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        for fragment in fragments:
            self.remember(fragment)
        return super().update(fragments, progress)

    def batches(self, count: int, progress: float) -> Iterator[tuple[Array, Batch]]:
        for rows, batch in super().batches(count, progress):
            # The replay buffer has one lane for each environment.
            self._tasks = self.tensor(rows // (self.settings.buffer // self.setup.envs)).long()
            yield rows, batch

    def train_critics(self, batch: Batch, target: Tensor) -> Tensor:
        weights, edge = self.critic_parameters.weights, batch.x.shape[1]
        critics = self.run(self.critic, weights, batch.x, batch.secrets, batch.choice)
        errors = critics.output.squeeze(2) - target
        code = slice(edge - self.settings.latent, edge)
        self._slope = critics.backward((errors * batch.weight).unsqueeze(2), code, weights=True)
        return errors

    def learn(self, batch: Batch) -> Tensor:
        settings, contexts, tasks = self.settings, self.contexts, self.setup.envs
        kept = contexts.written.clip(1, KEPT)[:, None]
        picks = self.rng.integers(kept, size=(tasks, settings.context))
        # Contexts of every length, none included, keep the first trials within what was practised.
        lengths = self.rng.integers(settings.context + 1, size=(tasks, 1))
        lengths *= self.rng.random((tasks, 1)) >= settings.naive_share
        rows = contexts.rows[np.arange(tasks)[:, None], picks]
        mean, precision = self._infer(rows, np.arange(settings.context) < lengths)
        noise = self.tensor(self.rng.standard_normal((len(batch.x), settings.latent), np.float32))
        codes = mean[self._tasks] + precision.rsqrt()[self._tasks] * noise
        x, next_x = (torch.cat((part, codes.detach()), dim=1) for part in (batch.x, batch.next_x))
        errors = super().learn(batch._replace(x=x, next_x=next_x))
        divergence = (mean**2 + 1 / precision + precision.log() - 1).sum() / (2 * tasks)
        loss = (codes * self._slope.clone()).sum() + settings.bottleneck * divergence
        self.encoder_parameters.descend(loss, settings.lr)
        self.figures["code_nats"] = divergence.detach()
        return errors


class Adapt(Pearl):
    """Takes every environment for the same new task, and infers its code. No weight changes."""

    lag = 0
    settings: AdaptSettings

    def start_from(self, policy: NetworkPolicy, state: dict[str, Any]) -> None:
        for name in ("normalizer", "actor", "encoder"):
            own = self.parts[name].state()
            if name not in state or any(np.shape(own[k]) != np.shape(state[name][k]) for k in own):
                raise UserError("that is no pearl run with this algorithm.latent and .encoder")
            self.parts[name].restore(state[name])
        self.has_start = True

    def policy(self) -> NetworkPolicy:
        return self.given(self.posterior()[0][0])

    def request(self) -> Request:
        if not self.has_start:
            raise UserError("prior.start: name the pearl run that should adapt")
        mean, deviation = (part[0] for part in self.posterior())
        rng = np.random.default_rng((self.setup.seed, self.updates))
        codes = mean + deviation * rng.standard_normal((self.setup.envs, len(mean)))
        return Request(self.explore(self.given(codes)), version=self.updates)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        for fragment in fragments:
            self.remember(fragment, task=0)
        self.updates += 1
        return {"code_deviation": float(self.posterior()[1][0].mean())}

"""Learning with what only a simulator knows.

A policy whose `secrets` name some parameters gets more columns after each observation: a 1, those
parameters' values, and the task's own privileged values. A robot gives no such columns, and
learners find zeros in their place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..envs.body import Array
from ..envs.fragment import Fragment
from ..envs.spec import ActionLayout, ObservationLayout
from ..tracking.errors import UserError
from .learner import Learner, Request
from .ops import Ops
from .policy import Policy
from .stored import Extras, NotExportable, StoredPolicy
from .wrapper import Wrapper

SIMULATORS_ONLY = (
    "this policy is a teacher, which needs values that only a simulator knows. Distil it first: "
    "train with `algorithm: dagger` and `prior.expert: RUN`"
)


@dataclass(frozen=True)
class Teacher(StoredPolicy):
    """`inner` sees the privileged columns."""

    kind = "teacher"

    inner: StoredPolicy
    observations: ObservationLayout
    secrets: tuple[str, ...]

    @property
    def layouts(self) -> tuple[ObservationLayout, ActionLayout]:
        return self.observations, self.inner.layouts[1]

    @property
    def state_size(self) -> int:
        return self.inner.state_size

    def share(self, envs: slice) -> "Teacher":
        return replace(self, inner=self.inner.share(envs))

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        if obs.shape[1] == self.observations.size:
            raise UserError(SIMULATORS_ONLY)
        return self.inner.act(obs, state, rng)

    def trace(self, ops: Ops, obs: Any, state: Any) -> tuple[Any, Any]:
        raise NotExportable(SIMULATORS_ONLY)


@dataclass(frozen=True)
class Blinded:
    """Has the privileged columns recorded for a critic, and keeps them from `inner`."""

    inner: Policy
    size: int
    secrets: tuple[str, ...]

    @property
    def state_size(self) -> int:
        return self.inner.state_size

    def share(self, envs: slice) -> "Blinded":
        return replace(self, inner=self.inner.share(envs))

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Extras]:
        return self.inner.act(obs[:, : self.size], state, rng)


def with_width(fragment: Fragment, width: int) -> Fragment:
    """The fragment with its observations cut, or filled up with zeros."""
    if fragment.obs.shape[2] == width:
        return fragment
    margins = ((0, 0), (0, 0), (0, max(width - fragment.obs.shape[2], 0)))
    obs, next_obs = (np.pad(x[..., :width], margins) for x in (fragment.obs, fragment.next_obs))
    return replace(fragment, obs=obs, next_obs=next_obs)


@dataclass(frozen=True)
class Secrets:
    names: tuple[str, ...]
    observations: ObservationLayout
    """Without the privileged columns."""
    width: int
    """Of an observation with them."""
    for_actor: bool


class Privileged(Wrapper):
    def __init__(self, inner: Learner, secrets: Secrets) -> None:
        super().__init__(inner)
        self._secrets = secrets

    def _teacher(self, policy: Any) -> Teacher:
        return Teacher(policy, self._secrets.observations, self._secrets.names)

    def request(self) -> Request | None:
        if (request := self.inner.request()) is None:
            return None
        own = self._secrets
        if own.for_actor:
            return replace(request, policy=self._teacher(request.policy))
        return replace(request, policy=Blinded(request.policy, own.observations.size, own.names))

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        return super().update([with_width(f, self._secrets.width) for f in fragments], progress)

    def policy(self) -> StoredPolicy:
        policy = self.inner.policy()
        return self._teacher(policy) if self._secrets.for_actor else policy

"""A fixed policy in front of a learner: a base to correct, or an encoder to look through."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ..envs.body import Array
from ..envs.fragment import Fragment
from ..envs.spec import ActionLayout, EnvSpec, ObservationLayout
from ..tracking.errors import UserError
from .demonstrations import with_states
from .learner import Learner, Request
from .ops import NUMPY, Ops
from .registry import restore_policy
from .stored import Extras, StoredPolicy
from .wrapper import Wrapper


@dataclass(frozen=True)
class Fronted(StoredPolicy):
    """`inner` observes what `front` makes of the observation. The state is front's, then inner's.

    Columns beyond those that `front` knows, such as privileged ones, are passed on after it.
    """

    key: ClassVar[str]
    """The experiment key that names `front`."""

    front: StoredPolicy
    inner: StoredPolicy
    observations: ObservationLayout
    actions: ActionLayout

    @property
    def state_size(self) -> int:
        return self.front.state_size + self.inner.state_size

    @cached_property
    def _known(self) -> int:
        return self.front.layouts[0].size

    @abstractmethod
    def inner_env(self, env: EnvSpec) -> EnvSpec:
        """The environment as `inner` finds it."""

    @abstractmethod
    def _view(self, ops: Ops, obs: Any, output: Any) -> Any: ...

    def _action(self, ops: Ops, output: Any, inner_action: Any) -> Any:
        return inner_action

    def _inner_action(self, output: Array, action: Array) -> Array:
        return action

    def share(self, envs: slice) -> Self:
        return replace(self, inner=self.inner.share(envs))

    def _look(self, obs: Array, state: Array) -> tuple[Array, Array, Array]:
        """The inner observation, and the front's output and next state."""
        output, state, _ = self.front.act(obs[:, : self._known], state[:, : self.front.state_size])
        return self._view(NUMPY, obs, output).astype(np.float32), output, state

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        view, output, own = self._look(obs, state)
        action, rest, extras = self.inner.act(view, state[:, self.front.state_size :], rng)
        state = np.hstack((own, rest), dtype=np.float32)
        return self._action(NUMPY, output, action), state, {"choice": action} | extras

    def trace(self, ops: Ops, obs: Any, state: Any) -> tuple[Any, Any]:
        edge = self.front.state_size
        output, own = self.front.trace(ops, obs[:, : self._known], state[:, :edge])
        action, rest = self.inner.trace(ops, self._view(ops, obs, output), state[:, edge:])
        return self._action(ops, output, action), ops.concat((own, rest))

    def seen_inside(self, fragment: Fragment) -> Fragment:
        """Steps that this policy took, as `inner` would have recorded them."""
        shape = fragment.valid.shape
        obs, state, action, next_obs = (
            x.reshape(shape[0] * shape[1], x.shape[2])
            for x in (fragment.obs, fragment.state, fragment.action, fragment.next_obs)
        )
        view, output, state = self._look(obs, state)
        return replace(
            fragment,
            obs=view.reshape(*shape, -1),
            next_obs=self._look(next_obs, state)[0].reshape(*shape, -1),
            action=self._inner_action(output, action).reshape(*shape, -1),
            state=fragment.state[..., self.front.state_size :],
        )

    def shown_inside(self, episodes: Fragment) -> Fragment:
        """The same for whole episodes of another policy."""
        size = self.front.state_size
        return self.seen_inside(with_states(episodes, size, lambda *x: self._look(*x)[2]))


@dataclass(frozen=True)
class Residual(Fronted):
    """`inner` sees the base's action too, and adds up to `scale` of each half range to it."""

    kind = "residual"
    key = "prior.base"

    scale: float

    @cached_property
    def _bounds(self) -> tuple[Array, ...]:
        low, high = np.array([self.actions.low, self.actions.high], np.float32)
        return low, high, self.scale * np.where(self.actions.bounded, high / 2 - low / 2, 1)

    def inner_env(self, env: EnvSpec) -> EnvSpec:
        ones = np.ones(env.actions.size)
        actions = replace(env.actions, low=tuple((-ones).tolist()), high=tuple(ones.tolist()))
        observations = env.observations.with_part("base_action", env.actions.size)
        return EnvSpec(observations, actions, env.dt, facts=env.facts)

    def _view(self, ops: Ops, obs: Any, output: Any) -> Any:
        return ops.concat((obs[:, : self._known], output, obs[:, self._known :]))

    def _action(self, ops: Ops, output: Any, inner_action: Any) -> Any:
        low, high, reach = self._bounds
        return ops.clip(output + inner_action * reach, low, high)

    def _inner_action(self, output: Array, action: Array) -> Array:
        return np.asarray(((action - output) / (self._bounds[2] + 1e-30)).clip(-1, 1), np.float32)


@dataclass(frozen=True)
class Encoded(Fronted):
    """`inner` sees the encoder's features in place of the observation."""

    kind = "encoded"
    key = "prior.encoder"

    def inner_env(self, env: EnvSpec) -> EnvSpec:
        layout = ObservationLayout(()).with_part("features", self.front.layouts[1].size)
        if further := env.observations.size - self._known:
            layout = layout.with_part("further", further)
        return EnvSpec(layout, env.actions, env.dt, facts=env.facts)

    def _view(self, ops: Ops, obs: Any, output: Any) -> Any:
        return ops.concat((output, obs[:, self._known :]))

    def encoder(self) -> StoredPolicy:
        return self.front


class Behind(Wrapper):
    """Trains `inner` behind a front. Checkpoints keep the front, in case its own run changes."""

    def __init__(self, inner: Learner, outline: Fronted, has_data: bool) -> None:
        super().__init__(inner)
        self._outline, self._has_data = outline, has_data

    def _around(self, policy: Any) -> Fronted:
        return replace(self._outline, inner=policy)

    def request(self) -> Request | None:
        request = self.inner.request()
        return request and replace(request, policy=self._around(request.policy))

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        return super().update(list(map(self._outline.seen_inside, fragments)), progress)

    def policy(self) -> StoredPolicy:
        return self._around(self.inner.policy())

    def state(self) -> dict[str, Any]:
        return super().state() | {self._outline.kind: self._outline.front.state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        front = restore_policy(state[self._outline.kind])
        if self._has_data and not front.same_as(self._outline.front):
            raise UserError(
                f"{self._outline.key}: that policy has changed since this run began, so the prior "
                "data would no longer match what was learned"
            )
        self._outline = replace(self._outline, front=front)

"""A policy and its adversary, acting as one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...envs.body import Array
from ...envs.fragment import Fragment
from ...envs.spec import ActionLayout, Part
from ..policy import NetworkPolicy, Policy
from ..stored import Extras

OWN = "adversary."


def adversary_actions(channel: str, actions: ActionLayout) -> ActionLayout:
    """A push, or a change for each continuous value and a replacement for each choice."""
    if channel == "push":
        return ActionLayout((Part("", 0, (3,)),), (-1.0,) * 3, (1.0,) * 3, (), ())
    return replace(actions, low=(-1.0,) * actions.continuous, high=(1.0,) * actions.continuous)


@dataclass(frozen=True)
class Attacked:
    """The adversary sees what the victim sees, and has no memory.

    A discrete choice is replaced by the adversary's with the probability `strength` (Tessler,
    Efroni and Mannor, 2019).
    """

    victim: Policy
    adversary: NetworkPolicy
    actions: ActionLayout
    channel: str
    strength: float

    @property
    def state_size(self) -> int:
        return self.victim.state_size

    @property
    def secrets(self) -> Sequence[str] | None:
        return getattr(self.victim, "secrets", None)

    def share(self, envs: slice) -> "Attacked":
        return replace(self, victim=self.victim.share(envs))

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Extras]:
        action, next_state, extras = self.victim.act(obs, state, rng)
        seen = obs[:, : self.adversary.layouts[0].size]
        move, _, own = self.adversary.act(seen, state[:, :0], rng)
        extras = {"choice": action} | extras | {OWN + name: value for name, value in own.items()}
        extras[f"{OWN}intended"] = action
        if self.channel == "push":
            length = np.linalg.norm(move, axis=1, keepdims=True)
            return action, next_state, extras | {"push": self.strength * move / length.clip(min=1)}
        layout, count = self.actions, self.actions.continuous
        low, high = np.array([layout.low, layout.high])
        reach = self.strength * np.where(layout.bounded, high / 2 - low / 2, 1)
        values = (action[:, :count] + reach * move[:, :count]).clip(low, high)
        taken = rng.random((len(obs), len(layout.choices))) < self.strength
        choices = np.where(taken, move[:, count:], action[:, count:])
        return np.hstack((values, choices), dtype=np.float32), next_state, extras


def sides(fragment: Fragment, size: int) -> tuple[Fragment, Fragment]:
    """The steps as the victim and as the adversary took them. Its observations have this size."""
    own = {k.removeprefix(OWN): v for k, v in fragment.extras.items() if k.startswith(OWN)}
    rest = {k: v for k, v in fragment.extras.items() if not k.startswith(OWN) and k != "push"}
    victim = replace(fragment, action=own.pop("intended"), extras=rest)
    choice = own.pop("choice")
    return victim, replace(
        fragment,
        obs=fragment.obs[..., :size],
        next_obs=fragment.next_obs[..., :size],
        state=fragment.state[..., :0],
        choice=choice,
        action=choice,
        reward=-fragment.reward,
        extras=own,
    )

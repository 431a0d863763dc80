"""Training against an adversary that learns from the same steps (Pinto et al., 2017)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...envs.fragment import Fragment, joined_steps
from ...envs.spec import EnvSpec
from ..learner import Learner, Request, Setup
from ..network import PolicySettings
from ..on_policy.ppo import Ppo
from ..on_policy.settings import PpoSettings
from ..policy import NetworkPolicy, Policy
from ..wrapper import Wrapper
from .attacked import Attacked, adversary_actions, sides
from .settings import AdversarySettings


class Contest(Wrapper):
    """To the inner learner, the adversary is part of the environment."""

    def __init__(self, inner: Learner, settings: AdversarySettings, setup: Setup) -> None:
        super().__init__(inner)
        self.strength, self._settings, self._env = settings.limit, settings, setup.env
        env = EnvSpec(
            setup.env.observations, adversary_actions(settings.channel, setup.env.actions)
        )
        layers = PolicySettings(hidden=settings.hidden)
        rule = PpoSettings(
            name="ppo", lr=settings.lr, gamma=settings.gamma, gae_lambda=0.9, minibatch=256, std=0.7
        )
        self.adversary = Ppo(
            rule, Setup(env, 1, layers, setup.seed + 1, setup.device, setup.threads)
        )
        self._waiting: dict[int, list[list[Fragment]]] = {}
        """For each worker, the unbroken stretches of steps since the adversary's last update."""

    def attacked(self, victim: Policy, adversary: Policy) -> Attacked:
        assert isinstance(adversary, NetworkPolicy)
        return Attacked(victim, adversary, self._env.actions, self._settings.channel, self.strength)

    def request(self) -> Request | None:
        if (request := self.inner.request()) is None:
            return None
        return replace(
            request, policy=self.attacked(request.policy, self.adversary.request().policy)
        )

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        pairs = [sides(fragment, self._env.observations.size) for fragment in fragments]
        figures = super().update([victim for victim, _ in pairs], progress)
        for _, own in pairs:
            stretches = self._waiting.setdefault(own.first_env, [])
            if own.fresh or not stretches:
                stretches.append([])
            stretches[-1].append(own)
        waiting = [stretch for stretches in self._waiting.values() for stretch in stretches]
        if sum(part.steps for stretch in waiting for part in stretch) >= self._settings.batch:
            learned = self.adversary.update(list(map(joined_steps, waiting)), progress)
            figures |= {f"adversary_{name}": value for name, value in learned.items()}
            self._waiting = {}
        return figures

    def _shape(self) -> list[Any]:
        return [self._settings.channel, self._settings.hidden]

    def state(self) -> dict[str, Any]:
        own = {"shape": self._shape(), "learner": self.adversary.state()}
        return super().state() | {"adversary": own}

    def restore(self, state: dict[str, Any]) -> None:
        """A run may gain an adversary, or change it, when it resumes. That one starts afresh."""
        super().restore(state)
        if (own := state.get("adversary")) and own["shape"] == self._shape():
            self.adversary.restore(own["learner"])

"""Robots as a run's only workers, for `envs: 0`. The learner and the robots take turns."""

import time
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from ..algorithms.learner import Request
from ..algorithms.policy import Policy
from ..envs.fragment import SIMULATED, Fragment, joined_steps
from .pool import Pool
from .robots import Robots
from .worker import Episodes, joined


def answer(steps: Sequence[Fragment], env: int, version: int) -> Fragment:
    """One robot's steps, as a simulator with the one environment `env` would have given them."""
    whole = joined_steps(steps)
    for at, step in enumerate(steps[1:]):
        # A fault, or a camera that lost sight, begins a new episode without ending the last.
        whole.truncated[at] |= step.fresh & ~whole.terminated[at]
    episodes = joined([step.episodes for step in steps])
    if episodes:
        episodes["env"] = [float(env)] * len(episodes["return"])
    return replace(whole, first_env=env, version=version, source=SIMULATED, episodes=episodes)


class RobotPool(Pool):
    """Each robot is one of the learner's environments."""

    parallel = False

    def __init__(self, robots: Robots) -> None:
        super().__init__()
        self._robots = robots

    def collect(self, patience: float = inf) -> list[Fragment] | None:
        request, sources = self.pending[0], self._robots.sources
        asked = len(sources) if request.seeds is None else min(len(request.seeds), len(sources))
        shares = [request.share(slice(env, env + 1)) for env in range(asked)]
        if (steps := self._robots.ask(shares, "used", time.monotonic() + patience)) is None:
            return None
        self.pending.popleft()
        envs = {source: env for env, source in enumerate(sources)}
        missed = [
            replace(episode, first_env=envs.get(episode.source, 0), source=SIMULATED)
            for episode in self._robots.recovered()
        ]
        return missed + [answer(own, env, request.version) for env, own in enumerate(steps)]

    def evaluate(self, policy: Policy, seeds: Sequence[int]) -> Episodes:
        size, played = len(self._robots.sources), []
        for first in range(0, len(seeds), size):
            requests = [Request(policy, None, [seed]) for seed in seeds[first : first + size]]
            played += [own[-1].episodes for own in self._robots.ask(requests, "evaluated") or ()]
        return joined(played)

    def close(self) -> None:
        """The leases are not this pool's to end."""

"""PILCO (Deisenroth and Rasmussen, 2011): policy search through a Gaussian-process model."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ...envs.body import Array
from ...envs.small.cost import SaturatingCost, features
from ..learner import Setup
from .core import ModelLearner
from .gp import Posterior
from .gp_fit import fit
from .particles import Particles, Problem, descend
from .rbf import RbfPolicy
from .settings import PilcoSettings

JUDGING_PARTICLES = 128
FIRST_SHARES, LAST_SHARE = (0.2, 0.4), 0.65
"""Of the horizon. A new policy's search starts on a random share and ends on the last one: until
its early steps are right, the later ones' gradients are only noise."""
MOMENT_STAGES = 3


class Pilco(ModelLearner):
    settings: PilcoSettings

    def __init__(self, settings: PilcoSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        env, angles = setup.env, self.cost.angles
        origin = np.zeros((1, env.observations.size + settings.past * env.actions.size))
        zeros = 0 * features(origin, angles)[0]
        blank = RbfPolicy(env.observations, env.actions, angles, zeros, zeros + 1, {})
        self._policy = blank.redrawn(origin, settings.bases, self.rng)
        self._model: Posterior | None = None
        if settings.method == "moments":
            import torch

            torch.set_num_threads(setup.threads)

    def policy(self) -> RbfPolicy:
        return self._policy

    def explorer(self) -> RbfPolicy:
        return replace(self._policy, noise=self.settings.noise)

    def _problem(self, seen: Array) -> Problem:
        settings, steps, cost = self.settings, self.steps, self.cost
        inputs, rows = np.hstack((features(seen, cost.angles), steps["action"])), self.timely()
        self._model = fit(
            inputs[rows], self.changes()[rows], settings.inducing, self.rng, self._model
        )
        if isinstance(cost, SaturatingCost):
            cost = replace(cost, widths=tuple(w * k for w in cost.widths for k in settings.widen))
        horizon = settings.horizon or int(steps["age"].max()) + 1
        starts = steps["obs"][steps["start"]]
        return Problem(self._model, cost, horizon, starts, settings.start_spread, settings.effort)

    def learn(self) -> dict[str, float]:
        settings, rng, trained = self.settings, self.rng, self._model is not None
        memory = [self.earlier(back + 1)[1] for back in range(settings.past)]
        seen = np.hstack([self.steps["obs"], *memory])
        problem, present = self._problem(seen), self._policy.rescaled(seen)
        trial = problem.draw(JUDGING_PARTICLES, rng)

        def judged(policy: RbfPolicy) -> float:
            return Particles(problem, policy, *trial).cost

        candidates = [present] if trained else []
        if trained and settings.restarts:
            candidates.append(self._search(problem, present, LAST_SHARE, LAST_SHARE))
        for _ in range(max(settings.restarts, not trained)):
            new = present.redrawn(seen, settings.bases, rng)
            candidates.append(self._search(problem, new, rng.uniform(*FIRST_SHARES), LAST_SHARE))
        best = min(candidates, key=judged)
        self._policy = min(best, self._search(problem, best, LAST_SHARE, 1, care=2), key=judged)
        return {
            "predicted_cost": Particles(replace(problem, cost=self.cost), self._policy, *trial).cost
        }

    def _search(
        self, problem: Problem, policy: RbfPolicy, first: float, last: float, care: int = 1
    ) -> RbfPolicy:
        """Over a growing share of the horizon. `care` means more particles and smaller steps."""
        s = self.settings
        shares = np.linspace(first, last, s.iterations + 1)[1:]
        horizons = np.ceil(problem.horizon * shares).astype(int)
        if s.method == "particles":
            rates = s.lr / care * np.linspace(1, 0.3 / care**2, s.iterations)
            schedule = zip(rates.tolist(), horizons.tolist(), strict=True)
            return descend(problem, policy, schedule, care * s.particles, s.clip, self.rng)
        from .moment_search import search

        for stage in np.array_split(horizons, min(MOMENT_STAGES, s.iterations)):
            policy = search(replace(problem, horizon=int(stage[-1])), policy, len(stage))
        return policy

    def state(self) -> dict[str, Any]:
        model = asdict(self._model) if self._model else None
        return super().state() | {"policy": self._policy.state(), "model": model}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._policy = RbfPolicy.from_state(state["policy"])
        self._model = Posterior(**state["model"]) if state["model"] else None

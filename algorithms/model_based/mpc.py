"""Model-predictive control: learn the model, and leave the rest to the planner."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...envs.small.cost import features
from ..learner import Setup
from .core import ModelLearner
from .ensemble import Ensemble
from .gp import Posterior
from .gp_fit import fit
from .mpc_policy import MpcPolicy, StoredCost
from .settings import MpcSettings


class Mpc(ModelLearner):
    settings: MpcSettings

    def __init__(self, settings: MpcSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self._cost = StoredCost.of(self.cost)
        self._model: Posterior | Ensemble | None = None
        if settings.model == "network":
            import torch

            torch.set_num_threads(setup.threads)

    def policy(self) -> MpcPolicy:
        layouts, s = (self.env.observations, self.env.actions), self.settings
        return MpcPolicy(*layouts, self._cost, s.planner, s.past, self._model, s.effort)

    def explorer(self) -> MpcPolicy:
        return replace(self.policy(), exploring=True)

    def learn(self) -> dict[str, float]:
        settings, model, y = self.settings, self._model, self.changes()
        steps = map(self.earlier, range(settings.past + 1))
        x = np.hstack([x for obs, u in steps for x in (features(obs, self.cost.angles), u)])
        x, y = x[self.timely()], y[self.timely()]
        if settings.model == "gp":
            assert not isinstance(model, Ensemble)
            self._model = fit(x, y, settings.inducing, self.rng, model)
        else:
            if not isinstance(model, Ensemble):
                sizes = [x.shape[1], *settings.hidden, y.shape[1]]
                model = Ensemble.drawn(sizes, settings.members, self.rng)
            self._model = model.trained(x, y, settings.fit_steps, settings.lr, self.rng)
            x, y = (np.tile(rows, (settings.members, 1)) for rows in (x, y))
        return {"model_error": float(np.sqrt(np.square(self._model.mean(x) - y).mean()))}

    def state(self) -> dict[str, Any]:
        return super().state() | {"policy": self.policy().state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._model = MpcPolicy.from_state(state["policy"]).model

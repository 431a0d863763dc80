"""Choosing the next trial's values. Each choice depends on the ledger alone."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..tracking.ledger import Trial
from .space import Picker, Space, Variable

RANDOM_TRIALS = 6


def _distribution(variable: Variable) -> Any:
    from optuna import distributions

    if variable.kind == "choice":
        return distributions.CategoricalDistribution(tuple(range(int(variable.high) + 1)))
    if variable.kind == "int":
        return distributions.IntDistribution(int(variable.low), int(variable.high))
    log = variable.kind == "loguniform"
    return distributions.FloatDistribution(variable.low, variable.high, log=log)


def _study(space: Space, trials: Sequence[Trial], with_cost: bool, seed: int) -> Any:
    """An Optuna study that knows the trials so far. Its objective is their rank by merit."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
    directions: Any = ["maximize", "minimize"][: 1 + with_cost]
    study = optuna.create_study(sampler=sampler, directions=directions)
    known = [trial for trial in trials if trial.scores or trial.state == "failed"]
    known.sort(key=lambda trial: trial.merit)
    highest_cost = max((trial.cost or 0 for trial in known), default=0)
    for rank, trial in enumerate(known):
        distributions = {v.name: _distribution(v) for v in space.variables(trial.point)}
        values = [float(rank), float(trial.cost or highest_cost)][: 1 + with_cost]
        study.add_trial(
            optuna.trial.create_trial(
                params=trial.point, distributions=distributions, values=values
            )
        )
    return study


def tpe_picker(
    space: Space, trials: Sequence[Trial], with_cost: bool, rng: np.random.Generator
) -> Picker:
    asked = _study(space, trials, with_cost, int(rng.integers(2**31))).ask()

    def pick(variable: Variable) -> Any:
        name, low, high = variable.name, variable.low, variable.high
        if variable.kind == "choice":
            return asked.suggest_categorical(name, _distribution(variable).choices)
        if variable.kind == "int":
            return asked.suggest_int(name, low, high)
        return asked.suggest_float(name, low, high, log=variable.kind == "loguniform")

    return pick


def importance(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """Each variable's share in what sets the best trials apart, by Optuna's PED-ANOVA."""
    from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

    study = _study(space, trials, False, 0)
    if len(study.trials) >= 4:
        # With a conditional space there may be too few trials that share a variable.
        with suppress(ValueError, RuntimeError):
            evaluator = PedAnovaImportanceEvaluator(target_quantile=0.3)
            shares = get_param_importances(study, evaluator=evaluator)
            return {name: float(share) for name, share in shares.items()}
    return {}

"""Fitting the regressors, with scikit-learn where it has them."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPRegressor

from ...envs.body import Array
from ..learner import Setup
from .regressors import Arrays, Regressor, layers
from .settings import RegressorSettings

POSTURE = 1e-3
"""In distal learning, the price of leaving the mean command, which picks one of many inverses."""


def fit(settings: RegressorSettings, setup: Setup, x: Array, y: Array) -> Regressor:
    scaling: Arrays = {}
    for name, values in (("x", x), ("y", y)):
        scaling |= {f"{name}_mean": values.mean(axis=0), f"{name}_scale": values.std(axis=0) + 1e-6}
    x, y = ((v - scaling[f"{k}_mean"]) / scaling[f"{k}_scale"] for k, v in (("x", x), ("y", y)))
    seed = setup.seed % 2**32
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if settings.regressor == "neighbours":
            count = min(settings.neighbours, len(x) - 1)
            return Regressor("neighbours", scaling, {"x": x, "y": y}, neighbours=count)
        if settings.regressor == "mixture":
            return Regressor("mixture", scaling, _mixture(settings.components, x, y, seed))
        if settings.regressor == "elm":
            return Regressor("network", scaling, _extreme(settings, x, y, seed))
        network = MLPRegressor(
            hidden_layer_sizes=setup.policy.hidden,
            activation=setup.policy.activation,
            solver="lbfgs",
            alpha=settings.decay,
            max_iter=settings.iterations,
            tol=1e-7,
            random_state=seed,
        ).fit(x, y if y.shape[1] > 1 else y[:, 0])
    arrays = _named(network.coefs_, network.intercepts_)
    return Regressor("network", scaling, arrays, setup.policy.activation)


def _named(weights: list[Array], biases: list[Array]) -> Arrays:
    kinds = (("weight", weights), ("bias", biases))
    return {f"{kind}{i}": np.array(x) for kind, parts in kinds for i, x in enumerate(parts)}


def _extreme(settings: RegressorSettings, x: Array, y: Array, seed: int) -> Arrays:
    """An extreme learning machine (Huang et al. 2006): only the last layer is fitted."""
    rng = np.random.default_rng(seed)
    weight = rng.normal(0, 0.5 / np.sqrt(x.shape[1]), (x.shape[1], settings.features))
    bias = rng.uniform(-1, 1, settings.features)
    last = Ridge(settings.decay + 1e-9).fit(np.tanh(x @ weight + bias), y)
    return _named([weight, last.coef_.T], [bias, last.intercept_])


def _mixture(components: int, x: Array, y: Array, seed: int) -> Arrays:
    count, inputs = max(min(components, len(x) // 20), 1), x.shape[1]
    mixture = GaussianMixture(count, reg_covar=1e-3, random_state=seed).fit(np.hstack((x, y)))
    precisions = np.linalg.inv(mixture.covariances_[:, :inputs, :inputs])
    return {
        "log_weights": np.log(mixture.weights_) + np.linalg.slogdet(precisions)[1] / 2,
        "x_means": mixture.means_[:, :inputs].copy(),
        "y_means": mixture.means_[:, inputs:].copy(),
        "precisions": precisions,
        "slopes": precisions @ mixture.covariances_[:, :inputs, inputs:],
    }


def through_forward(inverse: Regressor, forward: Regressor, x: Array, iterations: int) -> Regressor:
    """Distal learning (Jordan and Rumelhart 1992): refit `inverse` so that `forward` undoes it."""
    import torch

    from ..torch_ops import TorchOps

    def run(network: Regressor, arrays: dict[str, Any], values: Any) -> Any:
        scaling = {name: torch.tensor(array) for name, array in network.scaling.items()}
        values = (values - scaling["x_mean"]) / scaling["x_scale"]
        values = layers(TorchOps(torch.device("cpu")), network.activation, arrays, values)
        return values * scaling["y_scale"] + scaling["y_mean"]

    free = {k: torch.tensor(v, requires_grad=True) for k, v in inverse.arrays.items()}
    fixed = {k: torch.tensor(v) for k, v in forward.arrays.items()}
    goals, mean = torch.tensor(x), torch.tensor(inverse.scaling["y_mean"])
    optimizer = torch.optim.LBFGS(
        free.values(), max_iter=iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Any:
        optimizer.zero_grad()
        commands = run(inverse, free, goals)
        miss = (run(forward, fixed, commands.clip(0, 1)) - goals).square().sum()
        value = miss + POSTURE * (commands - mean).square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return replace(inverse, arrays={k: v.detach().numpy() for k, v in free.items()})

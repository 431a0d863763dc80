"""The best linear-Gaussian controller within a KL bound of a given one."""

from dataclasses import dataclass, replace

import numpy as np

from ...envs.body import Array
from .lqr import Expansion, backward

TRIES = 6


@dataclass(frozen=True)
class Controller:
    """The control is normal about `offset + gain @ state`. Each array starts with time."""

    gain: Array
    offset: Array
    precision: Array


@dataclass(frozen=True)
class Plant:
    """A model with its `[time, state, state]` noise and the first state's distribution."""

    model: Expansion
    noise: Array
    mean: Array
    covariance: Array

    def divergence(self, new: Controller, old: Controller) -> float:
        """The mean KL(new, old) of a step, over the states that `new` visits."""
        model, mean, spread = self.model, self.mean, self.covariance
        assert model.drift is not None
        n, own = len(mean), np.linalg.inv(new.precision)
        ratio, total = old.precision @ own, 0.0
        for t, (gain, offset) in enumerate(zip(new.gain, new.offset, strict=True)):
            slope = gain - old.gain[t]
            shift = slope @ mean + offset - old.offset[t]
            total += shift @ old.precision[t] @ shift + np.vdot(
                old.precision[t] @ slope, slope @ spread
            )
            inputs = model.jacobian[t, :, n:]
            closed = model.jacobian[t, :, :n] + inputs @ gain
            mean = closed @ mean + inputs @ offset + model.drift[t]
            spread = closed @ spread @ closed.T + inputs @ own[t] @ inputs.T + self.noise[t]
        total += (
            np.trace(ratio, axis1=1, axis2=2) - own.shape[1] - np.linalg.slogdet(ratio)[1]
        ).sum()
        return float(total / (2 * len(own)))


def pulled(model: Expansion, old: Controller, temperature: float) -> Controller:
    """The controller that minimizes cost + temperature * KL(new, old)."""
    steps, m, _ = old.gain.shape
    # The control's departure from the old mean is `select @ (state, control) - offset`.
    select = np.concatenate((-old.gain, np.tile(np.eye(m), (steps, 1, 1))), axis=2)
    weighted = select.swapaxes(1, 2) @ old.precision
    gradient, hessian = model.gradient / temperature, model.hessian / temperature
    gradient[:-1] -= np.vecdot(weighted, old.offset[:, None])
    hessian[:-1] += weighted @ select
    gains = backward(replace(model, gradient=gradient, hessian=hessian))
    return Controller(gains.feedback, gains.feedforward, gains.curvature)


def within(
    plant: Plant, old: Controller, bound: float, temperature: float
) -> tuple[Controller, float]:
    """Search from `temperature` for the one that uses up the bound, or else stays inside it."""
    best, least = old, np.inf
    for _ in range(TRIES):
        new = pulled(plant.model, old, temperature)
        used = plant.divergence(new, old) / bound
        if used < 1.2 and temperature < least:
            best, least = new, temperature
        if 0.7 < used < 1.2:
            break
        # A small step's divergence falls with the square of the temperature.
        temperature *= float(np.clip(np.nan_to_num(used, nan=np.inf), 1e-4, 1e4)) ** 0.6
    return best, temperature

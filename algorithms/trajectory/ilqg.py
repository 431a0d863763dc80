"""Iterative LQG (Todorov and Li, 2005), with the step control of Tassa et al. (2012).

The control may end with entries that maximize, which makes the problem a zero-sum game.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...envs.body import Array
from .differences import jacobians, quadratics
from .lqr import Expansion, Gains, NoSaddle, backward

SHARES = 0.5 ** np.arange(8)
"""Of the feedforward step. The line search rolls all of them out as one batch."""
DAMPING_RANGE = (1e-6, 1e10)


@dataclass(frozen=True)
class Problem:
    """Functions of `[row, state]`, `[row, control]` and each row's step number.

    They must be smooth and take any number of rows. To limit a control, squash it in `step`.
    """

    step: Callable[[Array, Array, Array], Array]
    cost: Callable[[Array, Array, Array], Array]
    final_cost: Callable[[Array], Array]
    maximizers: int = 0
    """How many of the control's last entries raise the cost. It may be all of them."""

    def expand(self, states: Array, controls: Array) -> Expansion:
        """The local model around a trajectory. Override it to supply exact derivatives."""
        n, points = states.shape[1], np.hstack((states[:-1], controls))
        jacobian = jacobians(lambda z, t: self.step(z[:, :n], z[:, n:], t), points)
        stages = quadratics(lambda z, t: self.cost(z[:, :n], z[:, n:], t), points)
        gradient, hessian = (np.concatenate((part, np.zeros_like(part[:1]))) for part in stages)
        final = quadratics(lambda x, _: self.final_cost(x), states[-1:])
        gradient[-1:, :n], hessian[-1:, :n, :n] = final
        return Expansion(jacobian, gradient, hessian)

    def roll_out(
        self, starts: Array, steps: int, law: Callable[[Array, int], Array]
    ) -> tuple[Array, Array, Array]:
        """`[row, time, ...]` states and controls under `law(states, t)`, and each row's cost."""
        states, controls, total = [np.asarray(starts, float)], [], np.zeros(len(starts))
        # A trial step may diverge. It then gets a cost that is not finite, and is passed over.
        with np.errstate(over="ignore", invalid="ignore"):
            for t in range(steps):
                controls.append(law(states[-1], t))
                arguments = states[-1], controls[-1], np.full(len(starts), t)
                total += self.cost(*arguments)
                states.append(self.step(*arguments))
            total += self.final_cost(states[-1])
        return np.stack(states, axis=1), np.stack(controls, axis=1), total


@dataclass(frozen=True)
class Solution:
    states: Array
    controls: Array
    feedback: Array
    """`[T, control, state]`."""
    cost: float
    iterations: int
    converged: bool
    """Whether it is stationary and a true local minimum, maximum or saddle, without damping."""

    def control(self, states: Array, t: int | Array) -> Array:
        """The feedback law, for `[row, state]` at one step or at each row's own."""
        error = (states - self.states[t])[..., None, :]
        return np.asarray(self.controls[t] + np.vecdot(self.feedback[t], error))


def optimize(
    problem: Problem, start: Array, controls: Array, iterations: int = 100, tolerance: float = 1e-8
) -> Solution:
    """Improve `[T, control]` until a full step would change the cost by a share of `tolerance`."""
    guess = np.asarray(controls, float)
    first = problem.roll_out(np.array([start]), len(guess), lambda _, t: guess[t : t + 1])
    states, controls, cost = (part[0] for part in first)
    if not np.isfinite(cost):
        raise ValueError("the first guess at the controls gives a cost that is not finite")
    model = problem.expand(states, controls)
    feedback = np.zeros((*controls.shape, states.shape[1]))
    damping, converged, done = 0.0, False, 0
    while done < iterations and damping <= DAMPING_RANGE[1]:
        if (gains := _gains(model, problem.maximizers, damping)) is None:
            damping = max(10 * damping, DAMPING_RANGE[0])
            continue
        done, feedback, small = done + 1, gains.feedback, tolerance * (1 + abs(cost))
        if np.abs(gains.predicted(1)).sum() < small:
            # Damping alone can make a step small, and can hide that there is no saddle.
            exact = _gains(model, problem.maximizers, 0) if damping else gains
            if exact is None:
                break
            if converged := bool(np.abs(exact.predicted(1)).sum() < small):
                feedback = exact.feedback
                break
        if better := next(_accepted(problem, states, controls, cost, model, gains), None):
            states, controls, cost, model = better
            damping = damping / 10 if damping > DAMPING_RANGE[0] else 0.0
        else:
            damping = max(10 * damping, DAMPING_RANGE[0])
    return Solution(states, controls, feedback, float(cost), done, converged)


def _gains(model: Expansion, maximizers: int, damping: float) -> Gains | None:
    try:
        return backward(model, maximizers, damping)
    except NoSaddle:
        return None


def _accepted(
    problem: Problem, states: Array, controls: Array, cost: float, model: Expansion, gains: Gains
) -> Iterator[tuple[Array, Array, float, Expansion]]:
    """The acceptable steps, longest first."""

    def law(x: Array, t: int) -> Array:
        change = SHARES[:, None] * gains.feedforward[t] + (x - states[t]) @ gains.feedback[t].T
        return np.asarray(controls[t] + change)

    trials = problem.roll_out(states[:1].repeat(len(SHARES), axis=0), len(controls), law)
    game = 0 < problem.maximizers < controls.shape[1]
    for share, x, w, total in zip(SHARES, *trials, strict=True):
        if not np.isfinite(total):
            continue
        predicted = gains.predicted(share)
        if not game:
            if (total - cost) * np.sign(predicted.sum()) > 0.1 * abs(predicted.sum()):
                yield x, w, total, problem.expand(x, w)
            continue
        # The cost need not fall on the way to a saddle, but the gradient does. The model leaves
        # out the dynamics' curvature, though, so a step that it predicted well is taken too.
        local = problem.expand(x, w)
        flatter = gradient_norm(local, gains.feedback) < gradient_norm(model, gains.feedback)
        if flatter or abs(total - cost - predicted.sum()) < 0.25 * np.abs(predicted).sum():
            yield x, w, total, local


def gradient_norm(model: Expansion, feedback: Array) -> float:
    """Of the total cost by all controls, with `feedback` on so that unstable modes stay small."""
    n, total = model.jacobian.shape[1], 0.0
    costate = model.gradient[-1, :n]
    for t in reversed(range(len(feedback))):
        q = model.gradient[t] + costate @ model.jacobian[t]
        costate, total = q[:n] + q[n:] @ feedback[t], total + q[n:] @ q[n:]
    return float(np.sqrt(total))

"""The iterative dynamic game (Ogunmolu, Gans and Summers, 2018), on the shared iLQG.

A push v earns the adversary the task's cost, less `penalty / 2 * |v|^2`.
"""

import logging
from dataclasses import dataclass, replace
from math import inf, isinf

import numpy as np

from ...envs.body import Array
from ...envs.pushed import PushModel
from ...envs.spec import EnvSpec
from ...tracking.errors import UserError
from ..trajectory.ilqg import Problem, Solution, optimize
from ..trajectory.lqr import NoSaddle, backward
from .settings import GameSettings
from .tracker import Tracker

log = logging.getLogger("rollyard")
PENALTY_RANGE = (1e-9, 1e12)
HELD = 0.75


@dataclass(frozen=True)
class Game:
    model: PushModel
    actions: int
    iterations: int = 50
    tolerance: float = 1e-8

    def _final_cost(self, x: Array) -> Array:
        return self.model.final_cost(x) if self.model.final_cost else np.zeros(len(x))

    def solve(self, penalty: float, guess: Solution | None = None) -> Solution:
        """The saddle point, whose controls are the action and then the push.

        With an infinite penalty there is no push, and this is plain iLQG.
        """
        model, m = self.model, self.actions
        pushes = 0 if isinf(penalty) else model.pushes

        def step(x: Array, w: Array, t: Array) -> Array:
            return model.step(x, w[:, :m], w[:, m:] if pushes else np.zeros((len(x), model.pushes)))

        def cost(x: Array, w: Array, t: Array) -> Array:
            return model.cost(x, w[:, :m]) - (_price(penalty, w[:, m:]) if pushes else 0)

        controls = np.zeros((model.horizon, m + pushes))
        controls[:, :m] = guess.controls[:, :m] if guess else 0
        problem = Problem(step, cost, self._final_cost, pushes)
        return optimize(problem, model.start, controls, self.iterations, self.tolerance)

    def _against(self, policy: Solution, penalty: float) -> Problem:
        def action(x: Array, t: Array) -> Array:
            return policy.control(x, t)[:, : self.actions]

        return Problem(
            lambda x, v, t: self.model.step(x, action(x, t), v),
            lambda x, v, t: self.model.cost(x, action(x, t)) - _price(penalty, v),
            self._final_cost,
            self.model.pushes,
        )

    def attack(self, policy: Solution, penalty: float) -> Solution:
        """The best pushes against a frozen policy. It has not `converged` if they run away."""
        calm = np.zeros((self.model.horizon, self.model.pushes))
        problem = self._against(policy, penalty)
        return optimize(problem, self.model.start, calm, self.iterations, self.tolerance)

    def breakdown(self, policy: Solution) -> float:
        """The penalty below which pushes gain without bound, near the policy's undisturbed path."""
        problem, horizon, pushes = self._against(policy, 0), self.model.horizon, self.model.pushes
        path = problem.roll_out(self.model.start[None], horizon, lambda *_: np.zeros((1, pushes)))
        free = problem.expand(path[0][0], path[1][0])
        priced = np.diag([0.0] * len(self.model.start) + [1.0] * pushes)
        low, high = PENALTY_RANGE
        while high > low * (1 + 1e-9):
            middle = (low * high) ** 0.5
            try:
                backward(replace(free, hessian=free.hessian - middle * priced), pushes)
                high = middle
            except NoSaddle:
                low = middle
        return high


def _price(penalty: float, push: Array) -> Array:
    return np.asarray(penalty / 2 * np.vecdot(push, push))


def game_policy(settings: GameSettings, env: EnvSpec) -> Tracker:
    model, count = env.need(PushModel, settings.name), env.actions.size
    # A simulator's own tolerances limit what finite differences can resolve.
    game = Game(model, count, settings.iterations, tolerance=1e-5)
    solution, penalty = game.solve(inf), inf
    if settings.penalty != "infinite":
        least = game.breakdown(solution)
        penalty = settings.margin * least if settings.penalty == "auto" else settings.penalty
        log.info("plain iLQG breaks down at a penalty of %.3g; playing at %.3g", least, penalty)
        solution = game.solve(penalty, solution)
    if not solution.converged:
        hint = "" if isinf(penalty) else "algorithm.penalty, algorithm.margin or "
        key = "iterations" if isinf(penalty) else "penalty"
        raise UserError(
            f"algorithm.{key}: iLQG did not converge. Raise {hint}algorithm.iterations."
        )
    gains = solution.feedback[:, :count]
    offsets = solution.controls[:, :count] - np.matvec(gains, solution.states[:-1])
    # The gains fade towards the horizon. Past it, the law of an earlier step holds the position.
    steps = [*range(model.horizon), int(HELD * model.horizon)]
    return Tracker(env.observations, env.actions, gains[steps], offsets[steps])

"""A dynamic movement primitive (Ijspeert et al., 2013) of the wrist's reference pose."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...envs.body import Array
from ...envs.fragment import Fragment
from ...envs.peg.settings import PoseSteps
from ...envs.spec import ActionLayout, EnvSpec, ObservationLayout
from ...tracking.errors import UserError
from ..stored import Extras, StoredPolicy
from .settings import MovementSettings

SPRING, DECAY = 25.0, 3.0
SUBSTEP = 0.005
"""Of the integration, as a share of the duration."""


def integrate(state: Array, span: Array, goal: Array, weights: Array) -> Array:
    """Advance rows of (time, position, velocity) by `span`, with the duration as the unit."""
    time, (position, velocity) = state[:, :1], np.split(state[:, 1:], 2, axis=1)
    count, centres = max(int(np.ceil(span.max() / SUBSTEP)), 1), np.linspace(0, 1, len(weights))
    h = span[:, None] / count
    for _ in range(count):
        bumps = np.exp(-(((time.clip(max=1) - centres) * len(weights)) ** 2))
        forcing = np.exp(-DECAY * time) * (bumps @ weights) / bumps.sum(axis=1, keepdims=True)
        velocity = velocity + h * (SPRING * (SPRING / 4 * (goal - position) - velocity) + forcing)
        time, position = time + h, position + h * velocity
    return np.hstack((time, position, velocity))


def fit(paths: Sequence[Array], bases: int) -> tuple[Array, Array]:
    """The goal and the weights that come closest to `[time, axis]` paths from zero."""
    grid = np.linspace(0, 1, 101)
    resampled = [[np.interp(grid, np.linspace(0, 1, len(p)), x) for x in p.T] for p in paths]
    mean = np.mean(resampled, axis=0).T
    # The motion is linear in the goal and the weights, so one run gives the response to each.
    unit, states = np.eye(bases + 1), [np.zeros((1, 2 * bases + 3))]
    for span in np.diff(grid):
        states.append(integrate(states[-1], np.array([span]), unit[0], unit[1:]))
    response = np.vstack(states)[:, 1 : bases + 2]
    rest = mean - response[:, :1] * mean[-1]
    return mean[-1], np.linalg.lstsq(response[:, 1:], rest, rcond=1e-4)[0]


@dataclass(frozen=True)
class Movement(StoredPolicy):
    """Its clock slows down as the force nears `hold`, so a blocked peg is not forced."""

    kind = "dmp"

    steps: PoseSteps
    observations: ObservationLayout
    actions: ActionLayout
    goal: Array
    weights: Array
    duration: float
    hold: float

    @classmethod
    def fitted(
        cls, settings: MovementSettings, env: EnvSpec, data: Sequence[Fragment]
    ) -> "Movement":
        steps, paths = env.need(PoseSteps, settings.name), []
        for part in data:
            inserted = (part.valid & part.terminated & (part.reward > 0)).any(axis=0)
            for column in np.flatnonzero(inserted):
                moves = part.action[part.valid[:, column], column, : steps.axes] * steps.strides
                paths.append(np.vstack((np.zeros(steps.axes), moves.cumsum(axis=0))))
        if not paths:
            raise UserError("prior: no demonstration ends with the peg inserted")
        duration = steps.dt * float(np.median([len(path) - 1 for path in paths]))
        shape = fit(paths, settings.bases)
        return cls(steps, env.observations, env.actions, *shape, duration, settings.hold)

    @property
    def state_size(self) -> int:
        return 1 + 2 * self.steps.axes

    def act(
        self, obs: Array, state: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Extras]:
        steps = self.steps
        pace = (2 - 2 * steps.split(obs)[1][:, 2] / self.hold).clip(0, 1)
        after = integrate(state, pace * steps.dt / self.duration, self.goal, self.weights)
        step = (after - state)[:, 1 : 1 + steps.axes]
        return steps.action(step, self.actions.size), after.astype(np.float32), {}

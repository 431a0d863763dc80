"""Policy search by particles: rollouts through the model, and their hand-written adjoint."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ...envs.body import Array
from ...envs.small.cost import StateCost, plain_columns
from .gp import Posterior
from .kernels import Controller, Process, Tape, backward, forward
from .rbf import Parameters, RbfPolicy, squash


@dataclass(frozen=True)
class Problem:
    """Minimize the mean cost over `horizon` steps of a model of the observation's change.

    A state is an observation followed by the policy's state.
    """

    model: Posterior
    cost: StateCost
    horizon: int
    starts: Array
    """The first observations of episodes, to each of which noise of `start_spread` is added."""
    start_spread: float
    effort: float = 0.0
    """Times the mean squared action, added to the cost."""

    def draw(self, particles: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """First observations, and standard normal noise for each step."""
        noise = rng.standard_normal((self.horizon + 1, particles, self.starts.shape[1]))
        starts = self.starts[rng.permutation(max(particles, len(self.starts))) % len(self.starts)]
        return starts[:particles] + self.start_spread * noise[0], noise[1:]


class Particles:
    """One rollout of `[step, particle, ...]` arrays."""

    def __init__(self, problem: Problem, policy: RbfPolicy, starts: Array, noise: Array) -> None:
        self._problem, self._policy, model, p = problem, policy, problem.model, policy.parameters
        (steps, count, outputs), (seen, actions) = noise.shape, p["gain"].shape
        size = outputs + policy.state_size
        self._controller = Controller(
            plain_columns(size, policy.angles),
            np.array(policy.angles, int),
            *_packed(policy.mean, policy.spread, p["gain"], p["bias"], p["weights"].T),
            *_packed(p["centres"].T, np.exp(-2 * p["log_lengths"])),
        )
        process = Process(
            *_packed(model.exponents, model.inverse, model.weights, model.points.mT),
            *_packed(model.lengths**-2, model.signal, model.noise),
        )
        self.states = np.zeros((steps + 1, count, size))
        self.states[0, :, :outputs] = starts
        shapes = [seen], [len(p["centres"])], [actions], [outputs, seen + actions]
        self._tape = Tape(self.states, *(np.zeros((steps, count, *shape)) for shape in shapes))
        forward(self._controller, process, _packed(noise)[0], self._tape)
        self._reached = self.states[1:, :, :outputs]

    @property
    def cost(self) -> float:
        effort = self._problem.effort * np.square(squash(self._tape.drive)).mean()
        return float(self._problem.cost(self._reached).mean() + effort)

    def gradient(self, clip: float = np.inf) -> Parameters:
        """Of `cost`. No particle's gradient by its actions counts for over `clip` medians.

        Where the motion is chaotic, a few particles' gradients are huge and mean nothing.
        """
        tape, rows = self._tape, len(self._reached) * self._reached.shape[1]
        by_obs = self._problem.cost.gradient(self._reached) / rows
        by_action = 2 * self._problem.effort / tape.drive.size * squash(tape.drive)
        pull = backward(self._controller, tape, *_packed(by_obs, by_action))
        sizes = np.sqrt(np.square(pull).sum(axis=(0, 2))) + 1e-100
        pull *= np.minimum(clip * (np.sort(sizes)[len(sizes) // 2] / sizes), 1)[:, None]
        return self._policy.gradient(*(x.reshape(rows, -1) for x in (tape.z, tape.bells, pull)))


def _packed(*arrays: Array) -> list[Array]:
    """All of one type, so that the kernels are compiled once."""
    return [np.ascontiguousarray(array, float) for array in arrays]


def descend(
    problem: Problem,
    policy: RbfPolicy,
    schedule: Iterable[tuple[float, int]],
    particles: int,
    clip: float,
    rng: np.random.Generator,
) -> RbfPolicy:
    """One step of Adam, on fresh particles, for each step size and horizon in `schedule`."""
    first, second = np.zeros((2, len(policy.vector())))
    for step, (rate, horizon) in enumerate(schedule, 1):
        draws = replace(problem, horizon=horizon).draw(particles, rng)
        slope = policy.vector(Particles(problem, policy, *draws).gradient(clip))
        # Only the direction is kept: its length varies by orders of magnitude along the way.
        slope /= np.sqrt(slope @ slope) + 1e-100
        first, second = 0.9 * first + 0.1 * slope, 0.99 * second + 0.01 * slope**2
        size = np.sqrt(second / (1 - 0.99**step)) + 1e-8
        policy = policy.moved_to(policy.vector() - rate / (1 - 0.9**step) * first / size)
    return policy

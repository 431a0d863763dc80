"""Policy search by particles: rollouts through the model, and their hand-written adjoint."""

from dataclasses import dataclass, replace

import numpy as np

from ...envs.body import Array
from ...envs.small.cost import StateCost, features, through_features
from .gp import Posterior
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

    def draw(self, particles: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """First observations, and standard normal noise for each step."""
        noise = rng.standard_normal((self.horizon + 1, particles, self.starts.shape[1]))
        starts = self.starts[rng.permutation(max(particles, len(self.starts))) % len(self.starts)]
        return starts[:particles] + self.start_spread * noise[0], noise[1:]


def succession(policy: RbfPolicy) -> tuple[Array, Array, Array]:
    """The next state is the sum of these matrices times the state, the action and the change."""
    size, actions, memory = policy.observations.size, policy.actions.size, policy.state_size
    keep, feed = np.eye(size + memory), np.eye(size + memory, actions, -size)
    keep[size:, size:] = np.eye(memory, k=-actions)
    return keep, feed, np.eye(size + memory, size)


class Particles:
    """One rollout of `[step, particle, ...]` arrays."""

    def __init__(self, problem: Problem, policy: RbfPolicy, starts: Array, noise: Array) -> None:
        self._problem, self._policy, self._noise = problem, policy, noise
        model, size, memory, steps = problem.model, starts.shape[1], policy.state_size, []
        self.states = states = np.zeros((len(noise) + 1, len(starts), size + memory))
        states[0, :, :size] = starts
        for now, then, shock in zip(states[:-1], states[1:], noise, strict=True):
            seen = features(now, policy.angles)
            z = policy.standardize(seen)
            drive, bells = policy.drive(z)
            action = squash(drive)
            inputs = np.concatenate((seen, action), axis=1)
            first, second = model.sums(inputs)
            mean, variance = model.moments(first, second)
            deviation = np.sqrt(variance)
            then[:, :size] = now[:, :size] + mean.T + deviation.T * shock
            if memory:
                then[:, size:] = np.concatenate((action, now[:, size:]), axis=1)[:, :memory]
            steps.append((z, drive, bells, inputs, first, second, deviation))
        self._steps = steps
        self.cost = float(problem.cost(states[1:, :, :size]).mean())

    def gradient(self, clip: float = np.inf) -> Parameters:
        """Of `cost`. No particle's gradient by its actions counts for over `clip` medians.

        Where the motion is chaotic, a few particles' gradients are huge and mean nothing.
        """
        policy, states, (steps, count, size) = self._policy, self.states, self._noise.shape
        z, drive, bells, inputs, first, second, deviation = map(
            np.array, zip(*self._steps, strict=True)
        )
        z, drive, bells = (x.reshape(steps * count, -1) for x in (z, drive, bells))
        sums = first - (self._noise.mT / deviation)[..., None] * second
        keep, feed, add = succession(policy)
        # [step, particle, value, input]: how each next state depends on the model's input.
        by_input = add @ self._problem.model.slope(sums, inputs).swapaxes(1, 2)
        by_feature, by_action = by_input[..., : z.shape[1]], by_input[..., z.shape[1] :] + feed
        feedback = policy.jacobian(z, drive, bells).reshape(steps, count, -1, z.shape[1])
        closed = by_feature + by_action @ feedback
        transition = keep + through_features(closed, states[:-1, :, None], policy.angles)
        slopes = self._problem.cost.gradient(states[1:, :, :size]) @ add.T
        adjoint = slopes[:, :, None] / (steps * count)
        for step in range(steps - 2, -1, -1):
            adjoint[step] += adjoint[step + 1] @ transition[step + 1]
        pull = (adjoint @ by_action)[:, :, 0]
        sizes = np.sqrt(np.square(pull).sum(axis=(0, 2))) + 1e-300
        pull *= np.minimum(clip * (np.median(sizes) / sizes), 1)[:, None]
        return policy.gradient(z, drive, bells, pull.reshape(drive.shape))


def descend(
    problem: Problem,
    policy: RbfPolicy,
    rates: Array,
    particles: int,
    clip: float,
    rng: np.random.Generator,
) -> RbfPolicy:
    """One step of Adam, on fresh particles, for each of the step sizes `rates`."""
    first = {name: np.zeros_like(value) for name, value in policy.parameters.items()}
    second = dict(first)
    for step, rate in enumerate(rates, 1):
        gradient = Particles(problem, policy, *problem.draw(particles, rng)).gradient(clip)
        # Only the direction is kept: its length varies by orders of magnitude along the way.
        length = np.sqrt(sum(np.vdot(x, x) for x in gradient.values())) + 1e-300
        parameters = {}
        for name, value in policy.parameters.items():
            slope = gradient[name] / length
            first[name] = 0.9 * first[name] + 0.1 * slope
            second[name] = 0.99 * second[name] + 0.01 * slope**2
            size = np.sqrt(second[name] / (1 - 0.99**step)) + 1e-8
            parameters[name] = value - rate / (1 - 0.9**step) * first[name] / size
        policy = replace(policy, parameters=parameters)
    return policy

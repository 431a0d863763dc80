"""The compiled loops of a particle rollout through the policy and the model, and of its adjoint.

An input is a state's features followed by the action, as in `features` and `RbfPolicy`.
"""

from math import cos, sin, sqrt
from typing import NamedTuple

import numpy as np
from numba import njit

from ...envs.body import Array


class Controller(NamedTuple):
    plain: Array
    angles: Array
    mean: Array
    spread: Array
    gain: Array
    bias: Array
    weights: Array
    """`[action, bell]`."""
    centres: Array
    """`[feature, bell]`."""
    precision: Array


class Process(NamedTuple):
    exponents: Array
    inverse: Array
    weights: Array
    points: Array
    """`[output, input, point]`."""
    precision: Array
    signal: Array
    noise: Array


class Tape(NamedTuple):
    """`[step, particle, ...]` arrays that `forward` fills."""

    states: Array
    z: Array
    bells: Array
    drive: Array
    slopes: Array
    """Of each sampled change, by the inputs."""


@njit(cache=True, fastmath=True)
def _exp(values: Array) -> None:
    """In place, to 13 digits between -50 and 50. Unlike the library's, this one vectorizes."""
    for i in range(len(values)):
        r, y = max(values[i], -50.0) / 256, 1.0
        for n in (10.0, 9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0):
            y = 1 + y * (r * (1 / n))
        for _ in range(8):
            y *= y
        values[i] = y


@njit(cache=True, fastmath=True, error_model="numpy")
def _control(policy: Controller, tape: Tape, t: int, inputs: Array) -> None:
    """Fill the first columns of each particle's row of `inputs`."""
    plain, angles, mean, spread, gain, bias, weights, centres, precision = policy
    states, z, bells, drive = tape.states[t], tape.z[t], tape.bells[t], tape.drive[t]
    for p in range(len(states)):
        for i in range(len(plain)):
            inputs[p, i] = states[p, plain[i]]
        for i in range(len(angles)):
            inputs[p, len(plain) + i] = sin(states[p, angles[i]])
            inputs[p, len(plain) + len(angles) + i] = cos(states[p, angles[i]])
        for i in range(len(mean)):
            z[p, i] = here = (inputs[p, i] - mean[i]) / spread[i]
            half = 0.5 * precision[i]
            for j in range(bells.shape[1]):
                bells[p, j] -= half * (here - centres[i, j]) * (here - centres[i, j])
    _exp(bells.reshape(bells.size))
    for p in range(len(states)):
        for a in range(len(bias)):
            total = bias[a]
            for i in range(len(mean)):
                total += z[p, i] * gain[i, a]
            for j in range(bells.shape[1]):
                total += bells[p, j] * weights[a, j]
            wave = sin(total)
            drive[p, a], inputs[p, len(mean) + a] = total, wave * (1.5 - 0.5 * wave * wave)


@njit(cache=True, fastmath=True, error_model="numpy")
def forward(policy: Controller, model: Process, noise: Array, tape: Tape) -> None:
    """From the tape's first states. `noise` is standard normal, and the rest of the tape zero."""
    (steps, count, outputs), states, slopes = noise.shape, tape.states, tape.slopes
    exponents, inverse, weights, points, precision, signal, floor = model
    size, actions, known = points.shape[1], len(policy.bias), points.shape[2]
    inputs = np.ones((count, 2 * size + 1))
    kernel, pulls = np.zeros((count, known)), np.zeros((count, known))
    for t in range(steps):
        _control(policy, tape, t, inputs)
        for p in range(count):
            for i in range(size):
                inputs[p, size + i] = inputs[p, i] * inputs[p, i]
            for i in range(states.shape[2] - outputs):
                new = (
                    inputs[p, size - actions + i]
                    if i < actions
                    else states[t, p, outputs + i - actions]
                )
                states[t + 1, p, outputs + i] = new
        for e in range(outputs):
            np.dot(inputs, exponents[e], kernel)
            _exp(kernel.reshape(kernel.size))
            np.dot(kernel, inverse[e], pulls)
            for p in range(count):
                change = explained = 0.0
                for j in range(known):
                    change += kernel[p, j] * weights[e, j]
                    explained += kernel[p, j] * pulls[p, j]
                deviation = sqrt(max(signal[e] - explained, 0.0) + floor[e])
                states[t + 1, p, e] = states[t, p, e] + change + deviation * noise[t, p, e]
                lean = noise[t, p, e] / deviation
                for j in range(known):
                    pulls[p, j] = kernel[p, j] * (weights[e, j] - lean * pulls[p, j])
                for i in range(size):
                    moment = 0.0
                    for j in range(known):
                        moment += pulls[p, j] * points[e, i, j]
                    moment -= (change - lean * explained) * inputs[p, i]
                    slopes[t, p, e, i] = moment * precision[e, i]


@njit(cache=True, fastmath=True, error_model="numpy")
def backward(policy: Controller, tape: Tape, by_obs: Array, by_action: Array) -> Array:
    """The gradient by each step's drive, from the cost's by its next observation and action."""
    plain, angles, mean, spread, gain, bias, weights, centres, precision = policy
    (states, z, bells, drive, slopes), (steps, count, outputs) = tape, by_obs.shape
    seen, actions, size = len(mean), len(bias), states.shape[2]
    by_drive, by_input, by_bell = (
        np.zeros(drive.shape),
        np.zeros(seen + actions),
        np.zeros(bells.shape[2]),
    )
    for p in range(count):
        adjoint = np.zeros(size + actions)
        for t in range(steps - 1, -1, -1):
            for e in range(outputs):
                adjoint[e] += by_obs[t, p, e]
            for i in range(seen + actions):
                by_input[i] = adjoint[outputs + i - seen] if i >= seen else 0.0
                for e in range(outputs):
                    by_input[i] += adjoint[e] * slopes[t, p, e, i]
            for i in range(outputs, size):
                adjoint[i] = adjoint[i + actions]
            for j in range(len(by_bell)):
                by_bell[j] = 0.0
            for a in range(actions):
                pull = (by_input[seen + a] + by_action[t, p, a]) * 1.5 * cos(drive[t, p, a]) ** 3
                by_drive[t, p, a] = pull
                for j in range(len(by_bell)):
                    by_bell[j] += pull * weights[a, j] * bells[t, p, j]
            for i in range(seen):
                by_z = 0.0
                for j in range(len(by_bell)):
                    by_z += by_bell[j] * (centres[i, j] - z[t, p, i]) * precision[i]
                for a in range(actions):
                    by_z += by_drive[t, p, a] * gain[i, a]
                by_input[i] += by_z / spread[i]
            for i in range(len(plain)):
                adjoint[plain[i]] += by_input[i]
            for i in range(len(angles)):
                angle, at = states[t, p, angles[i]], len(plain) + i
                adjoint[angles[i]] += by_input[at] * cos(angle) - by_input[at + len(angles)] * sin(
                    angle
                )
    return by_drive

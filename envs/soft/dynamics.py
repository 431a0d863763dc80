"""The mass matrix and the forces of a piecewise-constant-strain rod (Renda et al. 2018).

Everything is in world axes. One pass from the base finds the motion of each quadrature point, and
one from the tip gathers inertia and wrenches, as in the composite-rigid-body algorithm.
"""

from math import factorial
from typing import Any

import numpy as np

from .lanes import cross, inner, number, numbers, root, vector, vectors

_TERMS = np.array([[1 / factorial(2 * j + k) for k in (6, 7)] for j in reversed(range(14))])


@inner
def series(x: Any) -> Any:
    """c1 to c7 of a squared angle, where ck = sum of (-x)^j / (2j + k)!. Good to 1.25 turns."""
    c6 = c7 = number(0.0)
    for j in range(len(_TERMS)):
        c6, c7 = _TERMS[j, 0] - x * c6, _TERMS[j, 1] - x * c7
    c4, c5 = 1 / 24 - x * c6, 1 / 120 - x * c7
    c2, c3 = 0.5 - x * c4, 1 / 6 - x * c5
    return 1.0 - x * c3, c2, c3, c4, c5, c6, c7


@inner
def turned(v: Any, angle: Any, first: Any, second: Any) -> Any:
    """With c1 and c2, `v` rotated by `angle`. With c2 and c3, its mean along the way."""
    once = cross(angle, v)
    return v + first * once + second * cross(angle, once)


@inner
def in_world(axes: Any, values: Any, start: int) -> Any:
    return axes[0] * values[start] + axes[1] * values[start + 1] + axes[2] * values[start + 2]


@inner
def locate_tip(w: Any) -> None:
    """Set `tip` from `strain`."""
    strain, length, axes = numbers(w.strain), numbers(w.length), vectors(w.axes)
    place = vector(0.0, 0.0, 0.0)
    for i in range(3):
        axes[i] = vectors(w.base)[i]
    for n in range(len(length)):
        angle = length[n] * in_world(axes, strain, 6 * n)
        shift = length[n] * (axes[0] + in_world(axes, strain, 6 * n + 3))
        c = series(angle @ angle)
        place += turned(shift, angle, c[1], c[2])
        for i in range(3):
            axes[i] = turned(axes[i], angle, c[0], c[1])
    vectors(w.tip)[0] = place


@inner
def assemble(w: Any) -> None:
    """Fill the lower triangle of `matrix`, and `force`, at `trial` and `trial_rate`.

    The force is that of gravity, drag, the tip's load and the Coriolis terms.
    """
    strain, rate, axes = numbers(w.trial), numbers(w.trial_rate), vectors(w.axes)
    matrix, force, length = numbers(w.matrix), numbers(w.force), numbers(w.length)
    motion, momentum, totals = vectors(w.motion), vectors(w.momentum), vectors(w.totals)
    own, masses, free = vectors(w.own), numbers(w.masses), w.free
    gravity, damping = vectors(w.gravity)[0], numbers(w.damping)[0]
    pieces, count, last = len(length), len(free), len(w.nodes) - 1
    zero = place0 = speed0 = spin0 = accel0 = alpha0 = vector(0.0, 0.0, 0.0)
    units = (vector(1.0, 0.0, 0.0), vector(0.0, 1.0, 0.0), vector(0.0, 0.0, 1.0))
    for i in range(3):
        axes[i] = vectors(w.base)[i]
    for n in range(pieces):
        first = n * count
        bend, stretch = in_world(axes, strain, 6 * n), axes[0] + in_world(axes, strain, 6 * n + 3)
        bend_rate, stretch_rate = in_world(axes, rate, 6 * n), in_world(axes, rate, 6 * n + 3)
        masses[n] = number(0.0)
        for i in range(6):
            totals[n, i] = zero
        for i in range(first, first + count):
            force[i], momentum[i, 0], momentum[i, 1] = number(0.0), zero, zero
            for j in range(first, i + 1):
                matrix[i, j] = number(0.0)
        # The last node is the piece's end. It has no weight, and at the tip it carries the load.
        for node in range(last + 1):
            s = w.nodes[node] * length[n]
            angle, shift, d_angle, d_shift = s * bend, s * stretch, s * bend_rate, s * stretch_rate
            c1, c2, c3, c4, c5, c6, c7 = series(angle @ angle)
            # Derivatives of c2 and c3 in the squared angle, and then in time.
            s2, s3 = c4 - 0.5 * c3, 1.5 * c5 - 0.5 * c4
            s4, s5 = 2.0 * c6 - 0.5 * c5, 2.5 * c7 - 0.5 * c6
            dx, ddx = 2.0 * (angle @ d_angle), 2.0 * (d_angle @ d_angle)
            d2, d3 = s2 * dx, s3 * dx
            dd2 = (s4 - 0.5 * s3) * dx * dx + s2 * ddx
            dd3 = (1.5 * s5 - 0.5 * s4) * dx * dx + s3 * ddx
            # Relative to the piece's base, the point lies at shift + c2 a + c3 b.
            a = cross(angle, shift)
            b = cross(angle, a)
            da = cross(d_angle, shift) + cross(angle, d_shift)
            db = cross(d_angle, a) + cross(angle, da)
            dda = 2.0 * cross(d_angle, d_shift)
            ddb = 2.0 * cross(d_angle, da) + cross(angle, dda)
            r = shift + c2 * a + c3 * b
            dr = d_shift + c2 * da + c3 * db + d2 * a + d3 * b
            ddr = c2 * dda + c3 * ddb + 2.0 * (d2 * da + d3 * db) + dd2 * a + dd3 * b
            e = cross(angle, d_angle)
            f = cross(angle, e)
            turning, carried = d_angle + c2 * e + c3 * f, cross(spin0, r)
            place, speed, spin = place0 + r, speed0 + carried + dr, spin0 + turning
            alpha = alpha0 + cross(spin0, turning) + d2 * e + d3 * f + c3 * cross(d_angle, e)
            accel = accel0 + cross(alpha0, r) + cross(spin0, carried + 2.0 * dr) + ddr

            for i in range(count):
                unit = s * axes[free[i] % 3]
                mean = turned(unit, angle, c2, c3)
                if free[i] < 3:
                    g = cross(unit, shift)
                    own[i, 0] = mean
                    own[i, 1] = (
                        c2 * g
                        + c3 * (cross(unit, a) + cross(angle, g))
                        + 2.0 * (angle @ unit) * (s2 * a + s3 * b)
                    )
                else:
                    own[i, 0], own[i, 1] = zero, mean

            normal = turned(axes[0], angle, c1, c2)
            if node < last:
                share = w.weights[node] * length[n]
                mass, rotary = share * numbers(w.mass)[n], share * numbers(w.rotary)[n]
                across = speed - (speed @ normal) * normal
                drag = numbers(w.drag)[n] * root(across @ across) * across
                push = share * (numbers(w.heavy)[n] * gravity - drag)
                push -= mass * (accel + damping * speed)
                slowed = alpha + damping * spin
                gyroscopic = (spin @ normal) * cross(spin, normal)
                twist = zero - rotary * (slowed + (slowed @ normal) * normal + gyroscopic)
            else:
                place0, speed0, spin0, accel0, alpha0 = place, speed, spin, accel, alpha
                for i in range(3):
                    axes[i] = turned(axes[i], angle, c1, c2)
                for i in range(count):
                    motion[first + i, 0] = own[i, 0]
                    motion[first + i, 1] = own[i, 1] + cross(place, own[i, 0])
                if n < pieces - 1:
                    break
                mass, rotary = numbers(w.tip_mass)[0], number(0.0)
                push = vectors(w.tip_force)[0] + mass * (gravity - accel)
                twist = vectors(w.tip_moment)[0]

            for i in range(count):
                linear = mass * own[i, 1]
                angular = rotary * (own[i, 0] + (own[i, 0] @ normal) * normal)
                force[first + i] += own[i, 0] @ twist + own[i, 1] @ push
                momentum[first + i, 0] += angular + cross(place, linear)
                momentum[first + i, 1] += linear
                for j in range(i + 1):
                    matrix[first + i, first + j] += own[j, 0] @ angular + own[j, 1] @ linear
            # About the origin: the inertia tensor's rows, the first moment, and the wrench.
            moment = mass * place
            trace = rotary + moment @ place
            for i in range(3):
                along = units[i]
                totals[n, i] += trace * along + rotary * (normal @ along) * normal
                totals[n, i] -= (place @ along) * moment
            masses[n] += mass
            totals[n, 3] += moment
            totals[n, 4] += twist + cross(place, push)
            totals[n, 5] += push
    _gather(w)


@inner
def _gather(w: Any) -> None:
    """Add what each piece carries beyond its end, and couple it to the pieces before it."""
    matrix, force, masses = numbers(w.matrix), numbers(w.force), numbers(w.masses)
    motion, momentum, totals = vectors(w.motion), vectors(w.momentum), vectors(w.totals)
    count, last = len(w.free), len(masses) - 1
    for back in range(last + 1):
        n = last - back
        first, m = n * count, n + 1
        for i in range(first, first + count):
            if back:
                spin, speed, moment = motion[i, 0], motion[i, 1], totals[m, 3]
                angular = vector(totals[m, 0] @ spin, totals[m, 1] @ spin, totals[m, 2] @ spin)
                angular += cross(moment, speed)
                linear = masses[m] * speed + cross(spin, moment)
                force[i] += spin @ totals[m, 4] + speed @ totals[m, 5]
                momentum[i, 0] += angular
                momentum[i, 1] += linear
                for j in range(first, i + 1):
                    matrix[i, j] += motion[j, 0] @ angular + motion[j, 1] @ linear
            angular, linear = momentum[i, 0], momentum[i, 1]
            for j in range(first):
                matrix[i, j] = motion[j, 0] @ angular + motion[j, 1] @ linear
        if back:
            masses[n] += masses[m]
            for i in range(6):
                totals[n, i] += totals[m, i]

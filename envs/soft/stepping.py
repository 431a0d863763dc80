"""The compiled entry points: a linearly implicit time step, and the terms of the dynamics.

The step is the generalized-alpha method (Chung and Hulbert 1993) with a spectral radius of 1/2. It
is of second order, and damps the modes that it cannot resolve. Elasticity, viscosity and tendons
are linear in the strains, so they are implicit at no cost. All else is evaluated once per step, at
an extrapolated state. A step that lands far from that state is refused, to be taken again in parts.
"""

from typing import Any

from ..kernel_cache import drop_stale
from .dynamics import assemble, locate_tip
from .lanes import WIDTH, compiled, inner, number, numbers, positive
from .storage import PLAYS

AT, GAMMA, BETA = 2 / 3, 5 / 6, 4 / 9
"""Where in the step the forces balance, and Newmark's two weights."""


@inner
def _load(table: Any, ids: Any, start: int, flat: Any) -> None:
    """Spare lanes repeat the last instance."""
    for lane in range(WIDTH):
        row = ids[start + lane if start + lane < len(ids) else len(ids) - 1]
        for i in range(table.shape[1]):
            flat[i, lane] = table[row, i]


@inner
def _decay(x: Any) -> Any:
    """exp(-x), from the series of its reciprocal."""
    return 1.0 / (1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120))))))


@inner
def _play(output: Any, drive: Any, half_width: float) -> Any:
    above, below = drive - output - half_width, output - drive - half_width
    return output + above * positive(above) - below * positive(below)


@inner
def _actuate(w: Any, h: float, reach: float) -> None:
    """Advance the actuators' lag and hysteresis, and add their forces and the tendons' stiffness.

    `reach` is how far a strain at the point of balance moves per unit of the new acceleration.
    """
    matrix, force, path = numbers(w.matrix), numbers(w.force), numbers(w.path)
    drive, plays, ahead = numbers(w.drive), numbers(w.plays), numbers(w.ahead)
    for k in range(len(drive)):
        target, lags = numbers(w.command)[k], h / numbers(w.lag)[k]
        now = target + _decay(AT * lags) * (drive[k] - target)
        drive[k] = target + _decay(lags) * (drive[k] - target)
        felt = now
        for j in range(len(PLAYS)):
            felt += numbers(w.hysteresis)[k] * (_play(plays[k, j], now, PLAYS[j]) - now)
            plays[k, j] = _play(plays[k, j], drive[k], PLAYS[j])
        push = numbers(w.gain)[k] * felt * (1.0 + numbers(w.ballooning)[k] * felt)
        stretch, guess = push, push
        for i in range(len(force)):
            path[i] = w.routing[k, i] * numbers(w.length)[w.piece[i]]
            stretch += path[i] * ahead[i]
            guess += path[i] * numbers(w.trial)[w.dofs[i]]
        if w.pulled:
            taut = numbers(w.tendon)[k] * positive(guess)
            push = 0.0 - taut * stretch
            for i in range(len(force)):
                for j in range(i + 1):
                    matrix[i, j] += reach * taut * path[i] * path[j]
        numbers(w.effort)[k] = push
        for i in range(len(force)):
            force[i] += path[i] * push


@inner
def _solve(w: Any) -> None:
    """Replace `force` by the accelerations, by an LDL' factorization in place."""
    matrix, x, row = numbers(w.matrix), numbers(w.force), numbers(w.path)
    size = len(x)
    for j in range(size):
        diagonal, value = matrix[j, j], x[j]
        for k in range(j):
            row[k] = matrix[j, k] * matrix[k, k]
            diagonal -= matrix[j, k] * row[k]
            value -= matrix[j, k] * x[k]
        matrix[j, j], x[j], inverse = diagonal, value, 1.0 / diagonal
        # Four rows at a time share their loads and hide the latency of the sums.
        for block in range((size - j + 2) // 4):
            a = j + 1 + 4 * block
            b, c, d = min(a + 1, size - 1), min(a + 2, size - 1), min(a + 3, size - 1)
            p, q, r, s = matrix[a, j], matrix[b, j], matrix[c, j], matrix[d, j]
            for k in range(j):
                factor = row[k]
                p, q = p - factor * matrix[a, k], q - factor * matrix[b, k]
                r, s = r - factor * matrix[c, k], s - factor * matrix[d, k]
            matrix[a, j], matrix[b, j] = inverse * p, inverse * q
            matrix[c, j], matrix[d, j] = inverse * r, inverse * s
    for i in range(size):
        x[i] = x[i] / matrix[i, i]
    for back in range(size):
        i = size - 1 - back
        for j in range(i):
            x[j] -= matrix[i, j] * x[i]


@inner
def _step(w: Any, h: float, creep: float) -> None:
    """Between steps, `moved` and `sped` hold the last step's changes per second."""
    strain, rate, accel = numbers(w.strain), numbers(w.rate), numbers(w.accel)
    moved, sped, ahead = numbers(w.moved), numbers(w.sped), numbers(w.ahead)
    matrix, force, reach = numbers(w.matrix), numbers(w.force), AT * BETA * h * h
    for i in range(len(force)):
        d = w.dofs[i]
        numbers(w.trial)[d] = strain[d] + AT * h * moved[i]
        numbers(w.trial_rate)[d] = rate[d] + AT * h * sped[i]
        moved[i] = h * rate[d] + (0.5 - BETA) * h * h * accel[i]
        sped[i] = (1 - GAMMA) * h * accel[i]
        ahead[i] = strain[d] + AT * moved[i]
    assemble(w)
    for i in range(len(force)):
        stiffness = numbers(w.stiffness)[i]
        viscosity = numbers(w.viscosity)[i] + creep * stiffness
        matrix[i, i] += AT * GAMMA * h * viscosity + reach * stiffness
        # The method would feel a jump of the wrench a sixth of a step late, so that is made up.
        wrench, held = numbers(w.wrench)[i], numbers(w.held)[i]
        numbers(w.held)[i] = wrench
        wrench += (AT - 0.5) * (wrench - held)
        force[i] += numbers(w.length)[w.piece[i]] * wrench - stiffness * ahead[i]
        force[i] -= viscosity * (rate[w.dofs[i]] + AT * sped[i])
    _actuate(w, h, reach)
    _solve(w)
    for i in range(len(force)):
        d, accel[i] = w.dofs[i], force[i]
        moved[i] += BETA * h * h * force[i]
        sped[i] += GAMMA * h * force[i]
        miss = strain[d] + AT * moved[i] - numbers(w.trial)[d]
        if w.angular[i]:
            miss *= numbers(w.length)[w.piece[i]]
        numbers(w.surprise)[0] += miss * miss * miss * miss
        strain[d] += moved[i]
        rate[d] += sped[i]
        moved[i] *= 1 / h
        sped[i] *= 1 / h


@compiled(cache=True)
def advance(
    table: Any, ids: Any, w: Any, steps: int, h: float, creep: float, tolerance: float
) -> int:
    """Take `steps` steps in the rows `ids`. `creep` is extra viscosity, as a retardation time.

    A row whose extrapolation missed by more than a positive `tolerance` (in radians or stretch)
    is left as it was. Such rows are listed in `w.refused`, and the result is their number.
    With no steps, it locates the tips, and leaves the dynamics of the first ids in `w`.
    """
    refused = 0
    for group in range((len(ids) + WIDTH - 1) // WIDTH):
        start = group * WIDTH
        _load(table, ids, start, w.flat)
        numbers(w.surprise)[0] = number(0.0)
        for _ in range(steps):
            _step(w, h, creep)
        if not steps:
            for i in range(len(w.strain)):
                numbers(w.trial)[i] = numbers(w.strain)[i]
                numbers(w.trial_rate)[i] = numbers(w.rate)[i]
            assemble(w)
        locate_tip(w)
        for lane in range(WIDTH):
            if start + lane >= len(ids):
                break
            row, squared = ids[start + lane], tolerance * tolerance
            if not tolerance or w.surprise[0, lane] < squared * squared:
                for i in range(w.changing):
                    table[row, i] = w.flat[i, lane]
            else:
                w.refused[refused] = row
                refused += 1
    return refused


drop_stale(advance)

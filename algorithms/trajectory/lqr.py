"""The backward pass of a time-varying linear-quadratic problem, or of a zero-sum game."""

from dataclasses import dataclass

import numpy as np

from ...envs.body import Array


class NoSaddle(ArithmeticError):
    """At some step the cost has no minimum over the control, or no maximum over the adversary."""


@dataclass(frozen=True)
class Expansion:
    """Linear dynamics and a quadratic cost in z = (state, control), over T steps."""

    jacobian: Array
    """`[T, state, z]`: the next state is `jacobian @ z + drift`."""
    gradient: Array
    """`[T + 1, z]`, of the cost at z = 0. In the last row only the state counts."""
    hessian: Array
    """`[T + 1, z, z]`."""
    drift: Array | None = None
    """`[T, state]`. There is none around a trajectory that the dynamics produced."""


@dataclass(frozen=True)
class Gains:
    """The best control at each step is `feedforward + feedback @ state`."""

    feedforward: Array
    feedback: Array
    slope: Array
    """`[T, control]`: Q_w."""
    curvature: Array
    """`[T, control, control]`: Q_ww. Its inverse is the maximum-entropy control's covariance."""
    value_hessian: Array
    """`[T + 1, state, state]`: V_xx."""

    def predicted(self, share: float) -> Array:
        """What each entry of the control adds to the cost, for a share of the feedforward."""
        bend = np.vecdot(self.curvature, self.feedforward[:, None])
        return np.asarray((share * self.feedforward * (self.slope + share / 2 * bend)).sum(axis=0))


def backward(model: Expansion, maximizers: int = 0, damping: float = 0.0) -> Gains:
    """Solve the Riccati recursion. The last `maximizers` entries of the control raise the cost.

    `damping` shortens both players' steps: it is added to the minimizer's curvature and taken
    from the maximizer's.
    """
    steps, n, size = model.jacobian.shape
    m = size - n
    split = m - maximizers
    ridge = damping * np.diag(np.where(np.arange(m) < split, 1.0, -1.0))
    gains = Gains(
        feedforward=np.empty((steps, m)),
        feedback=np.empty((steps, m, n)),
        slope=np.empty((steps, m)),
        curvature=np.empty((steps, m, m)),
        value_hessian=np.empty((steps + 1, n, n)),
    )
    v_x, v_xx = model.gradient[-1, :n], model.hessian[-1, :n, :n]
    gains.value_hessian[-1] = v_xx
    for t in reversed(range(steps)):
        f = model.jacobian[t]
        if model.drift is not None:
            v_x = v_x + v_xx @ model.drift[t]
        q, qq = model.gradient[t] + v_x @ f, model.hessian[t] + f.T @ v_xx @ f
        q_w, q_ww, q_wx = q[n:], qq[n:, n:], qq[n:, :n]
        if not _is_saddle(q_ww + ridge, split):
            raise NoSaddle(f"at step {t}")
        solved = np.linalg.solve(q_ww + ridge, -np.column_stack((q_w, q_wx)))
        k, gain = solved[:, 0], solved[:, 1:]
        v_x = q[:n] + (q_ww @ k + q_w) @ gain + k @ q_wx
        v_xx = qq[:n, :n] + gain.T @ (q_ww @ gain + q_wx) + q_wx.T @ gain
        v_xx = (v_xx + v_xx.T) / 2
        gains.feedforward[t], gains.feedback[t], gains.value_hessian[t] = k, gain, v_xx
        gains.slope[t], gains.curvature[t] = q_w, q_ww
    return gains


def _is_saddle(curvature: Array, split: int) -> bool:
    """Whether the maximizer has a best reply to each control, and the minimizer a best control."""
    own, mixed = curvature[:split, :split], curvature[:split, split:]
    try:
        if split < len(curvature):
            reply = np.linalg.solve(np.linalg.cholesky(-curvature[split:, split:]), mixed.T)
            own = own + reply.T @ reply
        np.linalg.cholesky(own)
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(curvature).all())

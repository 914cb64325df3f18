"""The estimate at which a linear problem's loss over the network's rows is least. The MSD is the distance to it."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.parts import Rows
from nodeemu.problems.linear import Logistic

_DEPENDENT = 1e-13  # a direction with this share of the largest energy, once columns have one scale, is rounding
_FLAT = 1e-13  # the same for the loss's curvature: the minimum, if there is one, cannot be located
_COSTLY_STEP = 5e8  # products in a Newton step. With fewer, all steps take less time than loading SciPy for a search
_MOST_STEPS = 500  # of that search
_NEWTON_STEPS = 40  # near a minimiser, each doubles the correct digits
_ROUNDING = 1e-12  # a share of the loss by which a step may seem to raise it
_SETTLED = 1e-7  # a Newton step that changes no output by more than this leaves an error of its square


def least_squares(rows: Rows, shares: Array, ridge: float) -> tuple[Array, bool]:
    """The shortest minimiser, and whether it is the only one."""
    length = rows.u.shape[1]
    weights = np.sqrt(shares)
    u = np.concatenate([rows.u * weights[:, None], np.sqrt(ridge) * np.eye(length)])
    d = np.concatenate([rows.d * weights, np.zeros(length)])
    fit, _, rank, _ = np.linalg.lstsq(u, d, rcond=None)
    return fit, bool(rank == length)


def logistic(rows: Rows, shares: Array, ridge: float) -> tuple[Array | None, bool]:
    """The same; or None, if the loss falls for ever in some direction, as it does when classes can be separated."""
    basis, unseen = _whitening(rows.u, shares, ridge)
    if not basis.size:  # all regressors are zero
        return np.zeros(len(basis)), False
    u = rows.u @ basis
    penalty = ridge * basis.T @ basis

    def loss_and_gradient(x: Array) -> tuple[float, Array]:
        output = u @ x
        loss = shares @ Logistic.loss(rows.d, output) + x @ penalty @ x / 2
        return float(loss), penalty @ x - (shares * Logistic.residual(rows.d, output)) @ u

    def is_separated(x: Array) -> bool:
        return not ridge and bool((rows.d * (u @ x) > 0).all())

    with np.errstate(over="ignore"), suppress(np.linalg.LinAlgError):
        x = np.zeros(u.shape[1])
        if u.size * u.shape[1] > _COSTLY_STEP:
            x = _searched(loss_and_gradient, x, is_separated)
        # Near a minimiser, Newton's steps shrink at once. Without one, each goes on raising some margin by about 1.
        for _ in range(_NEWTON_STEPS):
            if is_separated(x):
                break
            doubt = np.abs(Logistic.residual(rows.d, u @ x))
            curvature = (u.T * (shares * doubt * (1 - doubt))) @ u + penalty
            pivots = np.diag(np.linalg.cholesky(curvature)) ** 2
            if pivots.min() < _FLAT * pivots.max():
                break
            loss, gradient = loss_and_gradient(x)
            step = np.linalg.solve(curvature, gradient)
            is_settled = np.abs(u @ step).max() < _SETTLED
            while loss_and_gradient(x - step)[0] > loss * (1 + _ROUNDING):  # far from it, a step may be too long
                step /= 2
            x -= step
            if is_settled:
                w = basis @ x
                return w - unseen @ (unseen.T @ w), not unseen.size
    return None, False


def _searched(objective: Callable[[Array], tuple[float, Array]], start: Array, ends: Callable[[Array], bool]) -> Array:
    """A point near the minimiser, from gradients alone; or the first point that `ends` the search."""
    from scipy.optimize import minimize

    def look_at(x: Array) -> None:
        if ends(x):
            raise StopIteration

    limits = {"maxiter": _MOST_STEPS, "ftol": 0, "gtol": 1e-9}
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=limits, callback=look_at).x


def _whitening(u: Array, shares: Array, ridge: float) -> tuple[Array, Array]:
    """Columns in whose terms the search is well conditioned, and an orthonormal basis of what the loss ignores."""
    energy = (u.T * shares) @ u + ridge * np.eye(u.shape[1])
    sizes = np.sqrt(np.diag(energy))
    sizes[sizes == 0] = 1
    values, vectors = np.linalg.eigh(energy / np.outer(sizes, sizes))
    vectors /= sizes[:, None]
    seen = values > _DEPENDENT * values[-1]
    return vectors[:, seen] / np.sqrt(values[seen]), np.linalg.qr(vectors[:, ~seen])[0]

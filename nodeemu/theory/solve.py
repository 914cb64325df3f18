"""The recursion's transient, its steady state, and the step size at which it stops having one."""

from functools import cache

import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.plan import Plan
from nodeemu.theory.recursion import Alone, Recursion

RESTART = 40
MATRICES = RESTART + 20  # of K's size, held while solving


class NoSolutionError(ArithmeticError):
    pass


def transient(recursion: Recursion, K: Array, C: Array, rounds: int) -> tuple[Array, Array]:
    """[round, 2, node] from before the first round to after the last, and the final K."""
    curve = np.empty((rounds + 1, 2, recursion.nodes))
    curve[0] = recursion.measure(K)
    for t in range(1, rounds + 1):
        K = recursion(K)
        K += C
        curve[t] = recursion.measure(K)
        # Stop once the present slope, kept up to the end, would change no digit that is shown.
        if t % 16 == 0 and (np.abs(curve[t] - curve[t - 16]) * (rounds - t) <= 16e-5 * curve[t]).all():
            curve[t:] = curve[t]
            break
    return curve, K


def steady(recursion: Recursion, C: Array) -> Array:
    """The K with K - L(K) = C, by GMRES. The preconditioner is exact for equal nodes and links that never fail."""
    from scipy.sparse.linalg import LinearOperator, gmres

    if not C.any():
        return C
    a, V = np.linalg.eig(recursion.A)
    if np.allclose(recursion.A, recursion.A.T) or np.linalg.cond(V) > 1e6:
        a, V = np.linalg.eigh((recursion.A + recursion.A.T) / 2)
        a = np.clip(a, -1, 1)
    b, U = np.linalg.eigh(recursion.B.mean(axis=0))
    modes, inverse = np.kron(a, b), np.linalg.inv(V)
    divisor = 1 - np.outer(modes, modes)
    divisor[np.abs(divisor) < 1e-14] = 1e-14

    def precondition(vector: Array) -> Array:
        K = recursion.within(U.T, recursion.across(inverse, vector.reshape(C.shape))) / divisor
        return recursion.within(U, recursion.across(V, K)).real

    def apply(vector: Array) -> Array:
        K = precondition(vector)
        return (K - recursion(K)).ravel()

    system = LinearOperator((C.size, C.size), apply, dtype=np.float64)
    solution, failed = gmres(system, C.ravel(), rtol=1e-7, restart=RESTART, maxiter=25)
    if failed:
        raise NoSolutionError("the solver did not converge")
    return precondition(solution)


def _margin(plan: Plan, scale: float) -> float:
    """Positive exactly when the system is mean-square stable, and passing smoothly through zero at the limit."""
    recursion = Recursion(plan, scale)
    try:
        K = steady(recursion, np.eye(recursion.size))
    except NoSolutionError:  # singular to working precision, which is the limit itself
        return 0.0
    values = np.linalg.eigvalsh(K)
    return float(1 / values[-1] if values[0] > 0 else 1 / values[0])


def is_stable(plan: Plan) -> bool:
    return Alone(plan).safe_scale > 1 or _margin(plan, 1.0) > 0


def limit(plan: Plan) -> float:
    """The mean-square limit on mu. With a mu for each node, it is the limit on the largest, all scaled together."""
    from scipy.optimize import brentq

    alone, margin = Alone(plan), cache(lambda scale: _margin(plan, scale))
    low = high = 0.99 * alone.safe_scale
    while margin(high) > 0:
        low, high = high, 1.4 * high
    return float(alone.mu.max() * (brentq(margin, low, high, xtol=1e-4 * low) if low < high else low))

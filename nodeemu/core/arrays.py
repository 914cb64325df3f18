"""The array layout, and the linear algebra that hides it.

Every array ends in the axes [node, trial]: a scalar is [node, trial], a vector [M, node, trial] and a matrix
[M, D, node, trial]. So scalars broadcast against vectors as in the equations, and NumPy's inner loops run over trials.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_PRODUCTS = {(3, 4): "i...,ij...->j...", (4, 3): "ij...,j...->i...", (4, 4): "ij...,jk...->ik..."}


def dot(a: Array, b: Array) -> Array:
    """The product a b of vectors or matrices at each node, without conjugation."""
    if a.ndim == b.ndim == 3:
        if a.size == b.size == len(a):  # one node and trial, where setting a reduction up costs more than doing it
            return a[:, 0].T.dot(b[:, 0])
        return np.add.reduce(a * b)
    return np.einsum(_PRODUCTS[a.ndim, b.ndim], a, b)


def outer(a: Array, b: Array) -> Array:
    """The matrix with entries a[i] b[j], without conjugation."""
    return a[:, None] * b


def hermitian(matrix: Array) -> Array:
    """The conjugate transpose."""
    return matrix.swapaxes(0, 1).conj()


def abs2(x: Array) -> Array:
    """|x|^2, entry by entry."""
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x


def norm2(x: Array) -> Array:
    """The squared length of a vector at each node."""
    return np.add.reduce(abs2(x))


def rounds_at_once(values_per_round: int, streams: int = 1) -> int:
    """How many rounds to prepare together: enough to pay for a call per random stream, few enough to stay in cache."""
    size = max(values_per_round, 1)
    worth_a_call = min(256 * streams // size, 2**23 // size)
    return min(max(2**18 // size, worth_a_call, 1), 128)

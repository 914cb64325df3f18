"""The array layout, and the linear algebra that hides it.

Every array ends in the axes [node, trial]: a scalar is [node, trial], a vector [M, node, trial] and a matrix
[M, D, node, trial]. So scalars broadcast against vectors as in the equations, and NumPy's inner loops run over trials.
"""

import operator
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodeemu.core.errors import MisuseError
from nodeemu.core.loops import compiling, loop

Array = NDArray[Any]
IN_CACHE = 2**16  # entries
_BLOCK_ENTRIES = 2**18  # in a block of rounds that stays in the cache
_MOST_ENTRIES = 2**23  # in any block: 64 MiB
_ENTRIES_PER_CALL = 256  # drawing this many numbers costs more than the call for them
_MOST_ROUNDS = 256
_WORTH_A_LOOP = 2**13  # entries. For fewer, NumPy is done before the arrays have been checked for a loop


def product(a: Any, b: Any, fused: bool) -> Any:
    """a b. A loop multiplies complex numbers with `fused` multiplications and additions if NumPy does so here."""
    return a * b


@cache
def _fuses() -> bool:
    """(1 + e)^2 - (1 + 2 e) is e^2 if the square is not rounded first, and otherwise 0."""
    small = 2.0**-30
    return bool((np.full(8, 1 + small + 1j) * np.full(8, 1 + small + (1 + 2 * small) * 1j)).real[0])


@loop
def _matmul_loop(a: Array, b: Array, fused: bool, out: Array) -> None:
    """[D, M, lane] times [M, K, lane]."""
    out[:] = 0
    for row in range(len(a)):
        for m in range(len(b)):
            for column in range(b.shape[1]):
                sums, left, right = out[row, column], a[row, m], b[m, column]
                for lane in range(len(sums)):
                    sums[lane] += product(left[lane], right[lane], fused)


@loop
def _add_outer_loop(matrix: Array, a: Array, b: Array, fused: bool) -> None:
    for row in range(len(a)):
        for column in range(len(b)):
            sums, left, right = matrix[row, column], a[row], b[column]
            for lane in range(len(sums)):
                sums[lane] += product(left[lane], right[lane], fused)


@loop
def _norm2_loop(x: Array, sums: Array) -> None:
    for row in x:
        for lane in range(len(sums)):
            sums[lane] += row[lane].real * row[lane].real + row[lane].imag * row[lane].imag


def _suit_a_loop(*arrays: Array) -> bool:
    """Whether they are floats of one type, each with every lane, and worth a call."""
    first = arrays[0]
    if first.size < _WORTH_A_LOOP and arrays[1].size < _WORTH_A_LOOP:
        return False
    alike = all(one.dtype == first.dtype and one.shape[-2:] == first.shape[-2:] for one in arrays)
    return alike and first.dtype in (np.float64, np.complex128)


def by_lane(array: Array) -> Array:
    """For a loop: with one axis for [node, trial]. It is a view if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])


def total(x: Array) -> Array:
    """The sum over the first axis, always from first to last.

    For one node and trial NumPy would add in pairs and round differently, and a chaotic algorithm, such as DRJIO at a
    low rank, grows that last bit into another result in a process than in the simulator.
    """
    if x.shape[-1] == x.shape[-2] == 1:
        return np.add.accumulate(x)[-1]
    return np.add.reduce(x)


def dot(a: Array, b: Array) -> Array:
    """Multiply vectors or matrices at each node, without conjugating either.

    Args:
        a: A vector [M, node, trial], or a matrix [D, M, node, trial].
        b: A vector [M, node, trial], or a matrix [M, K, node, trial].

    Returns:
        The product a b: a scalar, a vector or a matrix at each node.

    Example:
        >>> u = np.ones((5, 8, 1))  # M = 5, at 8 nodes in 1 trial
        >>> dot(u, u).shape
        (8, 1)
    """
    if compiling() and {a.ndim, b.ndim} <= {3, 4} and a.shape[-3] == len(b) and _suit_a_loop(a, b):
        left = by_lane(a if a.ndim == 4 else a[None])
        right = by_lane(b if b.ndim == 4 else b[:, None])
        out = np.empty((len(left), *right.shape[1:]), b.dtype)
        _matmul_loop(left, right, _fuses(), out)
        return out.reshape(*a.shape[:-3], *b.shape[1:])
    if a.ndim == b.ndim == 3:
        return total(a * b)
    vector_and_matrix = a.ndim + b.ndim == 7
    if vector_and_matrix and max(a.size, b.size) > IN_CACHE:  # the same sum, without a product that large
        columns = a if a.ndim == 3 else a.swapaxes(0, 1)
        return reduce(operator.iadd, map(np.multiply, columns, b))
    if a.ndim == 3:
        return total(a[:, None] * b)
    if b.ndim == 3:
        return total((a * b).swapaxes(0, 1))
    return np.stack([dot(a, column) for column in b.swapaxes(0, 1)], axis=1)


def matvec(matrix: Array, vector: Array) -> Array:
    """Multiply a matrix and a vector at each node. Either may be a plain array that is the same at all nodes.

    Args:
        matrix: [K, M, node, trial], or [K, M].
        vector: [M, node, trial], or [M].

    Returns:
        A vector [K, node, trial].

    Example:
        >>> nodeemu.matvec(np.eye(2, 4), np.ones((4, 8, 1))).shape
        (2, 8, 1)
    """
    return dot(*_factors("matvec", matrix, vector, 1))


def matmul(a: Array, b: Array) -> Array:
    """Multiply two matrices at each node. Either may be a plain array that is the same at all nodes.

    Args:
        a: [K, M, node, trial], or [K, M].
        b: [M, D, node, trial], or [M, D].

    Returns:
        A matrix [K, D, node, trial].

    Example:
        >>> nodeemu.matmul(np.eye(2, 4), np.ones((4, 3, 8, 1))).shape
        (2, 3, 8, 1)
    """
    return dot(*_factors("matmul", a, b, 2))


def solve(matrix: Array, b: Array) -> Array:
    """Find the x with matrix x = b at each node. Either may be a plain array that is the same at all nodes.

    Args:
        matrix: [M, M, node, trial], or [M, M].
        b: A vector [M, node, trial] or [M], or a matrix [M, D, node, trial] or [M, D]. `node.eye` gives the inverse.

    Returns:
        A vector or a matrix at each node, as b is.

    Example:
        >>> nodeemu.solve(2 * np.eye(3), np.ones((3, 8, 1)))[:, 0, 0]
        array([0.5, 0.5, 0.5])
    """
    is_vector = np.ndim(b) % 2 == 1
    matrix, b = _factors("solve", matrix, b, 1 if is_vector else 2)
    if len(matrix) != len(b):
        raise MisuseError(f"solve needs a square matrix, and this one is {len(matrix)} x {len(b)}")
    columns = b[:, None] if is_vector else b
    x = np.linalg.solve(matrix.transpose(2, 3, 0, 1), columns.transpose(2, 3, 0, 1)).transpose(2, 3, 0, 1)
    return np.ascontiguousarray(x[:, 0] if is_vector else x)


def _factors(function: str, matrix: Array, other: Array, axes: int) -> tuple[Array, Array]:
    """Both with the axes [node, trial]. `other` has so many of its own."""
    left = np.asarray(matrix)
    right = np.asarray(other)
    if left.ndim not in (2, 4) or right.ndim not in (axes, axes + 2) or left.shape[1] != len(right):
        wanted = "a vector [M, node, trial]" if axes == 1 else "a matrix [M, D, node, trial]"
        raise MisuseError(
            f"{function} needs a matrix [K, M, node, trial] and {wanted}, each with or without its last two axes; "
            f"it was given {list(left.shape)} and {list(right.shape)}"
        )
    return left if left.ndim == 4 else left[..., None, None], right if right.ndim > axes else right[..., None, None]


def outer(a: Array, b: Array) -> Array:
    """The matrix [M, D, node, trial] with entries a[i] b[j], from two vectors. Neither is conjugated."""
    return a[:, None] * b


def add_outer(matrix: Array, a: Array, b: Array) -> None:
    """matrix += outer(a, b), a row at a time if it is large."""
    fits = matrix.shape[:2] == (len(a), len(b)) and matrix.flags.c_contiguous
    if compiling() and fits and _suit_a_loop(matrix, a, b):
        _add_outer_loop(by_lane(matrix), by_lane(a), by_lane(b), _fuses())
        return
    if matrix.size <= IN_CACHE:
        matrix += outer(a, b)
        return
    for row, entry in zip(matrix, a, strict=True):
        row += entry * b


def hermitian(matrix: Array) -> Array:
    """The conjugate transpose of a matrix [M, D, node, trial] at each node, as [D, M, node, trial]."""
    return matrix.swapaxes(0, 1).conj()


def abs2(x: Array) -> Array:
    """|x|^2, entry by entry."""
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x


def norm2(x: Array) -> Array:
    """The squared length of a vector [M, node, trial] at each node, as [node, trial]."""
    if compiling() and x.ndim == 3 and _suit_a_loop(x, x):
        out = np.zeros(x.shape[1:])
        _norm2_loop(by_lane(x), by_lane(out))
        return out
    return total(abs2(x))


def count_true(mask: Array) -> Array:
    """Along the last axis. NumPy adds bytes ten times as fast if it need not widen them first."""
    narrowest = np.min_scalar_type(mask.shape[-1])
    return mask.view(np.uint8).sum(axis=-1, dtype=narrowest).astype(np.int64)


def are_rows(u_shape: tuple[int, ...], d_shape: tuple[int, ...], length: int) -> bool:
    """Whether a reading with these shapes is one row of a linear model, or several, so that u w is shaped like d."""
    return len(d_shape) <= 1 and u_shape == (*d_shape, length)


def flat_places(rows: Array, holders: Array, shape: tuple[int, ...]) -> Array:
    """For `take` and `put` on an array [row, holder, trial]: the places of `rows` [entry, port, trial].

    They are several times as fast as indexing with three arrays.
    """
    return (rows * shape[1] + holders[:, None]) * shape[2] + np.arange(shape[2])


def rounds_at_once(values_per_round: int, streams: int = 1) -> int:
    """How many rounds to prepare together: enough to pay for a call per random stream, few enough to stay in cache."""
    size = max(values_per_round, 1)
    in_cache = _BLOCK_ENTRIES // size
    worth_the_calls = min(_ENTRIES_PER_CALL * streams, _MOST_ENTRIES) // size
    return min(max(in_cache, worth_the_calls, 1), _MOST_ROUNDS)


@cache
def keep_freed_memory() -> None:
    """Otherwise glibc gives the arrays of each block of rounds back to the kernel, and has their pages cleared again.

    It keeps up to twice the largest piece that it has given back, if that was below 32 MiB. This one is never touched,
    and so costs nothing.
    """
    np.empty(2**25 - 2**16, np.uint8)

"""The very numbers of NumPy's `Generator(SFC64)`, as loops. They are three times as fast, since nothing is called for
each number, and their states are plain arrays, which variants can share.

`uniforms` and `normals` fill `out` [row, key, trial] from `states` [block, key, 4], and move those on. `edges` are the
places at which the blocks of trials start, and the last one stops.
"""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.random import SFC64, Generator

from nodeemu.core.arrays import Array, by_lane
from nodeemu.core.loops import arithmetic, loop

_ABREAST = 32  # streams that step together, which a processor does several at a time
_KEPT_LAYOUTS = 16
_LAYERS = 256
_FRACTION = 2**52  # of a layer's width, in a word's bits 9 to 60


@cache
def ziggurat() -> Array:
    """Of each layer under the bell curve: its width over _FRACTION, the fraction that is surely inside, and its floor.

    Layer 0 is the base with the tail, and layer 1 is the top. The widths are read from NumPy, to the last bit, by
    setting its state so that its next word picks a layer and the smallest fraction.
    """
    bits = SFC64(0)
    state: Any = bits.state
    units = np.empty(_LAYERS)
    for layer in range(_LAYERS):
        state["state"]["state"][:] = [layer + 2**9, 0, 0, 0]
        bits.state = state
        units[layer] = Generator(bits).standard_normal()
    inside = np.roll(units, 1) / units * _FRACTION
    inside[1] = 0
    floors = np.exp(-0.5 * (units * _FRACTION) ** 2)
    floors[0] = 1  # the ceiling of the top layer
    return np.stack([units, np.floor(inside), floors])


@arithmetic
def _advanced(state: Any) -> Any:
    """The next word, and the state after it."""
    a, b, c, counter = state
    word = a + b + counter
    turned = c << np.uint64(24) | c >> np.uint64(40)
    return word, (b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), turned + word, counter + np.uint64(1))


@arithmetic
def _uniform(state: Any) -> Any:
    word, state = _advanced(state)
    return np.int64(word >> np.uint64(11)) * 2.0**-53, state


@arithmetic
def _at_an_edge(state: Any, layer: Any, fraction: Any, x: float, floor: float, ceiling: float, tail: float) -> Any:
    """For the one try in a hundred that is not surely under the curve: its number, or NaN to try again."""
    if layer:
        height, state = _uniform(state)
        is_under = (ceiling - floor) * height + floor < math.exp(-0.5 * x * x)
        return x if is_under else np.nan, state
    while True:
        first, state = _uniform(state)
        second, state = _uniform(state)
        beyond = -(1 / tail) * math.log1p(-first)
        if -2 * math.log1p(-second) > beyond * beyond:
            return -(tail + beyond) if fraction & 256 else tail + beyond, state


@loop
def _uniforms_loop(streams: Array, starts: Array, size: int, out: Array) -> None:
    """Each of the states [stream, 4] fills `size` places in every row of `out`, from its own start on."""
    abreast = np.zeros(4 * _ABREAST, np.uint64)
    drawn = np.empty(size * _ABREAST)
    stride = np.uint64(len(drawn) // size)  # if the compiler knew it, it would gather the numbers, which is slower
    for first in range(0, len(streams), _ABREAST):
        count = min(_ABREAST, len(streams) - first)
        for n, part in np.ndindex(count, 4):
            abreast[part * _ABREAST + n] = streams[first + n, part]
        for row in out:
            for t in range(size):
                for n in range(_ABREAST):
                    a, b, c, counter = n, n + _ABREAST, n + 2 * _ABREAST, n + 3 * _ABREAST
                    drawn[t * _ABREAST + n], state = _uniform((abreast[a], abreast[b], abreast[c], abreast[counter]))
                    abreast[a], abreast[b], abreast[c], abreast[counter] = state
            for n in range(count):
                places = row[starts[first + n] :]
                at = np.uint64(n)
                for t in range(size):
                    places[t] = drawn[at]
                    at += stride
        for n, part in np.ndindex(count, 4):
            streams[first + n, part] = abreast[part * _ABREAST + n]


@lru_cache(_KEPT_LAYOUTS)
def _by_size(edges: tuple[int, ...], keys: int) -> list[tuple[slice, Array, int]]:
    """For each size of block: which blocks have it, where each of their streams starts in a row, and that size."""
    starts = (np.array(edges[:-1])[:, None] + edges[-1] * np.arange(keys)).astype(np.intp)
    sizes = np.diff(edges).tolist()
    runs = {size: slice(sizes.index(size), sizes.index(size) + sizes.count(size)) for size in sizes}
    return [(blocks, starts[blocks].ravel(), size) for size, blocks in runs.items()]


def uniforms(states: Array, edges: Array, out: Array) -> None:
    """The sizes of the blocks never fall."""
    rows = by_lane(out)
    for blocks, starts, size in _by_size(tuple(edges.tolist()), out.shape[1]):
        _uniforms_loop(states[blocks].reshape(-1, 4), starts, size, rows)


@loop
def normals(states: Array, edges: Array, table: Array, out: Array) -> None:
    """`table` is the `ziggurat`."""
    units, floors = table[0], table[2]
    inside = table[1].astype(np.int64)
    signed_units = np.concatenate((units, -units))  # the bit above the layer's is the sign
    tail = units[-1] * _FRACTION
    for block, key in np.ndindex(states.shape[:2]):
        kept = states[block, key]
        state = (kept[0], kept[1], kept[2], kept[3])
        for row in range(len(out)):
            places = out[row, key, edges[block] : edges[block + 1]]
            t = 0
            while t < len(places):
                word, state = _advanced(state)
                layer = np.int64(word) & (_LAYERS - 1)
                fraction = np.int64(word >> np.uint64(9)) & (_FRACTION - 1)
                x = fraction * signed_units[np.int64(word) & (2 * _LAYERS - 1)]
                if fraction >= inside[layer]:
                    x, state = _at_an_edge(state, layer, fraction, x, floors[layer], floors[layer - 1], tail)
                    if np.isnan(x):
                        continue
                places[np.uint64(t)] = x  # an index with no sign needs no test for one
                t += 1
        kept[0], kept[1], kept[2], kept[3] = state

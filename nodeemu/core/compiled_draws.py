"""The very numbers of NumPy's `Generator(SFC64)`, as loops. They are three times as fast, since nothing is called for
each number, and their states are plain arrays, which variants can share.

Each loop fills `out` [row, key, trial] from `states` [key, block, 4], and moves those on. `edges` are the places at
which the blocks of trials start, and the last one stops.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.random import SFC64, Generator

from nodeemu.core.arrays import Array
from nodeemu.core.loops import arithmetic, loop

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
def uniforms(states: Array, edges: Array, out: Array) -> None:
    for key, block in np.ndindex(states.shape[:2]):
        kept = states[key, block]
        state = (kept[0], kept[1], kept[2], kept[3])
        for row in range(len(out)):
            places = out[row, key, edges[block] : edges[block + 1]]
            for t in range(len(places)):
                places[t], state = _uniform(state)
        kept[0], kept[1], kept[2], kept[3] = state


@loop
def normals(states: Array, edges: Array, table: Array, out: Array) -> None:
    """`table` is the `ziggurat`."""
    units, floors = table[0], table[2]
    inside = table[1].astype(np.int64)
    signed_units = np.concatenate((units, -units))  # the bit above the layer's is the sign
    tail = units[-1] * _FRACTION
    for key, block in np.ndindex(states.shape[:2]):
        kept = states[key, block]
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

"""Random numbers that depend on the seed and on what they are for, and on nothing else.

A stream is keyed by (seed, purpose, channel, node or link, block of trials) and read in round order. The blocks are
fixed, so a trial is the same however many run, wherever, and however many rounds are drawn at a time.
Changing anything here changes every published number.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property, partial
from itertools import chain, count, pairwise, repeat
from typing import TypeVar

import numpy as np
from numpy.random import SFC64, Generator, SeedSequence

from nodeemu.core.arrays import Array, rounds_at_once
from nodeemu.core.compiled_draws import normals, uniforms, ziggurat
from nodeemu.core.loops import compiling
from nodeemu.core.sharing import once

# Small blocks first, so that one trial does not pay for fifty. People ask for round numbers, which then waste nothing.
_FIRST_EDGES = (0, 1, 4, 10, 20)
BLOCK = 50
BLOCKS_TO_SKIP = 16  # blocks of rounds that are drawn in one call when they are only passed over
_FIRST_TAKES = (4, 16, 64)  # rounds; they grow, so that a stream that is seldom read stays small
_SMALLER = 4  # a loop costs little to call, so its takes are this much smaller, and stay in the cache until used
T = TypeVar("T")


class Purpose(IntEnum):
    DATA = 1
    DITHER = 2
    DROPS = 3
    TRUTH = 4
    DRIFT = 5
    GRAPH = 6
    SENSOR = 7
    ALGORITHM = 8
    IMPULSES = 9
    SAMPLING = 10
    SENDING = 11
    LINK_NOISE = 12
    CODEC = 13
    VALUES = 14
    SPLIT = 15
    ROWS = 16
    WORLD = 17
    PAIRS = 20
    WAYPOINTS = 21


_READ_ONLY = (Purpose.DITHER, Purpose.DROPS)  # no reader changes these, so variants can share them


def generator(seed: int, purpose: Purpose, channel: int = 0, a: int = 0, b: int = 0, block: int = 0) -> Generator:
    return Generator(SFC64(SeedSequence(seed, spawn_key=(int(purpose), channel, a, b, block))))


def node_keys(nodes: Array) -> list[tuple[int, int]]:
    """For streams that belong to nodes, and not to links."""
    return [(node, 0) for node in nodes.tolist()]


def _edges(trials: range) -> list[int]:
    """The first trial of each block that holds some of these, and of the block after them."""
    edges: list[int] = []
    for edge in chain(_FIRST_EDGES, count(BLOCK, BLOCK)):
        if edge <= trials.start:
            edges.clear()
        edges.append(edge)
        if edge >= trials.stop:
            break
    return edges


class Draws:
    """`width` numbers a round for each key and trial: standard normal, or uniform on [0, 1)."""

    def __init__(
        self,
        seed: int,
        purpose: Purpose,
        keys: Sequence[Sequence[int]],
        trials: range,
        width: int,
        *,
        normal: bool = False,
        channel: int = 0,
    ) -> None:
        self.shape = (width, len(keys), len(trials))
        self._normal = normal
        self._name = (seed, purpose, channel, np.array(keys).tobytes(), trials, width)
        self._taken = 0
        self._keys = keys
        self._edges = _edges(trials)
        self._places = np.array(self._edges) - self._edges[0]  # of the edges, among the trials that are drawn for
        self._wanted = slice(trials.start - self._edges[0], trials.stop - self._edges[0])  # among the same
        self._states: Array | None = None  # [block, key, 4], if loops draw in place of the generators
        self._read_only = purpose in _READ_ONLY
        if compiling():
            self._states = self._once("states", self._first_states)

    def _once(self, what: object, work: Callable[[], T]) -> T:
        return once((self._name, what), work) if self._read_only else work()

    @cached_property
    def _streams(self) -> list[list[Generator]]:
        """By block and key."""
        seed, purpose, channel, *_ = self._name
        return [[generator(seed, purpose, channel, a, b, first) for a, b in self._keys] for first in self._edges[:-1]]

    def _first_states(self) -> Array:
        words = [[one.bit_generator.state["state"]["state"] for one in streams] for streams in self._streams]
        del self._streams
        return np.array(words, np.uint64).reshape(len(words), -1, 4)

    def take(self, rounds: int) -> Array:
        """The next rounds, as [round, width, key, trial]."""
        self._taken += rounds
        if self._states is not None:
            out, self._states = self._once((self._taken, rounds), partial(self._in_a_loop, rounds, self._states))
            return out
        width, keys, _ = self.shape
        out = np.empty((rounds, width, keys, self._places[-1]))
        for streams, (start, stop) in zip(self._streams, pairwise(self._places), strict=True):
            drawn = np.empty((keys, rounds, width, stop - start))
            for stream, rows in zip(streams, drawn, strict=True):
                (stream.standard_normal if self._normal else stream.random)(out=rows)
            out[..., start:stop] = drawn.transpose(1, 2, 0, 3)
        return np.ascontiguousarray(out[..., self._wanted])

    def _in_a_loop(self, rounds: int, before: Array) -> tuple[Array, Array]:
        """The numbers, and the states after them."""
        width, keys, _ = self.shape
        out = np.empty((rounds * width, keys, self._places[-1]))
        states = before.copy()
        if self._normal:
            normals(states, self._places, ziggurat(), out)
        else:
            uniforms(states, self._places, out)
        return np.ascontiguousarray(out[..., self._wanted]).reshape(rounds, *self.shape), states

    def __iter__(self) -> Iterator[Array]:
        width, keys, trials = self.shape
        if self._states is None:
            most = rounds_at_once(width * keys * trials, keys)
        else:
            most = rounds_at_once(_SMALLER * width * keys * trials)
        sizes = chain((size for size in _FIRST_TAKES if size < most), repeat(most))
        return chain.from_iterable(map(self.take, sizes))


def fingerprint() -> str:
    """A digest of some draws. NumPy does not promise the same ones in every version, so hosts compare it."""
    stream = generator(1, Purpose.DATA)
    drawn = np.concatenate([stream.random(64), stream.standard_normal(4096)])
    # The normal's tail goes through libm, whose last bit may differ between machines.
    return hashlib.sha256(np.rint(drawn * 1e6).astype("<i8").tobytes()).hexdigest()[:16]

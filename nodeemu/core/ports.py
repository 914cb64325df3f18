"""Moving values between nodes [..., node, trial] and their ends of links [..., port, trial]."""

from collections.abc import Callable
from functools import cache, lru_cache
from operator import methodcaller

import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.plan import Plan


class Ports:
    def __init__(self, plan: Plan, trials: int) -> None:
        self.count, self.weight = len(plan.owner), plan.weight[:, None]
        self.holder = np.searchsorted(plan.nodes, plan.owner)  # each port's node, among those held
        # A new array with each node's values at each of its ports.
        self.spread: Callable[[Array], Array] = methodcaller("take", self.holder, 1)
        self._lanes = (len(plan.nodes), trials)
        self._degree = np.bincount(self.holder, minlength=len(plan.nodes))
        self._first = np.cumsum(self._degree) - self._degree
        self._places, self._gains = cache(self._places_in_sum), lru_cache(256)(self._gains_in_full)

    def weighted_sum(self, x: Array, arrived: Array) -> Array:
        """For each node, the sum of weight * x over the ports at which something arrived. It overwrites x."""
        places, size, shape = self._places(len(x))
        if not self.count:
            return np.zeros(shape)
        # A node with one trial sees the same few patterns of arrivals, and broadcasting costs more than the product.
        x *= self._gains(arrived.tobytes(), len(x)) if self.count < 9 and len(places) < 256 else self.weight * arrived
        return np.bincount(places, x.ravel(), size).reshape(shape)  # it adds in order, whatever the shape

    def _places_in_sum(self, values: int) -> tuple[Array, int, tuple[int, int, int]]:
        places = np.arange(values * self._lanes[0] * self._lanes[1]).reshape(values, *self._lanes)
        return self.spread(places).ravel(), places.size, (values, *self._lanes)

    def _gains_in_full(self, arrived: bytes, values: int) -> Array:
        return np.tile(self.weight * np.frombuffer(arrived, bool).reshape(self.count, -1), (values, 1, 1))

    def slot(self, number: int) -> tuple[Array, Array]:
        """The nodes that have a neighbour of this number, and their ports to it."""
        nodes = np.flatnonzero(self._degree > number)
        return nodes, self._first[nodes] + number

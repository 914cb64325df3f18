"""Moving values between nodes [..., node, trial] and their ends of links [..., port, trial]."""

from collections.abc import Callable
from functools import lru_cache
from operator import methodcaller

import numpy as np

from nodeemu.core.arrays import Array, total
from nodeemu.core.plan import Plan


class Ports:
    def __init__(self, plan: Plan, trials: int) -> None:
        self.count = len(plan.owner)
        self.holder = np.searchsorted(plan.nodes, plan.owner)  # each port's node, among those held
        # A new array with each node's values at each of its ports.
        self.spread: Callable[[Array], Array] = methodcaller("take", self.holder, 1)
        self.weight = plan.weight[:, None]
        self._nodes, self._alone = len(plan.nodes), len(plan.nodes) == 1 and self.count > 0
        # A node with one trial sees the same few patterns of arrivals again and again.
        self._few = trials == 1 and self.count <= 8
        self._gains = lru_cache(256)(lambda arrived: self.weight * np.frombuffer(arrived, bool)[:, None])
        self._degree = np.bincount(self.holder, minlength=self._nodes)
        self._first = np.cumsum(self._degree) - self._degree
        # Nodes of equal degree sum their neighbours in one call, and always in the same order.
        self._groups = []
        for degree in sorted(set(self._degree.tolist()) - {0}):
            nodes = np.flatnonzero(self._degree == degree)
            self._groups.append((nodes, np.arange(degree)[:, None] + self._first[nodes]))

    def weighted_sum(self, x: Array, arrived: Array) -> Array:
        """For each node, the sum of weight * x over the ports at which something arrived. It may overwrite x."""
        x *= self._gains(arrived.tobytes()) if self._few else self.weight * arrived
        if self._alone:
            return total(x.swapaxes(0, 1)[:, :, None])
        sums = np.zeros((len(x), self._nodes, x.shape[2]))
        for nodes, ports in self._groups:
            sums[:, nodes] = total(x.take(ports, axis=1).swapaxes(0, 1))
        return sums

    def slot(self, number: int) -> tuple[Array, Array]:
        """The nodes that have a neighbour of this number, and their ports to it."""
        nodes = np.flatnonzero(self._degree > number)
        return nodes, self._first[nodes] + number

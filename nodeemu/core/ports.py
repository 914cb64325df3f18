"""Moving values between nodes [..., node, trial] and their ends of links [..., port, trial]."""

import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.plan import Plan


class Ports:
    def __init__(self, plan: Plan) -> None:
        self.count = len(plan.owner)
        self.holder = np.searchsorted(plan.nodes, plan.owner)  # each port's node, among those held
        self._nodes = len(plan.nodes)
        self._degree = np.bincount(self.holder, minlength=self._nodes)
        self._first = np.cumsum(self._degree) - self._degree
        # Nodes of equal degree sum their neighbours in one call, and always in the same order.
        self._groups = []
        for degree in sorted(set(self._degree.tolist()) - {0}):
            nodes = np.flatnonzero(self._degree == degree)
            self._groups.append((nodes, np.arange(degree)[:, None] + self._first[nodes]))

    def spread(self, x: Array) -> Array:
        """Each node's values at each of its ports. The result may only broadcast to that shape."""
        return x if self._nodes == 1 else x.take(self.holder, axis=1)

    def collect(self, x: Array) -> Array:
        """The sum over each node's ports."""
        if self._nodes == 1:
            return np.add.reduce(x, 1, None, None, True)
        total = np.zeros((len(x), self._nodes, x.shape[2]))
        for nodes, ports in self._groups:
            total[:, nodes] = np.add.reduce(x.take(ports, axis=1), axis=1)
        return total

    def slot(self, number: int) -> tuple[Array, Array]:
        """The nodes that have a neighbour of this number, and their ports to it."""
        nodes = np.flatnonzero(self._degree > number)
        return nodes, self._first[nodes] + number

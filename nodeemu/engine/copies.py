"""The public copies behind `net.publish`: each node's own, and the one that each port holds of its peer's."""

import numpy as np

from nodeemu.core.arrays import Array, flat_places
from nodeemu.core.codec import Codec
from nodeemu.core.plan import Plan
from nodeemu.core.ports import Ports
from nodeemu.engine.medium import Heard


def _updated(before: Array, values: Array, arrived: Array, share: float | None) -> Array:
    return np.where(arrived, values if share is None else before + share * values, before)


def _heard_by_all(own: Heard | None, heard: Heard) -> bool:
    """Whether every port of the plan got just what its peer made of its own message."""
    if own is None or heard.ports.changing:
        return False
    peers = heard.ports.peer
    return np.array_equal(heard.arrived, own.arrived[peers]) and np.array_equal(heard.values, own.values[:, peers])


class PublicCopies:
    def __init__(self, plan: Plan, trials: int, codec: Codec) -> None:
        self._plan = plan
        self._codec = codec
        self.own = np.zeros((codec.ends.values, len(plan.nodes), trials))
        # [value, port, trial]. None stands for the peers' own, if those are here, until a message goes wrong.
        self._held: Array | None = None
        if len(plan.nodes) < plan.count:
            self._held = np.zeros((codec.ends.values, len(plan.owner), trials))

    def update(self, own: Heard | None, heard: Heard, share: float | None) -> None:
        """Add this share of the messages that came; or with None, take their values."""
        if self._held is not None or not _heard_by_all(own, heard):
            self._apply(self._at_ports(), heard, share)
        if own is not None:
            self._apply(self.own, own, share)

    def _at_ports(self) -> Array:
        if self._held is None:
            self._held = self.own.take(self._plan.peer, 1)
        return self._held

    def _apply(self, copies: Array, message: Heard, share: float | None) -> None:
        ports, decoded, arrived = message
        rows, values = self._codec.rows_and_values(decoded)
        if rows is None:
            before = copies[:, ports.place]
            copies[:, ports.place] = _updated(before, values, arrived, share)
        else:
            places = flat_places(rows, ports.numbers, copies.shape)
            copies.put(places, _updated(copies.take(places), values, arrived, share))

    def gap(self, ports: Ports) -> Array:
        """For each node, the sum of weight * (its copy of a neighbour's - its own)."""
        return ports.pull(self.own, None if self._held is None else self._held[:, ports.place], ports.linked)

    def restart(self, node: int) -> None:
        self._at_ports()[:, self._plan.ports_of(node)] = 0
        self.own[:, node] = 0

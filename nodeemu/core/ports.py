"""The graph of one round, and moving values between its nodes [..., node, trial] and its ports [..., port, trial]."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.loops import compiling, loop
from nodeemu.core.plan import Plan, other_ends

# A node with this few ports and trials sees at most 256 patterns of arrivals. Keeping the weights of each makes a
# launch 5% faster.
_FEW_LANES = 8


@loop
def _pull_loop(heard: Array, rows: Array, own: Array, holder: Array, gains: Array, plus_own: bool, pull: Array) -> None:
    values, nodes, trials = own.shape
    for m in range(values):
        pull[m] = 0
        for port in range(len(holder)):
            node, row = holder[port], rows[port]
            for t in range(trials):
                pull[m, node, t] += (heard[m, row, t] - own[m, node, t]) * gains[port, t]
        for node in range(nodes if plus_own else 0):
            for t in range(trials):
                pull[m, node, t] += own[m, node, t]


@loop
def _heard_by_slot_loop(heard: Array, arrived: Array, own: Array, at: Array, out: Array) -> None:
    """`at` [slot, node] is a port, or -1."""
    for slot, m, node in np.ndindex(out.shape[:3]):
        port = at[slot, node]
        row, mine = out[slot, m, node], own[m, node]
        if port < 0:
            row[:] = mine
            continue
        theirs, came = heard[m, port], arrived[slot, node]
        for t in range(len(row)):
            value, otherwise = theirs[t], mine[t]
            row[t] = value if came[t] else otherwise


class Selection(NamedTuple):
    """Some of a plan's ports. The last three are [port, trial], or [port, 1] if all trials have the same."""

    place: Array
    weight: Array
    hears: Array
    speaks: Array


class Ports:
    """The ports whose links exist in a round, in some trial at least. On a fixed graph those are all of the plan's.

    `weight`, `hears` and `speaks` broadcast against [port, trial]. The last two are None if they are all true.
    """

    def __init__(self, plan: Plan, trials: int, chosen: Selection | None = None) -> None:
        self._plan = plan
        self._lanes = (len(plan.nodes), trials)
        self.changing = chosen is not None
        self.place: slice | Array = slice(None)  # among the plan's ports
        self.weight = plan.weight[:, None]
        self.hears = None if plan.medium.hears is None else plan.medium.hears[:, None]
        self.speaks = None if plan.medium.speaks is None else plan.medium.speaks[:, None]
        if chosen is not None:
            self.place, self.weight, self.hears, self.speaks = chosen
        self.owner = plan.owner[self.place]
        self.peer = plan.peer[self.place]
        self.count = len(self.owner)
        # Each port's node, among those held. A search gives the width of integer that `take` needs on a 32-bit host.
        self.holder = plan.nodes.searchsorted(self.owner)
        self._places: dict[int, Array] = {}  # by the number of values: where each entry at a port is added
        self._gains: dict[tuple[bytes, int], Array] = {}

    @cached_property
    def numbers(self) -> Array:
        """Each one's number among the plan's ports."""
        return self.place if isinstance(self.place, np.ndarray) else np.arange(self.count)

    @cached_property
    def linked(self) -> Array:
        """[port, trial]: whether its link exists, in either direction."""
        shape = (self.count, self._lanes[1])
        if self.hears is None or self.speaks is None:
            return np.ones(shape, bool)
        return np.broadcast_to(self.hears | self.speaks, shape)

    @cached_property
    def reverse(self) -> Array:
        """For each port of a whole network, the port at the other end of its link."""
        return other_ends(self.owner, self.peer)

    @cached_property
    def links(self) -> Array:
        """[3, port] of a whole network: each one's node, its peer, and the port at the other end."""
        return np.stack([self.owner, self.peer, self.reverse])

    @cached_property
    def slot(self) -> Array:
        """Each port's place among all that its node ever has."""
        return self.numbers - self._plan.owner.searchsorted(self.owner)

    def find(self, number: int) -> int | None:
        """The place here of one of the plan's ports, if it is here."""
        place = int(self.numbers.searchsorted(number))
        return place if place < self.count and self.numbers[place] == number else None

    def alone(self, place: int, plan: Plan) -> "Ports":
        """One of them, for a plan that has no other port."""
        if self.hears is None or self.speaks is None or not self.changing:
            return Ports(plan, self._lanes[1])
        row = slice(place, place + 1)
        chosen = Selection(np.zeros(1, np.intp), self.weight[row], self.hears[row], self.speaks[row])
        return Ports(plan, self._lanes[1], chosen)

    def spread(self, x: Array) -> Array:
        """A new array with each node's values at each of its ports."""
        return x.take(self.holder, 1)

    def by_slot(self, x: Array) -> Array:
        """From [..., port, trial] to [slot, ..., node, trial]. A slot with no port here holds zeros."""
        slots = np.zeros((self._plan.slots, *x.shape[:-2], *self._lanes), x.dtype)
        slots[self.slot, ..., self.holder, :] = x.swapaxes(0, -2)
        return slots

    def heard_by_slot(self, heard: Array, arrived: Array, own: Array) -> Array:
        """The same for values [value, port, trial], with a node's own wherever none `arrived` [slot, node, trial]."""
        if not compiling():
            return np.where(arrived[:, None], self.by_slot(heard), own)
        at = np.full((self._plan.slots, self._lanes[0]), -1)
        at[self.slot, self.holder] = np.arange(self.count)
        out = np.empty((len(at), *own.shape))
        _heard_by_slot_loop(np.ascontiguousarray(heard), arrived, np.ascontiguousarray(own), at, out)
        return out

    def total(self, x: Array) -> Array:
        """For each node, the sum over its ports, added in their order whatever the shape."""
        shape = (len(x), *self._lanes)
        if not self.count:
            return np.zeros(shape)
        size = shape[0] * shape[1] * shape[2]
        if len(x) not in self._places:
            self._places[len(x)] = self.spread(np.arange(size).reshape(shape)).ravel()
        return np.bincount(self._places[len(x)], x.ravel(), size).reshape(shape)

    def pull(self, own: Array, heard: Array | None, arrived: Array, *, plus_own: bool = False) -> Array:
        """For each node, the sum of weight * (heard - own) over the messages that arrived.

        With None, each port hears just what its peer has.
        """
        if compiling():
            rows = self.peer if heard is None else np.arange(self.count)
            own = np.ascontiguousarray(own)
            heard = own if heard is None else np.ascontiguousarray(heard)
            pull = np.empty(own.shape)
            _pull_loop(heard, rows, own, self.holder, self.weight * arrived, plus_own, pull)
            return pull
        gaps = self.spread(own)
        np.subtract(own.take(self.peer, 1) if heard is None else heard, gaps, out=gaps)
        gaps *= self.gains(arrived, len(own))
        pull = self.total(gaps)
        if plus_own:
            pull += own
        return pull

    @cached_property
    def weights(self) -> Array:
        """[port], where all trials have the same."""
        return self.weight[:, 0].copy()

    def total_of(self, numbers: Array | None) -> Array:
        """[node, trial]: the same, for one number at each port. None stands for ones."""
        each = np.broadcast_to(1.0 if numbers is None else numbers, (1, self.count, self._lanes[1]))
        return self.total(each)[0]

    def one_of_each(self, where: Array | None, numbers: Array) -> Array:
        """[node, trial]: the number that a node has at its ports `where` it has one, and otherwise 0."""
        if where is None and numbers.size == 1:
            return self._has_ports * numbers
        each = np.zeros(self._lanes, numbers.dtype)
        port, trial = np.nonzero(self.linked if where is None else where)
        each[self.holder[port], trial] = np.broadcast_to(numbers, self.linked.shape)[port, trial]
        return each

    @cached_property
    def _has_ports(self) -> Array:
        return self.total_of(None) > 0

    def gains(self, arrived: Array, values: int) -> Array:
        """The weight of each message that arrived, and 0 for the others. It broadcasts against [value, port, trial]."""
        if self.changing or arrived.size > _FEW_LANES:
            return self.weight * arrived
        key = (arrived.tobytes(), values)
        if key not in self._gains:
            self._gains[key] = np.tile(self.weight * arrived, (values, 1, 1))
        return self._gains[key]

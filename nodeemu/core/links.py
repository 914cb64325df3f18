"""Which messages arrive: independent drops, bursts, outages and traces."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial

import numpy as np

from nodeemu.core.arrays import Array, rounds_at_once
from nodeemu.core.graphs import Graphs
from nodeemu.core.keyed import Keyed, LinkDraws
from nodeemu.core.plan import Plan
from nodeemu.core.ports import Ports
from nodeemu.core.sharing import once
from nodeemu.core.streams import BLOCKS_TO_SKIP, Draws, Purpose


class Links(ABC):
    """The state of the links, read in round order. Entry [port, trial] is true if a message arrives at that port."""

    def __init__(self, plan: Plan, trials: range) -> None:
        assert plan.loss is not None
        self._plan = plan
        self._loss = plan.loss
        self._trials = trials
        self._random = self._loss.trace is None and self._loss.drop.any()
        # Each direction has its own random numbers, or each link if its two directions fail together.
        self._ends = np.stack([plan.peer, plan.owner], axis=1)
        if self._loss.both_ways:
            self._ends.sort(axis=1)
        self._taken = 0
        self.block = rounds_at_once(len(plan.owner) * len(trials), len(plan.owner))

    @abstractmethod
    def take(self, rounds: int) -> Array:
        """The next rounds of the run, as [round, port, trial], with all of the plan's ports."""

    @abstractmethod
    def at(self, round_: int, ports: Ports) -> Array:
        """One round, at its own ports. Every exchange of a round finds the same links up."""

    @abstractmethod
    def skip(self, rounds: int) -> None:
        """Pass over the first rounds, quickly."""

    def _as_given(self, up: Array, first: int, place: slice | Array) -> Array:
        """With the trace and the outages, for some ports [round, port, trial], after so many rounds."""
        if self._loss.trace is not None:
            up = up & self._loss.trace[first : first + len(up), place, None]
        if self._loss.outages:
            up = up.copy()
        for node, start, until in self._loss.outages:
            ports = (self._plan.owner[place] == node) | (self._plan.peer[place] == node)
            up[max(start - 1 - first, 0) : max(until - first, 0), ports] = False
        return up


def _chances_of_down(drop: Array, burst: float) -> tuple[Array, Array]:
    """After a round up and after one down, in a two-state chain whose outages last `burst` rounds on average."""
    dead = drop == 1
    return drop / (burst * np.where(dead, 1, 1 - drop)), np.where(dead, 1, 1 - 1 / burst)


class _FixedLinks(Links):
    def __init__(self, plan: Plan, trials: range) -> None:
        super().__init__(plan, trials)
        keys, first_port, stream_of = np.unique(self._ends, axis=0, return_index=True, return_inverse=True)
        self._stream_of = stream_of.ravel()
        self._drop = self._loss.drop[first_port, None]
        self._draws = Draws(plan.seed, Purpose.DROPS, keys.tolist(), trials, 1) if self._random else None
        self._was_up: Array | None = None  # in the last round that was taken
        self._name = (plan.seed, trials, self._ends.tobytes(), self._drop.tobytes(), self._loss.burst)
        self._round = 0
        self._rounds = self._each_round()
        self.block = rounds_at_once(len(plan.owner) * len(trials), len(keys))

    def take(self, rounds: int) -> Array:
        first = self._taken
        self._taken = min(first + rounds, self._plan.rounds)
        if self._draws is None or first == self._taken:
            up = np.ones((self._taken - first, len(self._stream_of), len(self._trials)), bool)
        else:
            chance = self._draws.take(self._taken - first)[:, 0]
            up, self._was_up = once((self._name, first, self._taken), partial(self._decided, chance))
        return self._as_given(up, first, slice(None))

    def _decided(self, chance: Array) -> tuple[Array, Array]:
        """At the ports; and in the last round, at the links."""
        links = chance >= self._drop if self._loss.burst is None else self._bursts(chance, self._loss.burst)
        return links.take(self._stream_of, axis=1), links[-1]

    def skip(self, rounds: int) -> None:
        while self._round < rounds:
            self._round += len(self.take(min(BLOCKS_TO_SKIP * self.block, rounds - self._round)))

    def at(self, round_: int, ports: Ports) -> Array:
        while self._round < round_:
            self._now = next(self._rounds)
            self._round += 1
        return self._now

    def _each_round(self) -> Iterator[Array]:
        while self._taken < self._plan.rounds:
            yield from self.take(self.block)

    def _bursts(self, chance: Array, burst: float) -> Array:
        """The chain starts in its stationary state."""
        goes_down, stays_down = _chances_of_down(self._drop, burst)
        up = np.empty(chance.shape, bool)
        was_up = self._was_up
        for t, row in enumerate(chance):
            down = self._drop if was_up is None else np.where(was_up, goes_down, stays_down)
            up[t] = row >= down
            was_up = up[t]
        return up


class _ChangingLinks(Links):
    """Only the links of a round are looked at. A burst goes on meanwhile, and is brought up to date when needed."""

    def __init__(self, plan: Plan, trials: range) -> None:
        super().__init__(plan, trials)
        self._graphs = Graphs(plan, trials)
        self._draws = LinkDraws(Keyed(plan.seed, Purpose.DROPS), self._ends[:, 0], self._ends[:, 1], trials, 1, 1)
        self._round = 0  # the last that was decided
        self._burst = self._loss.burst if self._random else None
        if self._burst is not None:
            self._was_down = np.zeros((len(plan.owner), len(trials)), bool)
            self._seen_in = np.zeros(self._was_down.shape, np.int64)  # a round, or 0

    def take(self, rounds: int) -> Array:
        first = self._taken
        self._taken = min(first + rounds, self._plan.rounds)
        up = np.zeros((self._taken - first, len(self._ends), len(self._trials)), bool)
        for round_, row in enumerate(up, first + 1):
            ports = self._graphs.at(round_)
            row[ports.place] = self.at(round_, ports)
        return up

    def skip(self, rounds: int) -> None:
        if self._burst is not None:
            for round_ in range(self._round + 1, rounds + 1):
                self._decide(round_, self._graphs.at(round_))
        self._round = rounds

    def at(self, round_: int, ports: Ports) -> Array:
        if self._round < round_:
            self.skip(round_ - 1)
            self._now = self._as_given(self._decide(round_, ports)[None], round_ - 1, ports.place)[0]
            self._round = round_
        return self._now

    def _decide(self, round_: int, ports: Ports) -> Array:
        if not self._random:
            return np.ones((ports.count, len(self._trials)), bool)
        place = ports.place
        chance = self._draws.at(round_, place)[0]
        drop = self._loss.drop[place, None]
        if self._burst is None:
            return chance >= drop
        goes_down, stays_down = _chances_of_down(drop, self._burst)
        was_down = self._was_down[place]
        seen_in = self._seen_in[place]
        # What is left of the last state's pull after so many steps of the chain.
        memory = np.where((seen_in > 0) & (drop < 1), np.maximum(stays_down - goes_down, -1), 0) ** (round_ - seen_in)
        down = chance < drop + (np.where(was_down, 1, 0) - drop) * memory
        self._was_down[place] = np.where(ports.linked, down, was_down)
        self._seen_in[place] = np.where(ports.linked, round_, seen_in)
        return ~down


def links_of(plan: Plan, trials: range) -> Links:
    return _FixedLinks(plan, trials) if plan.medium.schedule is None else _ChangingLinks(plan, trials)

"""`relay`: every payload passes through the coordinator, which leaves out those that are dropped."""

import time
from collections import defaultdict, deque
from collections.abc import Collection
from functools import cache, lru_cache, partial

import msgpack
import numpy as np
import zmq

from nodeemu.core.arrays import Array
from nodeemu.core.codec import Codec
from nodeemu.core.errors import MisuseError
from nodeemu.core.exchange import UNEVEN, Delivery, Quantity
from nodeemu.core.graphs import Graphs
from nodeemu.core.links import links_of
from nodeemu.core.plan import COORDINATOR, Plan
from nodeemu.runtime.node.connection import Control
from nodeemu.runtime.protocol import frames
from nodeemu.runtime.protocol.frames import Layout, Payload
from nodeemu.runtime.protocol.messages import ORDERS, Lost, Setup
from nodeemu.runtime.protocol.sockets import ByteCounter, Counts, send
from nodeemu.runtime.transports.base import Binding, CoordinatorEnd, TransportKind, Wires
from nodeemu.runtime.transports.lockstep import LockstepEnd
from nodeemu.runtime.transports.routing import Handover, Routes
from nodeemu.system.packing import MalformedError, as_type

_layout = lru_cache(256)(Layout)
_MOST_GRAPHS = 16  # whose routes are kept, for a schedule that repeats
_MOST_AHEAD = 64  # frames of one node. It rightly sends one, but a malformed frame must not take its place


class RelayedEnd(LockstepEnd):
    def __init__(self, control: Control, setup: Setup, binding: Binding) -> None:
        super().__init__(control, setup)
        address = f"{control.host}:{binding.data_port or setup.port}"
        self._dial(COORDINATOR, address, control.key.coordinator, len(self._peers))
        self._socket = self._dealers[COORDINATOR]
        self._layouts = cache(partial(Layout, len(self._peers) * self._plan.trials))

    def exchange(
        self, round_: int, quantity: Quantity, codec: Codec, symbols: Array, sending: Array | None
    ) -> Delivery:
        form = codec.format
        if sending is None and not form.varies:
            frame = self._layouts(form.size).frame(self._pack(round_), form.pack(symbols))
        else:
            frame = frames.frame_of(round_, frames.payloads_to_send(codec, symbols, sending), form.varies)
        send(self._socket, frame)
        self._counters[COORDINATOR].add(frame)
        while True:
            try:
                answer = msgpack.unpackb(self._socket.recv())  # its length is bounded, and its sender is trusted
            except zmq.Again:
                self._idle(round_, [COORDINATOR])
                continue
            if type(answer) is list:
                return self._delivery(codec, answer[1:])
            self._cut_off(as_type(Lost, answer).node, round_)


class Relay(CoordinatorEnd):
    """Answers each node as soon as it and its neighbours have sent, so that no core waits for the slowest node.

    One exchange is open at a time. A frame for the next waits until all nodes have sent theirs for this one.
    """

    def __init__(self, plan: Plan, wires: Wires) -> None:
        super().__init__(plan, wires)
        self._server = wires.data
        self._links = links_of(plan, range(plan.trials))
        self._most = (np.bincount(plan.owner, minlength=len(plan.ids)) * plan.trials).tolist()  # payloads, by node
        graphs = Graphs(plan, range(plan.trials))
        routes_of = lru_cache(_MOST_GRAPHS)(partial(Routes, nodes=len(plan.ids)))
        self._routes = lru_cache(1)(lambda round_: routes_of(graphs.at(round_)))
        self._layouts = lru_cache(64)(lambda routes, size: [_layout(count, size) for count in routes.counts])
        self._counters: dict[int, ByteCounter] = {}  # of the connections that it serves
        self._gone: set[int] = set()  # the nodes whose neighbours have been told so
        self._leaving: list[int] = []  # nodes that were lost after they had sent for the open exchange
        self._missing: set[int] = set()  # nodes that have yet to send for it
        self._ahead: dict[int, list[bytes]] = defaultdict(list)  # by node, what has come for the next
        self._waiting: deque[tuple[int, bytes]] = deque()  # the same, once it is their turn
        self._open: Handover | None = None
        self._round = 1  # of the latest exchange
        self._size: int | None = None  # of its payloads, if they have one and any has come

    def begin(self, nodes: Collection[int]) -> None:
        for node in nodes:
            self._counters[node] = ByteCounter(self._server.descriptors.get(node), curve=self._wires.encrypted)
        self._missing.update(nodes)
        for node in set(range(len(self._most))) - set(nodes):
            self.lose(node)

    def serve(self, seconds: float, *, ending: bool = False) -> bool:
        due = time.monotonic() + seconds
        while self._open is not None or not ending:
            try:
                got = self._waiting.popleft() if self._waiting else self._server.receive()
            except zmq.Again:
                return True
            if got is not None:
                self._take(*got)
            if time.monotonic() > due:
                return True
        return False

    def _take(self, node: int, body: bytes) -> None:
        if node in self._missing:
            rows = self._as_usual(node, body)
            sent = self._as_any(node, body) if rows is None else rows
            if sent is not None:
                self._pass_on(node, sent)
                return
        elif self._open is not None and not self._open.needs[node] and len(self._ahead[node]) < _MOST_AHEAD:
            self._ahead[node].append(body)  # it has been answered
            return
        self._server.refused += 1

    def _as_usual(self, node: int, body: bytes) -> bytes | None:
        """Its rows, if it is like the open exchange's frames, or is the next round's and like the last exchange's."""
        if self._size is None:
            return None
        if self._open is not None:
            return self._open.layouts[node].rows(body, self._open.stamp)
        if self._round == self._plan.rounds or self._plan.medium.schedule is not None:
            return None
        rows = _layout(self._most[node], self._size).rows(body, msgpack.packb(self._round + 1))
        if rows:
            self._begin_exchange(self._round + 1, self._size, varies=False)
        return rows or None

    def _as_any(self, node: int, body: bytes) -> bytes | list[Payload] | None:
        """Its rows or its payloads, or None if it is malformed or out of turn."""
        try:
            frame = frames.read_frame(body, self._most[node])
        except MalformedError:
            return None
        if not self._round <= frame.round <= self._plan.rounds:
            return None
        if len(frame.payloads) != self._routes(frame.round).counts[node]:
            return None
        handover = self._open or self._begin_exchange(frame.round, frame.size, varies=frame.varies)
        other_size = None not in (frame.size, self._size) and frame.size != self._size
        if frame.round != handover.round or frame.varies != handover.varies or other_size:
            theirs = f"{_bytes(frame.size, frame.varies)} for round {frame.round}"
            others = f"{_bytes(self._size, handover.varies)} for round {handover.round}"
            raise MisuseError(f"node {self._plan.ids[node]} sent {theirs} and others {others}; {UNEVEN}")
        if frame.size is not None:
            self._size = frame.size
            handover.layouts = self._layouts(handover.routes, frame.size)
        return self._as_usual(node, body) or frame.payloads

    def _begin_exchange(self, round_: int, size: int | None, *, varies: bool) -> Handover:
        routes = self._routes(round_)
        self._open = handover = Handover(round_, routes, self._links.at(round_, routes.ports), varies=varies)
        self._round = round_
        self._size = size
        if size is not None:
            handover.layouts = self._layouts(routes, size)
        for node in self._gone:
            handover.add(node, None)
        return handover

    def _pass_on(self, node: int, sent: bytes | list[Payload] | None) -> None:
        """None if it is gone."""
        assert self._open is not None
        for ready in self._open.add(node, sent):
            self._send(ready, self._open.answer(ready))
        self._missing.remove(node)
        if self._missing:
            return
        self._open = None
        self._missing.update(self._counters)
        while self._leaving:
            self.lose(self._leaving.pop())
        self._waiting.extend((sender, body) for sender, bodies in self._ahead.items() for body in bodies)
        self._ahead.clear()

    def _send(self, node: int, frame: bytes) -> None:
        if node in self._counters:
            self._server.send(node, frame)
            self._counters[node].add(frame)

    def lose(self, node: int) -> None:
        """Its neighbours are told on this connection, so that all of them miss it from the same exchange on."""
        self._server.forget(node)
        self._counters.pop(node, None)
        self._ahead.pop(node, None)
        if node in self._gone:
            return
        if self._open is not None and node not in self._missing:  # some may already have been given its payloads
            self._leaving.append(node)
            return
        self._gone.add(node)
        for peer in self._plan.neighbours(node):
            self._send(peer, ORDERS.pack(Lost(node)))
        if self._open is None:
            self._missing.discard(node)
        else:
            self._pass_on(node, None)

    def awaited(self) -> tuple[int, list[int]]:
        return self._round, [] if self._open is None else sorted(self._missing)

    def flows(self) -> dict[int, Counts]:
        return {node: counter.counts() for node, counter in self._counters.items()}


def _bytes(size: int | None, varies: bool) -> str:
    return "payloads of varying size" if varies else f"{size or 0} bytes"


KIND = TransportKind(RelayedEnd, Relay, listens=False)

"""One exchange at the relay: who has sent what, who can be answered, and with which bytes."""

from collections.abc import Sequence
from itertools import accumulate

import msgpack
import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.ports import Ports
from nodeemu.runtime.protocol import frames
from nodeemu.runtime.protocol.frames import Layout, Payload

_FEW = 32  # payloads in an answer, which plain Python puts together sooner than NumPy does
_DROPPED = bytes([frames.DROPPED])


class Routes:
    """Where the payloads of a round's graph go. There is one for each port and trial in which a link exists."""

    def __init__(self, ports: Ports, nodes: int) -> None:
        self.ports = ports
        at_port = ports.linked.sum(axis=1)
        self.counts: list[int] = np.bincount(ports.owner, at_port, nodes).astype(np.intp).tolist()
        self.starts = list(accumulate(self.counts, initial=0))  # of each node's, among all
        within_frame = at_port.cumsum() - at_port - np.take(self.starts, ports.owner)
        starts = within_frame[ports.reverse]
        # For each node, its neighbours, and where its payloads start and stop among theirs.
        self.sources: list[list[tuple[int, int, int]]] = [[] for _ in range(nodes)]
        columns = (ports.owner, ports.peer, starts, starts + at_port)
        for node, peer, start, stop in zip(*(column.tolist() for column in columns), strict=True):
            self.sources[node].append((peer, start, stop))
        self.needs = [1 + len(sources) for sources in self.sources]  # frames, with its own


class Handover:
    """The usual frame has payloads of one size, and is kept as *rows* of bytes. Any other is a list of its payloads."""

    def __init__(self, round_: int, routes: Routes, up: Array, *, varies: bool) -> None:
        """`up` is [port, trial]."""
        self.round = round_
        self.routes = routes
        self.varies = varies
        self.stamp = msgpack.packb(round_)
        self.layouts: list[Layout] = []  # by node, once the size of a payload is known
        self.needs = routes.needs.copy()  # how many more frames each node's answer needs
        self._up = up[routes.ports.linked] if routes.ports.changing else up.ravel()
        self._rows: dict[int, bytes] = {}
        self._lists: dict[int, Sequence[Payload | None]] = {}

    def add(self, node: int, sent: bytes | list[Payload] | None) -> list[int]:
        """A node's rows or its payloads, or None if it is gone. Returns the nodes that can now be answered."""
        if isinstance(sent, bytes):
            self._rows[node] = sent
        else:
            self._lists[node] = [None] * self.routes.counts[node] if sent is None else sent
        needs = self.needs
        needs[node] -= 1
        ready = [] if needs[node] else [node]
        for peer, _, _ in self.routes.sources[node]:
            needs[peer] -= 1
            if not needs[peer]:
                ready.append(peer)
        return ready

    def answer(self, node: int) -> bytes:
        """What its neighbours sent to it, less what is dropped."""
        routes = self.routes
        sources = routes.sources[node]
        up = self._up[routes.starts[node] : routes.starts[node + 1]]
        if self._lists:
            sent = [payload for peer, start, stop in sources for payload in self._listed(peer)[start:stop]]
            return msgpack.packb([self.round, *frames.without_drops(sent, up.tolist(), self.varies)])
        layout = self.layouts[node]
        width = layout.width
        rows = b"".join([self._rows[peer][start * width : stop * width] for peer, start, stop in sources])
        return layout.opening + self.stamp + _rows_without_drops(rows, width, up)

    def _listed(self, node: int) -> Sequence[Payload | None]:
        if node not in self._lists:
            self._lists[node] = self.layouts[node].payloads(self._rows[node])
        return self._lists[node]


def _rows_without_drops(rows: bytes, width: int, up: Array) -> bytes:
    """A payload that is dropped leaves one byte, which says so."""
    if len(up) <= _FEW:
        marked = enumerate(up.tolist())
        return b"".join([rows[n * width : (n + 1) * width] if arrives else _DROPPED for n, arrives in marked])
    came = up.nonzero()[0]
    size = len(up) + (width - 1) * len(came)
    filled = bytearray(_DROPPED) * (size + width)
    from_each_byte = np.ndarray(size, f"V{width}", filled, 0, (1,))
    places = came + np.arange(0, (width - 1) * len(came), width - 1)
    from_each_byte[places] = np.frombuffer(rows, from_each_byte.dtype).take(came)
    return bytes(filled[:size])

"""The coordinator's side of an exchange: forwarding payloads, or handing out the drops for receivers to apply."""

import time
from collections.abc import Callable

import msgpack
import zmq

from nodeemu.core.errors import MisuseError
from nodeemu.core.links import Links
from nodeemu.core.plan import Plan
from nodeemu.runtime.counters import Flow
from nodeemu.runtime.sockets import Hub
from nodeemu.runtime.transports import UNEVEN
from nodeemu.runtime.wire import payloads_of
from nodeemu.serial import MalformedError, pack


class Relay:
    """Waits for a frame from every node, then gives each what its neighbours sent, less what was dropped."""

    def __init__(self, plan: Plan, hub: Hub, *, curve: bool) -> None:
        self._plan, self._hub, self._links = plan, hub, Links(plan, range(plan.trials))
        trials = plan.trials
        ports = {node: plan.ports_of(node) for node in hub.routes}
        self._spans = {node: slice(own.start * trials, own.stop * trials) for node, own in sorted(ports.items())}
        self._counts = {node: span.stop - span.start for node, span in self._spans.items()}
        self._sent: list[bytes | None] = [None] * (len(plan.owner) * trials)  # by the sender's port, then by trial
        self._sources = [port * trials + trial for port in plan.reverse().tolist() for trial in range(trials)]
        self.flows = {node: Flow(hub.descriptors[node], curve=curve) for node in ports}
        self.missing = set(self._spans)
        self.round = 1
        self._pack = msgpack.Packer().pack

    def serve(self, seconds: float) -> bool:
        """Forward for about so long. Returns false if it stopped because nothing was coming."""
        receive, due = self._hub.receive, time.monotonic() + seconds
        while time.monotonic() < due:
            try:
                got = receive()
            except zmq.Again:
                return False
            if got is None:
                continue
            node, body = got
            try:
                round_, payloads = payloads_of(body, self._counts[node])
            except MalformedError:
                round_ = 0
            if not self.round <= round_ <= self._plan.rounds or node not in self.missing:
                self._hub.refused += 1
                continue
            if round_ != self.round and len(self.missing) < len(self._spans):
                raise MisuseError(
                    f"node {self._plan.ids[node]} is in round {round_} and others in {self.round}; {UNEVEN}"
                )
            self.round = round_
            self._sent[self._spans[node]] = payloads
            self.missing.remove(node)
            if not self.missing:
                self._deliver()
        return True

    def _deliver(self) -> None:
        sent, round_, send = self._sent, self.round, self._hub.send
        up = self._links.at(round_).tobytes()
        heard = [sent[source] if arrives else None for source, arrives in zip(self._sources, up, strict=True)]
        for node, span in self._spans.items():
            frame = self._pack((round_, *heard[span]))
            send(node, frame)
            self.flows[node].frames[len(frame)] += 1
        self.missing.update(self._spans)

    @property
    def holding(self) -> list[int]:
        return sorted(self.missing) if len(self.missing) < len(self._spans) else []

    def lose(self, node: int) -> None:
        """Go on without a node. Its neighbours are told on this connection, so that they know from which exchange."""
        self._sent[self._spans.pop(node)] = [None] * self._counts[node]
        self._hub.forget(node)
        del self.flows[node]
        notice = pack({"type": "lost", "node": node})
        for peer in self._plan.peer[self._plan.ports_of(node)].tolist():
            if peer in self.flows:
                self._hub.send(peer, notice)
                self.flows[peer].frames[len(notice)] += 1
        self.missing.discard(node)
        if not self.missing:
            self._deliver()


class Schedule:
    """For `direct`: blocks of rounds in which each node is told only of its own links."""

    def __init__(self, plan: Plan, tell: Callable[..., None]) -> None:
        self._links, self._tell, self._blocks = Links(plan, range(plan.trials)), tell, 0
        self._ports = [plan.ports_of(node) for node in range(len(plan.ids))]
        self._last = -(-plan.rounds // self._links.block)

    def send_until(self, block: int) -> None:
        while self._blocks < min(block, self._last):
            up = self._links.take(self._links.block)
            for node, ports in enumerate(self._ports):
                self._tell(node, "drops", up=up[:, ports])
            self._blocks += 1

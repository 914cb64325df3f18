"""What a transport is. For lockstep it has an end in each node and in the coordinator; for timed rounds, a carrier."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from nodeemu.core.plan import Plan
from nodeemu.runtime.node.connection import Control
from nodeemu.runtime.protocol.messages import Need, Order, Pair, Setup
from nodeemu.runtime.protocol.sockets import Counts, DataServer
from nodeemu.runtime.transports.lockstep import LockstepEnd


@dataclass(frozen=True)
class Binding:
    """How a node is reached, and how it reaches the coordinator's data port."""

    address: str | None = None
    port: int = 0  # any free one
    data_port: int | None = None  # if that is not the one in `Setup`, as through a tunnel


@dataclass(frozen=True)
class Wires:
    """The coordinator's connections, as one variant uses them."""

    tell: Callable[[int, Order], None]
    control_bytes: Callable[[], int | None]  # so far
    data: DataServer
    public_keys: list[str]  # by node
    encrypted: bool = False
    tunnelled: frozenset[int] = frozenset()  # the nodes whose connections go through ssh


class CoordinatorEnd(ABC):
    """One variant's messages in lockstep, as far as the coordinator has a part in them."""

    def __init__(self, plan: Plan, wires: Wires) -> None:
        self._plan = plan
        self._wires = wires

    def introduce(self, addresses: Mapping[int, str]) -> None:  # noqa: B027
        """Tell the nodes that listen of each other."""

    @abstractmethod
    def begin(self, nodes: Collection[int]) -> None: ...

    def serve(self, seconds: float, *, ending: bool = False) -> bool:
        """Do its part for about so long, or return false if it has none. Once it is `ending`, no exchange begins."""
        return False

    def hear(self, need: Need) -> None:  # noqa: B027
        """A node asks for more of the drops."""

    @abstractmethod
    def lose(self, node: int) -> None:
        """Go on without a node."""

    def awaited(self) -> tuple[int, list[int]] | None:
        """The round under way and the nodes whose payloads have not come, if it sees them."""
        return None

    def flows(self) -> dict[int, Counts]:
        """What it sent to each node."""
        return {}


class Carrier(ABC):
    """What carries a node's packets in timed rounds. It never blocks to send, and promises nothing."""

    address: str  # HOST:PORT
    splits = False  # whether a payload must be split to fit its packets
    broadcasts = False  # whether what is sent to one port reaches them all

    def __init__(self) -> None:
        self.rejected: Counter[str] = Counter()  # packets since the last report, by cause
        self.unsent: Counter[str] = Counter()  # the same, of those that its machine refused to send

    @abstractmethod
    def open(self, port: int, pair: Pair) -> None:
        """Begin a link, in place of any that this port had."""

    @abstractmethod
    def shut(self, port: int) -> None: ...

    @abstractmethod
    def send(self, port: int, header: bytes, payload: bytes) -> bool:
        """Returns false if this machine refused it."""

    @abstractmethod
    def receive(self, seconds: float) -> list[tuple[int, bytes, bytes]]:
        """The port, header and payload of the genuine packets that have come, after waiting so long for the first."""

    @abstractmethod
    def begin(self) -> None:
        """The probes are over."""

    @abstractmethod
    def flows(self) -> list[Counts]:
        """By port: what has been sent so far, in each layer that this carrier can count. Broadcasts have one."""

    @abstractmethod
    def close(self) -> None: ...


@dataclass(frozen=True)
class TransportKind:
    """All that the rest of nodeemu knows of a transport."""

    node_end: Callable[[Control, Setup, Binding], LockstepEnd] | None = None  # these two, if it can run in lockstep
    coordinator_end: Callable[[Plan, Wires], CoordinatorEnd] | None = None
    carrier: Callable[[Control, Setup, Binding], Carrier] | None = None  # if it can run in timed rounds
    listens: bool = True  # each node has an address of its own, so it cannot go through a tunnel
    needs_public_keys: bool = False  # of a node's neighbours
    sealed: bool = False  # it encrypts payloads even on one machine
    broadcasts: bool = False  # a node has one key for all of its neighbours, and must send them all the same

"""The exchange stage of a round, which is the real `net`: encode, carry, count, decode and mix."""

from functools import cached_property

import numpy as np

from nodeemu.codecs.plain import Plain
from nodeemu.core.arrays import Array, flat_places
from nodeemu.core.errors import MisuseError
from nodeemu.core.exchange import Fate, Transport, was_sent
from nodeemu.core.loops import compiling
from nodeemu.core.net import Neighbour, Net, Send
from nodeemu.core.plan import Plan
from nodeemu.core.ports import Ports
from nodeemu.core.turns import LinkRestart
from nodeemu.engine.channel import Channel
from nodeemu.engine.counter import MessageCounter
from nodeemu.engine.curves import RecordedCurves
from nodeemu.engine.medium import DelayLine, Heard, Silence

_BOOL = np.dtype(bool)


class Messenger(Net):
    _ports: Ports  # of this round

    def __init__(self, plan: Plan, trials: range, transport: Transport) -> None:
        self._lanes = (len(plan.nodes), len(trials))
        super().__init__(0, np.ones(self._lanes, bool))
        self._plan = plan
        self._every = plan.medium.every
        self._trials = trials
        self._transport = transport
        self._silence = Silence(plan, trials)
        # Where both ends are held here and links do nothing but drop, a message need not travel at all.
        self._plain_links = transport.links_alone if compiling() and plan.medium.only_drops else None
        self._channels: dict[tuple[str, int, bool, bool], Channel] = {}
        self._restarts: dict[int, LinkRestart] = {}  # the latest of each port
        self._unchecked: list[tuple[int, Array]] = []  # what was sent with a codec that lets NaN through
        self._last_calls: dict[str, tuple[int, int]] = {}  # with delays: the last two rounds that used each name
        self.counter = MessageCounter(plan)
        self.curves = RecordedCurves(plan.problem.scores)

    def begin_round(self, round_: int, has_reading: Array, ports: Ports) -> None:
        self.round = round_
        self.has_reading = has_reading
        self._ports = ports

    @property
    def may_send(self) -> Array:
        return self._silence.may_send(self.round)

    @property
    def degree(self) -> Array:
        return self._ports.total_of(self._ports.hears).astype(np.int64)

    @property
    def out_degree(self) -> Array:
        return self._ports.total_of(self._ports.speaks).astype(np.int64)

    def record(self, name: str, value: Array | float) -> None:
        self.curves.add(self.round, name, self._as_point(name, value))

    def combine(self, x: Array, name: str = "main", *, part: int = 0, exact: bool = False, send: Send = None) -> Array:
        channel = self._channel(x, name, part, exact)
        own = x if channel.is_rows else channel.to_rows(x)
        if self.round % self._every and channel.delay is None:
            return own.copy() if channel.is_rows else channel.from_rows(own.copy())
        mixed = self._in_one_pass(channel, own) if self._plain_links is not None and send is None else None
        if mixed is None:
            mixed = self._mix(channel, own, self._swap(channel, own, send))
        return mixed if channel.is_rows else channel.from_rows(mixed)

    def receive(self, x: Array, name: str = "main", *, part: int = 0, exact: bool = False) -> Array:
        channel = self._channel(x, name, part, exact) if (name, part, exact, False) in self._channels else None
        if channel is None or channel.delay is None or not channel.delay.has_due(self.round):
            return x.copy()
        return channel.from_rows(self._mix(channel, channel.to_rows(x), channel.listen(self.round, self._ports)))

    def collect(self, x: Array, name: str = "main", *, part: int = 0, exact: bool = False, send: Send = None) -> Array:
        channel = self._channel(x, name, part, exact)
        heard = self._swap(channel, channel.to_rows(x), send)
        return channel.from_rows(heard.ports.total(np.where(heard.arrived, _in_full(channel, heard, 0.0), 0)))

    def exchange(
        self, x: Array, name: str = "main", *, part: int = 0, exact: bool = False, send: Send = None
    ) -> list[Neighbour]:
        channel = self._channel(x, name, part, exact)
        own = channel.to_rows(x)
        return self._neighbours(channel, own, self._swap(channel, own, send))

    def broadcast(
        self,
        x: Array,
        name: str = "main",
        *,
        part: int = 0,
        exact: bool = False,
        send: Send = None,
        since: Array | None = None,
    ) -> tuple[Array, list[Neighbour]]:
        channel = self._channel(x, name, part, exact, hears_itself=True)
        rows = channel.to_rows(x)
        held = None if since is None else channel.to_rows(self._as_since(since, x))
        heard = self._swap(channel, rows, send, held)
        own = np.zeros(rows.shape) if held is None else held.copy()
        if channel.own is not None:
            own = np.where(channel.own.arrived, channel.codec.in_full(channel.own.values, own.copy()), own)
        return channel.from_rows(own), self._neighbours(channel, rows, heard)

    def publish(
        self, x: Array, name: str = "main", *, share: float = 1.0, repair: bool = False, send: Send = None
    ) -> tuple[Array, Array]:
        channel = self._channel(x, name, 0, False, hears_itself=True)
        if not isinstance(share, int | float) or not isinstance(repair, bool):
            raise MisuseError("share must be one number for all nodes, and repair must be True or False")
        copies = channel.copies
        exchanges = self.round % self._every == 0
        if exchanges or channel.delay is not None:
            change = channel.to_rows(x) - copies.own
            if repair:  # new values in place of changes, so that a later message makes up for a lost one
                heard = self._swap(channel, copies.own + share * change, send, copies.own)
            else:
                heard = self._swap(channel, change, send)
            copies.update(channel.own, heard, None if repair else share)
        gap = copies.gap(self._ports) if exchanges else np.zeros(copies.own.shape)
        return channel.from_rows(copies.own.copy()), channel.from_rows(gap)

    def _swap(self, channel: Channel, own: Array, send: Send, since: Array | None = None) -> Heard:
        round_ = self.round
        ports = self._ports
        quantity = channel.quantity
        if round_ % self._every:
            return channel.listen(round_, ports)
        masks = None if send is None else self._as_masks(send)
        sending = self._silence.sending(round_, ports, masks, broadcast=quantity.broadcast)
        if type(channel.codec) is Plain:
            self._unchecked.append((round_, own))
        mine = channel.encode(round_, ports, own, sending, since)
        symbols, fates, sizes = self._transport.exchange(round_, quantity, channel.codec, mine, sending.ports)
        if ports.hears is not None:
            fates = np.where(ports.hears, fates, np.uint8(Fate.NONE))
        self.counter.add(round_, quantity, ports, fates, sizes)
        if quantity.broadcast and len(self._plan.nodes) < self._plan.count:
            self.counter.add_broadcasts(round_, ports, sending.ports, channel.codec.format.sizes(mine))
        elif quantity.broadcast:  # only the receivers' fates tell of a sender that was away
            sent = None if fates.dtype is _BOOL else was_sent(fates)[ports.reverse]
            self.counter.add_broadcasts(round_, ports, sent, sizes[ports.reverse] if quantity.varies else sizes)
        arrived = fates if fates.dtype is _BOOL else fates == Fate.DELIVERED
        return channel.decode(round_, symbols, arrived)

    def _in_one_pass(self, channel: Channel, own: Array) -> Array | None:
        """What `_swap` and `_mix` give, if the codec can do it in a compiled loop."""
        round_ = self.round
        if self._plain_links is None or round_ % self._every or channel.keyed:
            return None
        ports = self._ports
        arrived = self._plain_links.at(round_, ports)
        codec = channel.codec
        shares = self._plan.medium.shares_lost_weight
        pull = codec.pull(own, arrived, plus_own=not shares)
        if pull is None:
            return None
        if type(codec) is Plain:
            self._unchecked.append((round_, own))
        self.counter.add(round_, channel.quantity, ports, arrived, codec.format.full_size)
        if channel.quantity.broadcast:
            self.counter.add_broadcasts(round_, ports, None, codec.format.full_size)
        return self._after(pull, own, ports, arrived) if shares else pull

    def _mix(self, channel: Channel, own: Array, heard: Heard) -> Array:
        """own + the sum of weight * (heard - own) over the entries that came."""
        ports, values, arrived = heard
        rows, values = channel.codec.rows_and_values(values)
        if rows is None:
            return self._after(ports.pull(own, values, arrived), own, ports, arrived)
        places = flat_places(rows, ports.holder, own.shape)
        gaps = np.where(arrived, (values - own.take(places)) * ports.weight, 0)
        pull = np.bincount(places.ravel(), gaps.ravel(), own.size).astype(float, copy=False).reshape(own.shape)
        came = _came(channel, heard) if self._plan.medium.shares_lost_weight else arrived
        return self._after(pull, own, ports, came)

    def _after(self, pull: Array, own: Array, ports: Ports, came: Array) -> Array:
        if self._plan.medium.shares_lost_weight:
            pull /= _weight_left(ports, ports.weight * came)
        pull += own
        return pull

    def _neighbours(self, channel: Channel, own: Array, heard: Heard) -> list[Neighbour]:
        ports = heard.ports
        weight = ports.weight
        if self._plan.medium.shares_lost_weight:
            gains = (weight * heard.arrived)[None]
            weight = (gains / ports.spread(_weight_left(ports, gains)))[0]
        arrived = ports.by_slot(heard.arrived)
        values = ports.heard_by_slot(_in_full(channel, heard, 0.0), arrived, own)
        came = ports.by_slot(_came(channel, heard)) if channel.codec.sparse else arrived[:, None].repeat(len(own), 1)
        columns = (
            map(channel.from_rows, values),
            arrived,
            ports.by_slot(weight),
            self._indices.copy(),
            map(channel.mask_from_rows, came),
        )
        return [Neighbour(*one) for one in zip(*columns, strict=True)]

    @cached_property
    def _indices(self) -> Array:
        """[slot, node, trial]. A neighbour keeps its slot, also in the rounds in which it is not linked."""
        ports = Ports(self._plan, len(self._trials))
        indices = np.full((self._plan.slots, *self._lanes), -1)
        indices[ports.slot, ports.holder] = ports.peer[:, None]
        return indices

    def _channel(self, x: Array, name: str, part: int, exact: bool, hears_itself: bool = False) -> Channel:
        key = (name, part, exact, hears_itself)
        channel = self._channels.get(key)
        if channel is None:
            if (name, part, exact, not hears_itself) in self._channels:
                raise MisuseError(f"exchange {name!r} is used by net.broadcast and by another call; give each its name")
            channel = Channel(self._plan, self._trials, x, *key)
            self._channels[key] = channel
            for restart in self._restarts.values():
                channel.restart(restart)
        elif x.shape != channel.shape or x.dtype != channel.dtype:
            raise MisuseError(
                f"exchange {name!r} first carried {channel.dtype}{list(channel.shape[:-2])} and now "
                f"{x.dtype}{list(x.shape[:-2])}; give each quantity its own name, as in net.combine(x, 'other')"
            )
        if channel.delay is not None:
            self._require_punctual(channel.delay, name, part)
        return channel

    def _require_punctual(self, delay: DelayLine, name: str, part: int) -> None:
        """A message that waited for its part's next turn would have a longer delay than the scenario says."""
        earlier, latest = self._last_calls.get(name, (0, 0))
        if latest < self.round:
            earlier = latest
        self._last_calls[name] = (earlier, self.round)
        if delay.last_taken < earlier and delay.has_due(earlier):
            raise MisuseError(
                f"a delayed message for part {part} of exchange {name!r} was due while other parts had their turn; "
                "with network.delay, call net.receive in each round for every part that is not sent in it"
            )

    def restart_link(self, restart: LinkRestart) -> None:
        self._restarts[restart.port] = restart
        for channel in self._channels.values():
            channel.restart(restart)

    def restart_node(self, node: int) -> None:
        for channel in self._channels.values():
            channel.restart_node(node)

    def take_unchecked(self) -> list[tuple[int, Array]]:
        """What was sent as float64 since the last call, with its round, to trace where a NaN came from."""
        taken = self._unchecked
        self._unchecked = []
        return taken

    @property
    def clipped(self) -> int:
        return sum(channel.clipped for channel in self._channels.values())


def _in_full(channel: Channel, heard: Heard, otherwise: float) -> Array:
    """[value, port, trial]"""
    if not channel.codec.sparse:
        return heard.values
    return channel.codec.in_full(heard.values, np.full((channel.codec.ends.values, *heard.arrived.shape), otherwise))


def _came(channel: Channel, heard: Heard) -> Array:
    """Where a value came. It broadcasts against [value, port, trial]."""
    return heard.arrived & ~np.isnan(_in_full(channel, heard, np.nan)) if channel.codec.sparse else heard.arrived


def _weight_left(ports: Ports, gains: Array) -> Array:
    """[value, node, trial]: a node's own weight and those of what came, or 1 if they are all 0."""
    left = 1 - ports.total(ports.weight - (gains if gains.ndim == 3 else gains[None]))
    return np.where(left > 0, left, 1)

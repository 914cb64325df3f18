"""The one contract between the rounds and whatever carries their messages, and the count of those messages."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from nodeemu.core.arrays import Array, count_true
from nodeemu.core.codec import Codec
from nodeemu.core.datagrams import MOST_PAYLOAD, ip_bytes, pieces_of
from nodeemu.core.links import Links

UNEVEN = "every node must make the same exchanges in every round"
NO_BROADCAST = (
    "may send each neighbour something else, which --transport broadcast cannot; set codec.broadcast to true, use an "
    "algorithm that broadcasts, such as choco, or use --transport udp"
)
QUEUE_FULL = "its queue for the receiver was full"  # why a message was unsent, if the way itself was open
# These counts are mostly 0, and are then left out. The first two are the messages that are too large for one datagram,
# and their pieces. The last two concern broadcasts: the payload bytes that sending each only once has saved, and the IP
# bytes of doing so. They have a meaning only as sums over the network.
RARE_COUNTS = ("split", "pieces", "saved", "ip_broadcast")
BY_ROUND = ("sent", "payload", *RARE_COUNTS)  # the counts that are also kept for each round
PORT_COUNTS = (*BY_ROUND, "delivered", "missed", "values", "late", "lost", "withheld", "absent", "unsent")


class Fate(IntEnum):
    """What became of the message to one port in one trial. The numbers are stored, so they stay."""

    DROPPED = 0  # by the scenario. So an array of booleans, true where a link is up, is also one of fates
    DELIVERED = 1
    LATE = 2  # it came after its slot
    LOST = 3  # it never came
    WITHHELD = 4  # the sender chose silence
    MISSED = 5  # the sender was away, or behind the clock
    NONE = 6  # none was due, because the receiver was away or the link is one-way
    ABSENT = 7  # it was sent to a node that was away or behind the clock, so it says nothing of the link
    UNSENT = 8  # the sender's own machine refused to send it


_COUNTED = (Fate.DELIVERED, Fate.LATE, Fate.LOST, Fate.WITHHELD, Fate.MISSED, Fate.ABSENT, Fate.UNSENT)


def was_sent(fates: Array) -> Array:
    """Where a message left its sender, and so cost its bytes."""
    return (fates <= Fate.LOST) | (fates == Fate.ABSENT)


@dataclass(frozen=True)
class Quantity:
    """One named exchange of an algorithm, as every node sees it."""

    name: str
    part: int
    values: int
    payload: int  # the most bytes in a message
    varies: bool = False  # whether messages differ in size
    broadcast: bool = False  # whether all neighbours of a node get the same payload


@dataclass(frozen=True)
class Use:
    """How often one named exchange was made, and its size."""

    times: int
    values: int
    payload: int
    varies: bool = False
    broadcast: bool = False


# Symbols [symbol, port, trial], which mean nothing where no message was delivered; fates [port, trial]; and the bytes
# of the messages that were sent, which broadcast against those.
Delivery = tuple[Array, Array, Array]


class Transport(Protocol):
    links_alone: Links | None = None  # given if they alone decide what arrives, and it holds the whole network

    def exchange(
        self, round_: int, quantity: Quantity, codec: Codec, symbols: Array, sending: Array | None
    ) -> Delivery:
        """Send symbols from the round's ports, which are those of `codec.ends`, and return what came in at each.

        `sending` [port, trial] is false where the message is withheld, or None if none is.
        """


def count_fates(fates: Array, values: Array | int, sizes: Array) -> dict[str, Array]:
    """Each count as [exchange, port], summed over the trials.

    `fates` is [exchange, port, trial]. The bytes of each message broadcast against it, and the values in each against
    a count.
    """
    # The usual case needs one pass where the other needs many.
    if fates.dtype == bool or fates.max(initial=0) <= Fate.DELIVERED:
        counts = {"delivered": count_true(fates), "sent": np.full(fates.shape[:2], fates.shape[2])}
    else:
        counts = {fate.name.lower(): count_true(fates == fate) for fate in _COUNTED}
        counts["sent"] = count_true(was_sent(fates))
    counts["values"] = counts["sent"] * values
    if sizes.shape[2] == 1:
        counts["payload"] = counts["sent"] * sizes[..., 0]
    else:
        counts["payload"] = np.where(was_sent(fates), sizes, 0).sum(axis=2)
    if sizes.max(initial=0) > MOST_PAYLOAD:
        pieces = np.where(was_sent(fates), pieces_of(sizes), 0)
        counts["split"] = np.count_nonzero(pieces, axis=2)
        counts["pieces"] = pieces.sum(axis=2)
    return counts


def count_broadcasts(sizes: Array) -> dict[str, Array]:
    """What to add to the counts for messages that each sender sent once. `sizes` ends in the trials, and is 0 for none.

    Their receivers add to `saved` what they count as `payload`.
    """
    return {"saved": -sizes.sum(axis=-1), "ip_broadcast": ip_bytes(sizes).sum(axis=-1)}


def uses(times: Iterable[tuple[Quantity, int]]) -> dict[str, Use]:
    """By name, over all the parts of each."""
    found: dict[str, Use] = {}
    for quantity, count in times:
        before = found[quantity.name].times if quantity.name in found else 0
        found[quantity.name] = Use(
            before + count, quantity.values, quantity.payload, quantity.varies, quantity.broadcast
        )
    return found

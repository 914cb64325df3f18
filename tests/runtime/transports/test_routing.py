"""What the relay answers and when, against msgpack and the plan's own links."""

import random
from collections import defaultdict, deque

import msgpack
import pytest
import zmq
from helpers import small

import nodeemu
from nodeemu.core.links import links_of
from nodeemu.runtime.transports.base import Wires
from nodeemu.runtime.transports.relay import Relay

LINE = {"nodes": 5, "links": [[1, 2], [2, 3], [3, 4]], "drop": 0.3}  # and one node that is alone
ROUNDS = 6


class Bench:
    """A relay, and the server that it talks through."""

    def __init__(self, trials=1, withholds=False):
        self.plan = nodeemu.load(small(trials=trials, rounds=ROUNDS) | {"network": LINE}).plans[0]
        self.withholds = withholds
        self.up = links_of(self.plan, range(trials)).take(ROUNDS)
        self.descriptors = {}
        self.refused = 0
        self.frames = deque()
        self.answers = defaultdict(list)
        self.relay = Relay(self.plan, Wires(print, print, self, []))
        self.relay.begin(range(5))

    def receive(self):
        if not self.frames:
            raise zmq.Again
        return self.frames.popleft()

    def send(self, node, frame):
        self.answers[node].append(frame)

    def forget(self, node):
        pass

    def ports(self, node):
        return [(peer, trial) for peer in self.plan.neighbours(node) for trial in range(self.plan.trials)]

    def payload(self, round_, sender, receiver, trial):
        silent = self.withholds and (sender + trial + round_) % 5 == 0
        return False if silent else bytes([round_, sender, receiver, trial])

    def hear(self, round_, *nodes):
        for node in nodes:
            payloads = [self.payload(round_, node, *port) for port in self.ports(node)]
            self.frames.append((node, msgpack.packb([round_, *payloads])))
        self.relay.serve(60)

    def expected(self, round_, node, gone=None):
        sent = [None if peer == gone else self.payload(round_, peer, node, trial) for peer, trial in self.ports(node)]
        arrives = self.up[round_ - 1, self.plan.ports_of(node)].ravel()
        heard = [one if came or one is False else None for one, came in zip(sent, arrives, strict=True)]
        return msgpack.packb([round_, *heard])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("trials", "withholds"), [(1, False), (16, False), (17, False), (2, True)])
def test_in_any_order_each_node_gets_what_its_neighbours_sent_it_less_the_drops(trials, withholds, seed):
    bench = Bench(trials, withholds)
    sent = [0] * 5
    choose = random.Random(seed).choice
    while free := [node for node in range(5) if sent[node] == len(bench.answers[node]) < ROUNDS]:
        node = choose(free)
        sent[node] += 1
        bench.hear(sent[node], node)
    assert bench.up.any() and not bench.up.all() and not bench.refused
    assert bench.answers == {node: [bench.expected(n + 1, node) for n in range(ROUNDS)] for node in range(5)}


def test_a_node_waits_only_for_its_neighbours_and_runs_one_exchange_ahead_at_most():
    bench = Bench()
    bench.hear(1, 0, 1, 2)
    assert set(bench.answers) == {0, 1} and bench.relay.awaited() == (1, [3, 4])
    bench.hear(2, 0, 1)
    assert len(bench.answers[0]) == 1
    bench.hear(1, 3, 4)
    assert bench.answers[0] == [bench.expected(1, 0), bench.expected(2, 0)]


def test_a_malformed_frame_does_not_take_the_place_of_one_that_is_ahead():
    bench = Bench()
    bench.hear(1, 0, 1, 2)
    bench.frames.append((0, b"\xc1"))
    bench.hear(2, 0, 1)
    bench.hear(1, 3, 4)
    assert bench.answers[0][1:] == [bench.expected(2, 0)] and bench.refused == 1


def test_the_last_exchange_is_seen_through_though_a_node_has_finished():
    bench = Bench()
    bench.hear(ROUNDS, 0, 1)
    assert bench.answers[0] and bench.relay.serve(60, ending=True)
    bench.hear(ROUNDS, 2, 3, 4)
    assert len(bench.answers) == 5 and not bench.relay.serve(60, ending=True)


@pytest.mark.parametrize("has_sent", [False, True])
def test_all_neighbours_miss_a_lost_node_from_the_same_exchange(has_sent):
    bench = Bench(trials=8)
    bench.hear(1, *([0, 1] if has_sent else [0]))
    bench.relay.lose(1)
    bench.hear(1, 2, 3, 4)
    bench.hear(2, 0, 2, 3, 4)
    notice = msgpack.packb({"type": "lost", "node": 1})
    for node in (0, 2):
        first = [bench.expected(1, node), notice] if has_sent else [notice, bench.expected(1, node, gone=1)]
        assert bench.answers[node] == [*first, bench.expected(2, node, gone=1)]

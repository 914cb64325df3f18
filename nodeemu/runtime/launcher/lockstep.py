"""A variant in lockstep: every round waits for every node."""

from collections import Counter

from nodeemu.core.errors import Failure, MisuseError
from nodeemu.core.plan import COORDINATOR
from nodeemu.records import journal
from nodeemu.records.messages import Flow
from nodeemu.records.progress import Progress
from nodeemu.runtime.launcher.membership import Departure, Stage
from nodeemu.runtime.launcher.variant import TICK, Phase, Steps, VariantRun
from nodeemu.runtime.protocol import messages

_FRAME_LAYERS = ("zmtp", "curve")
_PINGS = 3  # that may be missed before what a node last said is out of date


class LockstepRun(VariantRun):
    def __post_init__(self) -> None:
        super().__post_init__()
        assert self._options.kind.coordinator_end is not None
        self._end = self._options.kind.coordinator_end(self._plan, self._wires)
        self._flows: list[Flow] = []
        self._first_missed: dict[int, int] = {}

    def _introduce(self) -> None:
        self._end.introduce(self._addresses)

    def _blocked(self, node: int, peer: int) -> str | None:
        if peer == COORDINATOR:
            return f"it cannot reach this machine's data port, {self._wires.data.port}"
        if peer > node:  # which is the one that dials, and is named itself
            return None
        return f"it cannot reach {self._members.describe(peer)} at {self._addresses[peer]}"

    def _go(self) -> messages.Go:
        self._end.begin(self._starters)
        return messages.Go()

    def _under_way(self) -> bool:
        return bool(self._members.running)

    def serve(self) -> bool:
        if self.phase != Phase.ROUNDS:
            return False
        try:
            return self._end.serve(TICK, ending=bool(self._members.at(Stage.FINISHED)))
        except MisuseError as error:
            awaited = self._end.awaited()
            self._journal.add(journal.Failed(Failure("error", str(error), None, awaited[0] if awaited else None)))
            return False

    def _step(self) -> None:
        for node in self._stalled():
            why = f"its payloads have not come for {self._options.silence:g} s, though it still reports"
            self._members.lose(node, why, self._now)

    def _waiting(self, seconds: float) -> dict[int, messages.Alive]:
        """The nodes that have waited for a payload longer than this."""
        states = {node: self._members[node].state for node in self._members.running}
        return {node: state for node, state in states.items() if state.waited > seconds}

    def _stalled(self) -> list[int]:
        """Nodes that still report, but whose payloads have stopped coming."""
        limit = self._options.silence + _PINGS * self._ping
        stuck = self._waiting(limit).values()
        if not stuck or self._now - self._members.calm_since < limit:
            return []
        if (awaited := self._end.awaited()) is not None:
            return awaited[1] or self._members.running
        first = min(state.round for state in stuck)
        wanted = Counter(peer for state in stuck if state.round == first for peer in state.waiting_for)
        return [peer for peer, _ in wanted.most_common(1)]

    def _progress(self) -> Progress:
        """A node holds the round up if others wait for it, and it is not itself waiting."""
        waiting = self._waiting(0)
        wanted = {peer for state in waiting.values() for peer in state.waiting_for}
        if waiting and (awaited := self._end.awaited()) is not None:
            wanted = set(awaited[1])
        lately = self._now - _PINGS * self._ping
        excused = {node for node in waiting if self._members[node].heard >= lately}
        return Progress(tally=self.tally, waiting=sorted(wanted.intersection(self._members.running) - excused))

    def _hear(self, node: int, message: messages.FromNode) -> None:
        match message:
            case messages.Need():
                self._end.hear(message)
            case messages.Cut(lost, round_) if lost in self.tally.lives.gone:
                self._first_missed[lost] = min(round_, self._first_missed.get(lost, round_))
                self._journal.add(journal.Missed(lost, self._first_missed[lost]))
            case messages.Counted(flows):
                self._flows += [Flow(node, peer, counts) for peer, counts in flows]
                self._members.advance(node, Stage.COUNTED)

    def departed(self, departure: Departure) -> None:
        if self.phase != Phase.WIND_UP:  # then the rounds are over, so it changes no result
            super().departed(departure)

    def _round_of(self, node: int) -> int:
        awaited = self._end.awaited()
        return max(super()._round_of(node), awaited[0] if awaited else 0)

    def _go_on_without(self, node: int) -> None:
        self._end.lose(node)

    def _wind_up(self) -> Steps:
        """Collect what the nodes have, and then the counts of both ends of every connection while it is still open."""
        if self._under_way():
            self._tell_all(messages.Stop())
        yield from self._await(lambda: self._members.at(Stage.JOINED, Stage.RUNNING))
        self._tell_all(messages.Count())
        yield from self._await(lambda: self._members.at(Stage.JOINED, Stage.FINISHED))

    def _ended(self) -> journal.Ended:
        own = [Flow(COORDINATOR, node, counts) for node, counts in self._end.flows().items()]
        gone = set(self._members.absent)
        kept = []
        for flow in self._flows + own:
            ends = {flow.sender, flow.receiver}
            counts = flow.counts
            if ends & self._wires.tunnelled:  # the kernel counted only a loopback hop
                counts = {layer: count for layer, count in counts.items() if layer in _FRAME_LAYERS}
            if not ends & gone:  # a closed connection's descriptor may already belong to another
                kept.append(Flow(flow.sender, flow.receiver, counts))
        return journal.Ended(flows=kept, whole=not gone)

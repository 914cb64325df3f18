"""Runs the rounds of the nodes and trials held in one place. The simulator and a node differ only in the transport.

A block of rounds goes through four stages:

    draw       the readings and the graph of each round            sources/
    step       the algorithm, once for each round                  engine/stepping.py
    exchange   each call to `net` from within a step               engine/messenger.py
    measure    the errors, scores and counts of the whole block    engine/meter.py
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from nodeemu.core.arrays import Array, keep_freed_memory
from nodeemu.core.errors import Failure, MisuseError, MixingError, RangeError
from nodeemu.core.exchange import Transport
from nodeemu.core.graphs import Graphs
from nodeemu.core.plan import Plan
from nodeemu.core.plugins import own_traceback
from nodeemu.core.ports import Ports
from nodeemu.core.reports import RECORDED, Report, Sensed
from nodeemu.core.turns import Attendance, Turn
from nodeemu.core.unpacked import UNPACKED
from nodeemu.core.witness import Lanes
from nodeemu.engine.block import Block
from nodeemu.engine.messenger import Messenger
from nodeemu.engine.meter import Meter
from nodeemu.engine.skipping import Skipper
from nodeemu.engine.stepping import started
from nodeemu.sources import open_source
from nodeemu.sources.base import Readings, Source, only_where
from nodeemu.sources.sensors import SensorCaller

Before = Callable[[int], Turn | None]  # is called with each round's number as it begins, and may wait


@dataclass
class _Unreported:
    """What has been measured since the last report, block by block."""

    first: int
    series: list[dict[str, Array]] = field(default_factory=list)
    history: list[Array] = field(default_factory=list)
    samples: list[Array] = field(default_factory=list)
    sensed: list[tuple[Array, Array, Array]] = field(default_factory=list)  # u, d and the truth

    def joined_series(self, counts: dict[str, Array], shape: tuple[int, int], trials: int) -> dict[str, Array]:
        """Those that have something to say, each as [round, node]."""
        joined: dict[str, Array] = {}
        start = 0
        for block in self.series:
            stop = start + len(block["msd"])
            for name, values in block.items():
                if name not in joined:
                    joined[name] = np.full(shape, np.nan if name.startswith(RECORDED) else 0.0)
                joined[name][start:stop] = values
            start = stop
        if "readings" in joined and (joined["readings"] == trials).all():
            del joined["readings"]
        return {name: values for name, values in (joined | counts).items() if not np.isnan(values).all()}

    def joined_readings(self) -> Sensed | None:
        if not self.sensed:
            return None
        # Blocks from before a source's first reading may have other shapes, and hold nothing.
        last_u, last_d, _ = self.sensed[-1]
        u = np.concatenate([_shaped_like(last_u, own, 0) for own, _, _ in self.sensed])
        d = np.concatenate([_shaped_like(last_d, own, np.nan) for _, own, _ in self.sensed])
        truth = np.concatenate([own for _, _, own in self.sensed])
        return Sensed(u, d, None if np.isnan(truth).all() else truth)


def _shaped_like(model: Array, rounds: Array, empty: float) -> Array:
    return rounds if rounds.shape[1:] == model.shape[1:] else np.full((len(rounds), *model.shape[1:]), empty)


class Engine:
    def __init__(
        self,
        plan: Plan,
        trials: range,
        transport: Transport,
        *,
        caller: SensorCaller | None = None,
        witnesses: Sequence[Lanes] | None = None,
        source: Source | None = None,
    ) -> None:
        """`caller` is given in a node's process, and `source` if other variants have the same readings."""
        keep_freed_memory()
        self._plan = plan
        self._until_the_end = ExitStack()
        self._until_the_end.enter_context(UNPACKED)
        self._trials = trials
        self._kept_trials = _trials_to_keep(plan, trials, in_a_node=caller is not None)
        self._graphs = Graphs(plan, trials)
        self._net = Messenger(plan, trials, transport)
        self._meter = Meter(plan, trials, in_a_node=caller is not None)
        self._all_read = np.ones((len(plan.nodes), len(trials)), bool)
        self._last_attendance: Array | None = None  # if the last round was unusual
        self._unreported = _Unreported(0)
        self._stepped = 0  # the rounds of this block that have their estimates
        self._skippers: dict[int, Skipper] = {}  # the algorithms that hold one node each
        self.done = 0
        self.estimates = np.zeros((plan.length, len(plan.nodes), len(trials)), plan.dtype)
        self.failure: Failure | None = None
        with self._guard():
            self._source = source or open_source(plan, trials, caller)
            self._algorithm = started(plan, trials, witnesses)
            if caller is not None:
                self._algorithm = self._skippers[0] = Skipper(self._algorithm, plan.algorithm.period)
            elif plan.loss is not None and plan.loss.script is not None:
                for node in plan.loss.script.skippers:
                    self._separate(node)

    @property
    def finished(self) -> bool:
        return self.failure is not None or self.done == self._plan.rounds

    @property
    def block(self) -> int:
        """The most rounds that it runs at a time."""
        return self._source.block

    def skip(self, rounds: int) -> None:
        """For a node that comes back: pass over the rounds before its first."""
        if self.failure is None:
            self._source.skip(rounds)
        self.done = rounds
        self._unreported = _Unreported(rounds)

    def advance(self, most: int, before: Before | None = None) -> None:
        """Run up to `most` rounds. Those that were completed are measured even if an exception cuts the rest short."""
        count = min(most, self._source.block, self._plan.rounds - self.done)
        w = np.empty((count + 1, *self.estimates.shape), self._plan.dtype)
        w[0] = self.estimates
        unusual: dict[int, Array] = {}
        self._stepped = 0
        with self._guard():
            data, graphs = self._draw(count)
            try:
                self._step(data, graphs, w, unusual, before)
            finally:
                unchecked = self._net.take_unchecked()
                self._measure(Block(self.done, data, w[: self._stepped + 1], unusual, unchecked))

    def _draw(self, rounds: int) -> tuple[Readings, list[Ports]]:
        return self._source.take(rounds), [self._graphs.at(self.done + t + 1) for t in range(rounds)]

    def _step(
        self, data: Readings, graphs: list[Ports], w: Array, unusual: dict[int, Array], before: Before | None
    ) -> None:
        """Fill in `w` round by round, and the attendance of the rounds that are `unusual`."""
        net = self._net
        live = self._plan.data.is_plugin
        shape = self.estimates.shape
        dtype = self.estimates.dtype
        # The readings are measured against afterwards, so the algorithm must not change them.
        for t, (u, d, graph) in enumerate(zip(_read_only(data.u), _read_only(data.d), graphs, strict=True)):
            round_ = self.done + t + 1
            net.begin_round(round_, self._all_read if data.present is None else data.present[t], graph)
            turn = None if before is None else before(round_)
            if turn is not None:
                unusual[t] = self._take_turn(turn, w[t])
            elif live:
                self._source.read(round_, None)
            if live:  # its first reading may have brought new arrays, of other shapes
                u = _read_only(data.u[t])
                d = _read_only(data.d[t])
            if turn is not None:
                reads = (unusual[t] == Attendance.PRESENT)[:, None]
                u = np.where(reads, u, 0)
                d = np.where(reads, d, 0)
            estimate = self._algorithm.step(u, d, net)
            if type(estimate) is not np.ndarray or estimate.shape != shape or estimate.dtype is not dtype:
                self._check(estimate)
            w[t + 1] = estimate
            self._stepped += 1
            if live:
                self._source.act(round_, w[t + 1])

    def _take_turn(self, turn: Turn, w: Array) -> Array:
        """Do what is unusual about this round, also to its first estimates `w`. Returns its attendance."""
        for node in turn.returning:
            self._restart(node)
            w[:, node] = 0
        for restart in turn.restarts:
            self._net.restart_link(restart)
        attendance = np.full(len(self._plan.nodes), Attendance.PRESENT, np.uint8)
        if turn.attendance is not None:
            attendance[:] = turn.attendance
        for node, skipper in self._skippers.items():
            if attendance[node] == Attendance.SKIPPED:
                skipper.skips = self._net.round
        reads = attendance == Attendance.PRESENT
        self._source.read(self._net.round, reads)
        self._net.has_reading = self._net.has_reading & reads[:, None]
        return attendance

    def _separate(self, node: int) -> None:
        """Give a node a new algorithm of its own."""
        from nodeemu.engine.lives import Lives  # only the simulator comes here, so a Pi needs no greenlet

        if not isinstance(self._algorithm, Lives):
            self._algorithm = Lives(self._algorithm)
        self._skippers[node] = Skipper(started(self._plan.for_node(node), self._trials), self._plan.algorithm.period)
        self._algorithm.restart(node, self._skippers[node])

    def _restart(self, node: int) -> None:
        self._separate(node)
        self._source.restart(node)
        self._net.restart_node(node)
        self._meter.divergence.restart(node, self._net.round)

    def _check(self, estimate: object) -> None:
        method = f"{self._plan.algorithm.kind}.step"
        if not isinstance(estimate, np.ndarray) or estimate.shape != self.estimates.shape:
            gave = f"shape {estimate.shape}" if isinstance(estimate, np.ndarray) else repr(estimate)
            raise MisuseError(f"{method} must return the estimate, shaped like node.zeros(node.length); it gave {gave}")
        if estimate.dtype.kind == "c" and not self._plan.complex:
            raise MisuseError(f"{method} returned a complex estimate of real data")

    def _measure(self, block: Block) -> None:
        recorded = self._net.curves.close(block)
        if not block.rounds:
            return
        measured = self._meter.measure(block, recorded)
        count = measured.rounds
        self.failure = measured.failure
        self._unreported.series.append(measured.series)
        if measured.history is not None:
            self._unreported.history.append(measured.history)
        if measured.samples is not None:
            self._unreported.samples.append(measured.samples)
        if self._kept_trials:
            self._keep_readings(block, count)
        if count:
            self.estimates = block.w[count].copy()
            self._last_attendance = block.unusual.get(count - 1)
        self.done += count

    def _keep_readings(self, block: Block, rounds: int) -> None:
        data = block.data
        present = block.present
        assert present is not None and data.truth is not None, "a user's source gives both"
        kept = (slice(rounds), ..., slice(self._kept_trials))
        d = only_where(present[kept], data.d[kept], np.nan)
        self._unreported.sensed.append((data.u[kept], d, data.truth[kept]))

    def report(self, *, last: bool) -> Report:
        """What was measured since the last report."""
        if last:
            self._until_the_end.close()
        new = self._unreported
        self._unreported = _Unreported(self.done)
        shape = (self.done - new.first, len(self._plan.nodes))
        away = False if self._last_attendance is None else self._last_attendance[:, None] == Attendance.ABSENT
        counter = self._net.counter
        series = new.joined_series(counter.close(new.first, shape[0]), shape, len(self._trials))
        return Report(
            first=new.first,
            sums=np.array(list(series.values())).reshape(len(series), *shape).swapaxes(0, 1),
            series=list(series),
            estimates=np.where(away, np.nan, self.estimates),
            tail=self._meter.tail if last else None,
            curve_tails=self._meter.curve_tails if last and self._meter.curve_tails else None,
            squares=self._meter.squares if last else None,
            offset=self._meter.offset.value() if last else None,
            history=np.concatenate(new.history) if new.history else None,
            own_truth=self._meter.knows_truth and self._plan.reference is None,
            sensed=new.joined_readings(),
            samples=np.concatenate(new.samples) if new.samples else None,
            ports={key: counts.copy() for key, counts in counter.ports.items() if counts.any()},
            counted=counter.last_round if counter.last_round > self.done else None,
            exchanges=counter.exchanges,
            clipped=self._net.clipped,
            failure=self.failure,
            last=last,
        )

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Turn an error into a failure, unless an earlier divergence, which is then its cause, has been found."""
        try:
            with np.errstate(all="ignore"):  # overflow is found by the meter, which can say where
                yield
        except (Exception, SystemExit) as error:
            self.failure = self.failure or self._failure_from(error)

    def _failure_from(self, error: BaseException) -> Failure:
        round_ = self._net.round
        if isinstance(error, RangeError):
            return Failure("range", str(error), error.node, round_, self._trials[error.trial] + 1, origin=True)
        if isinstance(error, MixingError):
            return Failure("mixing", str(error), None, round_)
        alone = int(self._plan.nodes[0]) if len(self._plan.nodes) == 1 else None
        return Failure("error", own_traceback(error), alone, round_ or None)


def _trials_to_keep(plan: Plan, trials: range, *, in_a_node: bool) -> int:
    """Of how many trials the readings are reported. Only those of a user's source cannot be made again."""
    if not plan.data.is_plugin:
        return 0
    if in_a_node:  # all, to be replayed
        return len(trials)
    # With no truth, the first trial's tell how well the regressors are conditioned.
    return 1 if trials.start == 0 and plan.reference is None else 0


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view

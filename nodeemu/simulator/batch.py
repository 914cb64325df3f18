"""One batch of trials, with all of its nodes, of one variant or of several side by side."""

import math
import time
from collections.abc import Hashable, Iterator
from contextvars import copy_context
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby

from nodeemu.core.loops import COMPILER
from nodeemu.core.plan import Plan
from nodeemu.core.reports import Report
from nodeemu.core.sharing import SHARED
from nodeemu.core.streams import BLOCK
from nodeemu.engine.rounds import Engine
from nodeemu.simulator.footprint import state_bytes
from nodeemu.simulator.memory import transport_of
from nodeemu.sources import open_source
from nodeemu.sources.base import SharedSource, Source
from nodeemu.system import mapped
from nodeemu.system.build import build
from nodeemu.system.packing import as_type, pack, unpack

COMPILER_MODULE = "nodeemu.simulator.compiler"
REPORT_EVERY = 0.25  # seconds
# By trials in a batch, the bytes that it may take. One below a whole block wastes random numbers, so it is put off.
_ROOM = {5 * BLOCK: 2.5e6, 2 * BLOCK: 2.5e6, BLOCK: 100e6, 10: 400e6}
_LAST_CACHE = 16e6  # bytes
_MOST_TOGETHER = 16  # plans. Their draws are then a small part of the work, and a sweep that is stopped loses no more
_TOGETHER_BYTES = 64e6
_LONGEST_STRIDE = 1024  # rounds
_ROUND_SECONDS = 5e-5  # however little a round holds
_BYTE_SECONDS = 1.9e-9  # and for each byte of the vectors at its nodes and ports
_SCORE_SECONDS = 1.5e-8  # to score one estimate on one row


@dataclass
class Batch:
    plans: list[Plan]  # all have the same rounds
    trials: range
    compiled: bool = False

    def run(self) -> Iterator[tuple[int, Report]]:
        """Reports as the rounds go, each with the position of its plan. A plan's final one has `last` set."""
        context = copy_context()  # so that the caller's own work, between two reports, shares nothing with this
        reports = self._run()
        while (report := context.run(next, reports, None)) is not None:
            yield report

    def _run(self) -> Iterator[tuple[int, Report]]:
        shared: dict[Hashable, object] = {}
        if self.compiled:
            COMPILER.set(import_module(COMPILER_MODULE).compiled)
        if len(self.plans) > 1:
            SHARED.set(shared)
        transports = [transport_of(plan, self.trials) for plan in self.plans]
        parts = zip(self.plans, transports, self._sources(), strict=True)
        running = dict(enumerate(Engine(plan, self.trials, way, source=source) for plan, way, source in parts))
        stride = 1  # rounds between two looks at the clock
        due = time.monotonic() + REPORT_EVERY
        while True:
            for position in [position for position, engine in running.items() if engine.finished]:
                yield position, running.pop(position).report(last=True)
            if not running:
                return
            if time.monotonic() >= due:
                mapped.release()  # a long replay reads its readings and arrivals from files
                yield from ((position, engine.report(last=False)) for position, engine in running.items())
                due = time.monotonic() + REPORT_EVERY * math.sqrt(len(running))  # each plan's report takes a while
            began = time.monotonic()
            rounds = min(stride, *(engine.block for engine in running.values()))
            for position, engine in running.items():
                engine.advance(rounds, transports[position].turn)
            shared.clear()
            if time.monotonic() - began < REPORT_EVERY:
                stride = min(2 * stride, _LONGEST_STRIDE)

    def _sources(self) -> Iterator[Source | None]:
        """Plans with the same Gaussian data get readers of one source. The engine opens any other."""
        opened: dict[bytes, SharedSource] = {}
        for plan in self.plans:
            if plan.data.gaussian is None or len(self.plans) == 1:
                yield None
                continue
            model = pack([plan.seed, plan.count, plan.length, plan.complex, plan.data])
            if model not in opened:
                opened[model] = SharedSource(open_source(plan, self.trials))
            yield opened[model].reader()

    def packed(self, *, same_machine: bool = False) -> bytes:
        plans = [mapped.with_references(plan) if same_machine else plan for plan in self.plans]
        return pack([build(), plans, self.trials.start, self.trials.stop, self.compiled])

    @classmethod
    def unpacked(cls, data: bytes) -> "Batch":
        theirs, *rest = unpack(data)
        if theirs != build():
            raise RuntimeError(f"this worker has nodeemu build {build()}, not {theirs}; install the same version on it")
        plans, start, stop, compiled = rest
        return cls([as_type(Plan, mapped.without_references(plan)) for plan in plans], range(start, stop), compiled)


def split(plan: Plan) -> Iterator[range]:
    """The trials of each batch. They depend on the plan alone, so the number of jobs changes no sum."""
    size = _batch_size(plan)
    for start in range(0, plan.trials, size):
        yield range(start, min(start + size, plan.trials))


def side_by_side(plans: list[Plan], workers: int) -> Iterator[range]:
    """The positions of plans that follow each other, and that share their draws by running together."""
    start = 0
    for _, alike in groupby(plans, lambda plan: (plan.seed, plan.rounds, plan.trials, _batch_size(plan))):
        first, *others = alike
        count = 1 + len(others)
        batches = math.ceil(first.trials / _batch_size(first))
        each = max(map(state_bytes, [first, *others])) * len(next(split(first)))
        most = int(min(_MOST_TOGETHER, max(_TOGETHER_BYTES // each, 1)))
        # Every worker gets as many batches as every other, where there are plans enough for that.
        multiple = workers // math.gcd(workers, batches) if batches < 4 * workers else 1
        groups = min(math.ceil(count / most / multiple) * multiple, count)
        yield from (range(start + n * count // groups, start + (n + 1) * count // groups) for n in range(groups))
        start += count


def _batch_size(plan: Plan) -> int:
    """The largest that suits the cache."""
    one_trial = state_bytes(plan)
    for size, room in _ROOM.items():
        if size * one_trial <= room:
            return size
        # A larger one makes fewer calls, which is worth more than the nearest cache if it leaves work for two cores.
        if size * one_trial <= _LAST_CACHE and 2 * size <= plan.trials:
            return size
        # The objects of a user's source share their module within a block of trials, as they do in a node.
        if size == BLOCK and plan.data.is_plugin:
            return size
    return 1


def seconds_needed(plan: Plan) -> float:
    """A rough guess, only to decide whether starting workers is worth it."""
    vectors = (plan.busy_ports + len(plan.nodes)) * plan.trials
    vectors += (math.prod(plan.d_shape) - 1) * len(plan.nodes) * plan.trials  # the further rows of a batch
    seconds = plan.rounds * (_ROUND_SECONDS + _BYTE_SECONDS * plan.vector_bytes * vectors)
    if plan.data.dataset is not None and plan.problem.scored_on == "rows":
        estimates = plan.rounds / plan.scored.every * len(plan.nodes) * plan.trials
        seconds += _SCORE_SECONDS * estimates * len(plan.data.dataset.rows.d)
    return seconds

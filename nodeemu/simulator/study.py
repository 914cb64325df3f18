"""Several plans through a pool, each put together from its batches in the order of its trials."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from nodeemu.core.errors import Failure
from nodeemu.core.plan import Plan
from nodeemu.core.reports import Report
from nodeemu.records.journal import Began
from nodeemu.records.progress import Progress, Watch
from nodeemu.records.tally import Tally
from nodeemu.simulator.batch import Batch, seconds_needed, side_by_side, split
from nodeemu.simulator.pools import Pool, Workers, in_process, on_dask
from nodeemu.system.processes import StopFlag, cores

_WORTH_WORKERS = 0.6  # seconds of work, below which starting them costs more than they save
_WORTH_COMPILED = 2.0  # the same, for loading compiled code


def _seconds_of(plans: list[Plan]) -> float:
    return sum(map(seconds_needed, plans))


class Simulator:
    """Runs the plans of one job. What it has started for some of them, it keeps for those that follow."""

    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = jobs
        self.cluster: Any = None  # a Dask client, in place of local workers
        self._workers = Workers()
        self._seconds = 0.0  # of all the work so far, as estimated

    def close(self) -> None:
        self._workers.close()

    def prepare(self, plans: list[Plan]) -> None:
        """Work like these plans is to come. If that will need workers, they start now, while the caller goes on."""
        jobs = min(self.jobs or cores(), len(plans))
        if self.cluster is None and jobs > 1 and _seconds_of(plans) > _WORTH_COMPILED:
            self._workers.prepare(jobs)

    def _jobs_for(self, plans: list[Plan]) -> int:
        if self.jobs is not None:
            return self.jobs
        can_share = len(plans) > 1 or any(len(next(split(plan))) < plan.trials for plan in plans)
        return cores() if can_share and self._seconds + _seconds_of(plans) > _WORTH_WORKERS else 1

    def runs_here(self, plans: list[Plan]) -> bool:
        """In the caller's thread. Users' code always runs in a worker, where its hanging or printing does no harm."""
        return self.cluster is None and self._jobs_for(plans) == 1 and not any(plan.has_plugins for plan in plans)

    def _pool(self, plans: list[Plan]) -> tuple[Pool, int]:
        """And how many workers it has."""
        if self.runs_here(plans):
            return in_process, 1
        if self.cluster is not None:
            return partial(on_dask, client=self.cluster), max(sum(self.cluster.nthreads().values()), 1)
        jobs = self._jobs_for(plans)
        return partial(self._workers.run, jobs=jobs), jobs

    def run(self, variants: list[Began], stop: StopFlag, watch: Watch) -> Iterator[tuple[int, Tally]]:
        """Each plan's position and outcome as it ends; after a stop, what there is of those under way."""
        plans = [one.plan for one in variants]
        pool, workers = self._pool(plans)
        self._seconds += _seconds_of(plans)
        work = _Work(variants, workers, compiled=self._seconds > _WORTH_COMPILED)
        shown = None
        with closing(pool(work)) as events:
            for event in events:
                if event is not None:
                    ended = list(work.hear(*event))
                    shown = work.first_under_way() or (ended[-1][1] if ended else shown)
                    yield from ended
                watch(Progress("" if shown else "starting", work.fraction, shown))
                if stop.is_set():
                    break
        for assembly in work.under_way.values():
            yield from assembly.end()


class _Assembly:
    """One plan's batches, which finish in any order."""

    def __init__(self, position: int, began: Began) -> None:
        self.position = position
        self._began = began
        self._since = time.monotonic()
        self._whole: Tally | None = None
        self._parts: dict[int, Tally] = {}
        self._ended: set[int] = set()
        self.failing = False

    def has_ended(self, trials: range) -> bool:
        return trials.start in self._ended

    def forget(self, trials: range) -> None:
        """For a batch that is to be run again."""
        self._parts.pop(trials.start, None)

    def add(self, trials: range, report: Report | str) -> None:
        if trials.start not in self._parts:
            self._parts[trials.start] = Tally(self._began.plan, len(trials), self._began.positions)
        part = self._parts[trials.start]
        if isinstance(report, str):
            part.fail(Failure("error", report))
        else:
            part.add(None, report)
        if isinstance(report, str) or report.last:
            self._ended.add(trials.start)
            self.failing |= part.failure is not None
        if self._whole is None and 0 in self._ended:
            self._whole = self._parts.pop(0)
        while self._whole is not None and not self.finished and self._whole.trials in self._ended:
            self._whole.extend(self._parts.pop(self._whole.trials))

    @property
    def finished(self) -> bool:
        whole = self._whole
        return whole is not None and (whole.failure is not None or whole.trials == whole.plan.trials)

    @property
    def so_far(self) -> Tally | None:
        """The trials that are complete or, before there are any, the first batch's rounds."""
        return self._whole or self._parts.get(0)

    def end(self) -> Iterator[tuple[int, Tally]]:
        if (tally := self.so_far) is not None:
            tally.end(time.monotonic() - self._since)
            yield self.position, tally


class _Work(Iterator[Batch]):
    """The batches of some plans, handed out as a pool asks for them, and what has come of those."""

    def __init__(self, variants: list[Began], workers: int, *, compiled: bool) -> None:
        self.under_way: dict[int, _Assembly] = {}  # by the identity of the plan
        self._variants = variants
        self._compiled = compiled
        self._fresh = self._batches(workers)
        self._again: deque[Batch] = deque()
        self._all = sum(one.plan.rounds * one.plan.trials for one in variants)
        self._done = 0

    def __next__(self) -> Batch:
        return self._again.popleft() if self._again else next(self._fresh)

    def _batches(self, workers: int) -> Iterator[Batch]:
        plans = [one.plan for one in self._variants]
        # In a small job there is little to share, and each variant should end, or hang, by itself.
        alone = (range(position, position + 1) for position in range(len(plans)))
        for group in side_by_side(plans, workers) if self._compiled else alone:
            assemblies = {position: _Assembly(position, self._variants[position]) for position in group}
            self.under_way |= {id(plans[position]): assembly for position, assembly in assemblies.items()}
            for trials in split(plans[group.start]):
                if sound := [plans[position] for position, assembly in assemblies.items() if not assembly.failing]:
                    yield Batch(sound, trials, self._compiled)

    @property
    def fraction(self) -> float:
        return min(self._done / self._all, 1.0)

    def first_under_way(self) -> Tally | None:
        return next((assembly.so_far for assembly in self.under_way.values()), None)

    def hear(self, batch: Batch, position: int | None, report: Report | str) -> Iterator[tuple[int, Tally]]:
        """Yields a plan that has thereby ended. Text, with no position, says why the batch's worker died."""
        if position is None and len(batch.plans) > 1:  # only one of them may be to blame, so each is run alone
            for plan in batch.plans:
                if (assembly := self.under_way.get(id(plan))) and not assembly.has_ended(batch.trials):
                    assembly.forget(batch.trials)
                    self._again.append(replace(batch, plans=[plan]))
            return
        plan = batch.plans[position or 0]
        if (assembly := self.under_way.get(id(plan))) is None:
            return
        assembly.add(batch.trials, report)
        if isinstance(report, Report):
            self._done += len(report.sums) * len(batch.trials)
        if assembly.finished:
            yield from self.under_way.pop(id(plan)).end()

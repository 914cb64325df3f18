"""The measuring stage: the series of the nodes held here, and the sums that a summary needs."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nodeemu.core.arrays import Array, are_rows
from nodeemu.core.errors import Failure
from nodeemu.core.plan import Plan, tail_start
from nodeemu.core.problem import Problem
from nodeemu.core.reports import BASIC_SERIES, METRICS, RECORDED
from nodeemu.engine.block import Block
from nodeemu.engine.divergence import GROWTH, HUGE, Divergence
from nodeemu.engine.metrics import EMSE, MSD, metrics_of
from nodeemu.engine.scores import Scorer, of_readings
from nodeemu.problems import make_problem

UNPREDICTED = "unpredicted"  # a series that is reported if u w cannot be compared with d, because of their shapes
_NO_TRUTH = np.full((1, 1, 1, 1), np.nan)


class Measurement(NamedTuple):
    """Of a block's rounds, up to the first that diverged."""

    rounds: int
    series: dict[str, Array]  # summed over trials; each broadcasts against [round, node]
    history: Array | None
    samples: Array | None  # see Report
    failure: Failure | None


class _Offset:
    """The part of the MSD that is a fixed offset: the product of the mean errors in two stretches far apart.

    Noise in one stretch says little of the other, so it drops out. They are the run's seventh tenth and its last.
    """

    def __init__(self, plan: Plan, lanes: tuple[int, int]) -> None:
        self._length = max(plan.rounds // 10, 1)
        self._starts = (plan.rounds * 3 // 5, plan.rounds - self._length)
        self._sums = np.zeros((2, plan.length, *lanes), plan.dtype)
        self._counts = np.zeros((2, 1, *lanes))

    def add(self, first: int, w: Array, truth: Array, known: Array | None) -> None:
        for stretch, start in enumerate(self._starts):
            if not first - self._length < start < first + len(w):
                continue
            rounds = slice(max(start - first, 0), start + self._length - first)
            part = w[rounds] - (truth if len(truth) == 1 else truth[rounds])
            if known is None:
                self._sums[stretch] += part.sum(axis=0)
                self._counts[stretch] += len(part)
            else:
                self._sums[stretch] += (part * known[rounds, None]).sum(axis=0)
                self._counts[stretch] += known[rounds].sum(axis=0)

    def value(self) -> Array:
        with np.errstate(all="ignore"):
            early, late = self._sums / self._counts
            return (early * late.conj()).real.sum(axis=(0, 2))


class Meter:
    """Measures a block of rounds at a time, which costs a node far less than measuring each."""

    def __init__(self, plan: Plan, trials: range, *, in_a_node: bool) -> None:
        self._plan = plan
        self._in_a_node = in_a_node
        self._trials = trials
        lanes = (len(plan.nodes), len(trials))
        self.tail = np.zeros((len(BASIC_SERIES), *lanes))
        self.squares = np.zeros((len(METRICS), len(plan.nodes)))
        self.curve_tails: dict[str, Array] = {}  # see Report
        self.offset = _Offset(plan, lanes)
        self.divergence = Divergence(plan, lanes)
        self.knows_truth = False
        self._tail_start = tail_start(plan.rounds)
        self._all_read = np.array(len(trials))

    @cached_property
    def _problem(self) -> Problem:
        """It is made in the first block, where an error in a user's class becomes the run's failure."""
        return make_problem(self._plan, self._trials)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._plan, self._problem, in_a_node=self._in_a_node)

    @cached_property
    def _problem_truth(self) -> Array | None:
        return self._problem.truth()

    def measure(self, block: Block, recorded: dict[str, Array]) -> Measurement:
        """`recorded` are the algorithm's own curves."""
        absent = block.absent
        truth, known = self._truth(block, absent)
        u = block.data.u[: block.rounds]
        d = block.data.d[: block.rounds]
        predicts = self._plan.problem.is_least_squares and are_rows(u.shape[1:-2], d.shape[1:-2], self._plan.length)
        present = block.present
        rows = metrics_of(self._plan, block, truth, predicts=predicts)
        diverged, push = self.divergence.judge(block.first, (u, d) if predicts else None, rows, block.w)
        failure = None if diverged is None else self._failure(block, ~(rows[:, MSD] < HUGE), diverged)

        count = block.rounds if failure is None or failure.round is None else failure.round - block.first - 1
        rows = rows[:count]
        if present is not None:
            present = present[:count]
        if known is not None:
            known = known[:count]
            rows[:, MSD] *= known
            rows[:, EMSE] *= known
        self._add_to_tail(rows, present, max(self._tail_start - block.first, 0))
        self.offset.add(block.first, block.w[1 : count + 1], truth[:count], known)

        series = dict(zip(METRICS, np.einsum("rsnt->srn", rows), strict=True))
        series["readings"] = self._all_read if present is None else present.sum(axis=2)
        if known is not None:
            for name in ("msd", "emse"):
                series[name][~known.all(axis=2)] = np.nan
        if push is not None:
            series["push"] = push[:count].sum(axis=2)
        if block.data.failed is not None and block.data.failed.any():
            series["failed_reads"] = block.data.failed[:count].sum(axis=2)
        if self._plan.problem.is_least_squares and not predicts:
            series[UNPREDICTED] = series["readings"]
        scores, samples = self._scores(block, count)
        for name, values in (scores | recorded).items():
            series[RECORDED + name] = self._curve(name, values[:count], block.first, absent)
        keeps_history = self._plan.tracked and self._trials.start == 0
        history = block.w[1 : count + 1, ..., 0].copy() if keeps_history else None
        if absent is not None:
            series["mse"][absent[:count]] = np.nan
            if history is not None:
                history.swapaxes(1, 2)[absent[:count]] = np.nan
        return Measurement(count, series, history, samples, failure)

    def _scores(self, block: Block, rounds: int) -> tuple[dict[str, Array], Array | None]:
        """Of the block's first rounds: each score as [round, node, trial], or else the estimates to take them from."""
        scored_on = self._plan.problem.scored_on
        if scored_on is None:
            return {}, None
        if scored_on == "readings":
            scored = np.arange(rounds)
            present = block.present
            data = block.data
            found = of_readings(
                data.u[scored], data.d[scored], block.w[scored], True if present is None else present[scored]
            )
        else:
            scored = self._plan.scored.places(block.first, rounds)
            if not len(scored):
                return {}, None
            if self._scorer.hands_in:
                return {}, block.w[scored + 1]
            found = self._scorer.of_estimates(block.w[scored + 1])
        scores = {name: np.full((rounds, *block.w.shape[2:]), np.nan) for name in found}
        for name, values in found.items():
            scores[name][scored] = values
        return scores, None

    def _curve(self, name: str, values: Array, first: int, absent: Array | None) -> Array:
        """From [round, node, trial] to the sum over trials, which is NaN where one is not finite or a node was away."""
        known = np.isfinite(values)
        if absent is not None:
            known &= ~absent[: len(values), :, None]
        values = np.where(known, values, np.nan)
        tail = values[max(self._tail_start - first, 0) :]
        if len(tail):
            self.curve_tails[name] = self.curve_tails.get(name, 0) + sum_and_count(tail)
        return values.sum(axis=2)

    def _truth(self, block: Block, absent: Array | None) -> tuple[Array, Array | None]:
        """The truth, with zeros where it is unknown; and, unless that is all, where a deviation means something."""
        truth = _NO_TRUTH
        if self._problem_truth is not None:
            truth = self._problem_truth[None]
        elif block.data.truth is not None and block.data.truth.shape[1] == self._plan.length:
            truth = block.data.truth[: block.rounds]
        unknown = np.isnan(truth[:, 0])
        if absent is None and not np.count_nonzero(unknown):
            self.knows_truth = True
            return truth, None
        self.knows_truth |= not unknown.all()
        if absent is not None:
            unknown = unknown | absent[..., None]
        return np.nan_to_num(truth), np.broadcast_to(~unknown, (block.rounds, *block.w.shape[2:]))

    def _add_to_tail(self, rows: Array, present: Array | None, start: int) -> None:
        """The tail starts at this one of the rows."""
        rows = rows[start:]
        if len(rows):
            metrics, readings = self.tail[:-1], self.tail[-1]
            for row in rows:
                metrics += row  # round by round, so that the sum does not depend on the blocks
            readings += len(rows) if present is None else present[start:].sum(axis=0)
            self.squares += np.einsum("rsnt,rsnt->sn", rows, rows)

    def _failure(self, block: Block, not_finite: Array, diverged: Array) -> Failure | None:
        unsound = not_finite | diverged
        if not unsound.any():
            return None
        t, node, trial = np.argwhere(unsound)[0].tolist()
        round_ = block.first + t + 1
        detail = GROWTH
        sender = None
        if not_finite[t, node, trial]:
            detail = "its estimate is not finite"
            sender = _first_to_send_nan(block, round_, not_finite[t])
        if sender is not None:
            node, trial = sender
        index = int(self._plan.nodes[node])
        return Failure("diverged", detail, index, round_, self._trials[trial] + 1, origin=sender is not None)


def sum_and_count(values: Array) -> Array:
    """Of what is not NaN along the first axis."""
    return np.stack([np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0)])


def _first_to_send_nan(block: Block, round_: int, not_finite: Array) -> list[int] | None:
    """Its node and trial. Neighbours that mix in a NaN have one in the same round, so the estimates cannot tell."""
    for sent_in, values in block.unchecked:
        senders = not_finite & ~np.isfinite(values).all(axis=0)
        if sent_in == round_ and senders.any():
            return np.argwhere(senders)[0].tolist()
    return None

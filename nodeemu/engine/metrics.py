"""The MSD, the EMSE and the MSE of each node and trial in a block of rounds."""

from typing import Any

import numpy as np

from nodeemu.core.arrays import Array, abs2, by_lane
from nodeemu.core.loops import arithmetic, compiling, loop
from nodeemu.core.plan import Plan
from nodeemu.core.reports import METRICS
from nodeemu.engine.block import Block

MSD, EMSE, MSE = range(len(METRICS))


def metrics_of(plan: Plan, block: Block, truth: Array, *, predicts: bool) -> Array:
    """[round, metric, node, trial]. Errors that have no meaning are 0, since NaN says that a node was away."""
    rows = np.empty((block.rounds, len(METRICS), *block.w.shape[2:]))
    _fill_in_msd(block.w[1:], truth, rows)
    if predicts:
        _fill_in_errors(plan, block, truth, rows)
    else:
        rows[:, EMSE:] = 0
    if block.present is not None:  # of these, only the MSD has a value without a reading
        rows[:, EMSE:] = np.where(block.present[:, None], rows[:, EMSE:], 0)
    return rows


def _fill_in_msd(w: Array, truth: Array, rows: Array) -> None:
    if not compiling():
        deviation = w - truth
        rows[:, MSD] = np.einsum("rm...,rm...->r...", deviation, deviation.conj()).real
        return
    if truth.shape[1:3] != (w.shape[1], 1):
        truth = truth + np.zeros(w.shape[1:], w.dtype)
    _msd_loop(by_lane(w), by_lane(truth), by_lane(rows))


def _fill_in_errors(plan: Plan, block: Block, truth: Array, rows: Array) -> None:
    """The EMSE and the MSE."""
    data = block.data
    before = block.w[:-1]
    if compiling() and data.clean is not None:
        _errors_loop(by_lane(before), by_lane(data.u), by_lane(data.clean), by_lane(data.d), by_lane(rows))
        return
    u = data.u[: block.rounds]
    d = data.d[: block.rounds]
    if u.ndim == before.ndim:
        output = np.einsum("rm...,rm...->r...", u, before)
        clean = np.add.reduce(u * truth, axis=1) if data.clean is None else data.clean[: block.rounds]
        rows[:, EMSE] = abs2(clean - output)
        rows[:, MSE] = abs2(d - output)
    else:
        excess = np.einsum("rbm...,rm...->rb...", u, truth - before)
        error = d - np.einsum("rbm...,rm...->rb...", u, before)
        in_a_batch = plan.data.rows_in(d.shape[1])
        rows[:, EMSE] = abs2(excess).sum(axis=1) / in_a_batch
        rows[:, MSE] = abs2(error).sum(axis=1) / in_a_batch


@arithmetic
def _square(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag


@loop
def _msd_loop(w: Array, truth: Array, rows: Array) -> None:
    """`truth` has one round or all. Its lanes are one, a node's, or all."""
    rounds, length, lanes = w.shape
    for r in range(rounds):
        rows[r, MSD] = 0
        for m in range(length):
            aim = truth[r % len(truth), m]
            if len(aim) == 1:
                same = aim[0]
                for lane in range(lanes):
                    rows[r, MSD, lane] += _square(w[r, m, lane] - same)
            else:
                for first in range(0, lanes, len(aim)):
                    sums, entries = rows[r, MSD, first:], w[r, m, first:]
                    for lane in range(len(aim)):
                        sums[lane] += _square(entries[lane] - aim[lane])


@loop
def _errors_loop(before: Array, u: Array, clean: Array, d: Array, rows: Array) -> None:
    rounds, length, lanes = before.shape
    output = np.empty(lanes, u.dtype)
    for r in range(rounds):
        output[:] = 0
        for m in range(length):
            for lane in range(lanes):
                output[lane] += u[r, m, lane] * before[r, m, lane]
        for lane in range(lanes):
            rows[r, EMSE, lane] = _square(clean[r, lane] - output[lane])
            rows[r, MSE, lane] = _square(d[r, lane] - output[lane])

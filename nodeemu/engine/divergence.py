"""Telling an estimate that grows without bound from one that is on its way to a large value, or met an outlier.

Each node is judged on its own estimate, so a launch and a simulation agree. The estimate *doubles* when its distance
from the truth, or from zero if there is none, is twice what it was at the last doubling. That alone proves nothing: a
value that spreads along a line, or rises from a tiny start, doubles many times. But it keeps its direction as it does,
whereas an unstable step overshoots. So what counts is a *swing*, a doubling in a new direction. Growth that keeps its
direction may yet level off, so it is judged only in the run's last round.

Only least squares has predictions, whose errors show when an estimate is far off. Any other problem's estimate is far
off when its distance is many times its first one.
"""

from bisect import bisect_left

import numpy as np

from nodeemu.algorithms.nlms import quotient
from nodeemu.core.arrays import Array, abs2, dot, norm2
from nodeemu.core.plan import Plan
from nodeemu.engine.metrics import EMSE, MSD, MSE

GROWTH = "its estimate kept doubling, with no sign of levelling off"

HUGE = 1e250  # a squared distance beyond which sums of squares overflow
TURNED = 0.7  # the cosine of about 45 degrees
# A swing in round s counts as s / t in round t. Exponential growth then adds up without bound, while ever rarer
# outliers do not, however heavy their tails: those reach this sum with a chance below one in a million.
SWINGS = 7
# Fewer swings suffice in *wild* rounds, in which a prediction is far off by the standard of the measurements.
WILD_SWINGS = 4
WILD = 100  # times the power of the measurements
CERTAIN = 30_000  # the same, for the round in which the verdict falls
# Growth is steady if the estimate doubles this often in each of the last three quarters of the run, at about one pace.
STEADY_DOUBLINGS = 2
STEADY_PACE = 0.75  # the slowest quarter's over the fastest's; a spreading value's pace halves from quarter to quarter


class Divergence:
    def __init__(self, plan: Plan, lanes: tuple[int, int]) -> None:
        self._plan = plan
        # Wild rounds can mislead. A plug-in's u w may predict nothing, and where the measurements' power is not known,
        # a node goes by its own, which may be far below its neighbours'.
        self._wild_is_wrong = plan.power is not None and not plan.algorithm.is_plugin
        # Noise with tails heavier than Cauchy's makes wild swings by itself.
        model = plan.data.gaussian
        self._wild_noise = model is not None and model.alpha is not None and model.alpha < 1
        self._quarter_ends = [plan.rounds - quarters * (plan.rounds // 4) for quarters in (3, 2, 1, 0)]
        self._restarts: dict[int, list[int]] = {}  # the nodes that start afresh in a round
        self._loudest = np.zeros(lanes)  # the largest |d|^2 so far
        self._first_distance = np.zeros(lanes)  # squared; 0 until the estimate has one
        # These three are from each estimate's last doubling.
        self._estimate = np.zeros((plan.length, *lanes), plan.dtype)
        self._distance = np.zeros(lanes)  # squared
        self._round = np.zeros(lanes)
        self._calm_distance = np.zeros(lanes)  # squared; up to it, an estimate has not doubled again
        self._swings = np.zeros(lanes)
        self._wild_swings = np.zeros(lanes)
        self._far_off = np.zeros(lanes, bool)  # it has doubled with an error above CERTAIN
        self._swung_in = np.zeros((4, *lanes), bool)  # each quarter
        self._doubled_in = np.zeros((4, *lanes))  # how often, in each quarter
        self._sizes = np.full((4, *lanes), np.nan)  # |w| at the end of each quarter

    def restart(self, node: int, round_: int) -> None:
        self._restarts.setdefault(round_, []).append(node)

    def judge(
        self, first: int, readings: tuple[Array, Array] | None, rows: Array, w: Array
    ) -> tuple[Array | None, Array | None]:
        """From the metrics [round, metric, node, trial], and the estimates before and after those rounds.

        `readings` are u and d, if u w predicts d.

        Returns where the estimate has diverged, or None if all is calm and no distance is HUGE. If it doubled or a
        round was wild, it also returns the *push*: how far it then moved along the node's own regressor. That is
        largest at a node whose own steps cause the growth.
        """
        msd, emse, mse = rows[:, MSD], rows[:, EMSE], rows[:, MSE]
        if readings is None:
            self._wild_is_wrong = False
            self._wild_noise = True  # a first distance may be tiny, so being far from it proves nothing by itself
            emse = mse = msd
        power = self._first_of(msd) if readings is None else self._power(readings[1])
        eventful = {round_ - first - 1 for round_ in self._quarter_ends if 0 < round_ - first <= len(rows)}
        if not (np.maximum.reduce(msd) <= self._calm_distance).all():
            eventful.update(np.flatnonzero((msd > 4 * self._distance).any(axis=(1, 2))).tolist())
        elif not eventful and not self._restarts and (np.maximum.reduce(mse) <= WILD * power).all():
            return None, None
        diverged = np.zeros(msd.shape, bool)
        excess = np.minimum(emse, mse) / power  # an outlier in d raises only the MSE, and a wrong truth only the EMSE
        suspect = excess > WILD
        for t in range(len(rows)) if self._restarts else sorted(eventful):
            round_ = first + t + 1
            for node in self._restarts.pop(round_, []):
                self._forget(node)
            if (doubled := msd[t] > 4 * self._distance).any():
                diverged[t] = self._count_swings(round_, doubled, excess[t], w[t], w[t + 1])
                suspect[t] |= doubled & (self._distance > 0)
                np.copyto(self._distance, msd[t], where=doubled)
            if round_ in self._quarter_ends:
                self._sizes[self._quarter_ends.index(round_)] = np.sqrt(norm2(w[t + 1]))
            if round_ == self._plan.rounds:
                diverged[t] |= self._still_growing(excess[t], predicts=readings is not None)
        self._calm_distance = np.minimum(4 * self._distance, HUGE / 2)
        if self._plan.measured is not None:  # the others may be meant to misbehave
            diverged &= self._plan.measured[:, None]
        if readings is None or readings[0].ndim != w.ndim or not suspect.any():
            return diverged, None
        u = readings[0]
        along = np.abs(np.einsum("rm...,rm...->r...", u, np.diff(w, axis=0)))
        return diverged, np.where(suspect, quotient(along, np.linalg.norm(u, axis=1)), 0)

    def _power(self, d: Array) -> Array | float:
        if self._plan.power is not None:
            return self._plan.power
        squares = abs2(d).reshape(len(d), -1, *self._loudest.shape).max(axis=1)
        loudest = np.maximum(np.maximum.accumulate(squares), self._loudest)
        self._loudest = loudest[-1]
        return loudest

    def _first_of(self, distances: Array) -> Array:
        if not self._first_distance.all():
            first = np.take_along_axis(distances, (distances > 0).argmax(axis=0)[None], axis=0)[0]
            np.copyto(self._first_distance, first, where=self._first_distance == 0)
        return self._first_distance

    def _forget(self, node: int) -> None:
        for state in (self._estimate, self._distance, self._swings, self._wild_swings, self._far_off):
            state[..., node, :] = 0
        self._swung_in[:, node] = False
        self._doubled_in[:, node] = 0
        self._sizes[:, node] = np.nan

    def _count_swings(self, round_: int, doubled: Array, excess: Array, before: Array, after: Array) -> Array:
        """Take in one round's doublings, and return where they prove divergence."""
        # Signs that alternate can agree at every doubling, so the round before is compared too.
        flipped = dot(before.conj(), after).real < -norm2(after) / 4
        swung = doubled & (flipped | (_cosine(self._estimate, after) < TURNED))
        if not self._wild_is_wrong:
            # A random walk turns too, but its steps soon become smaller than those of any overshoot in M dimensions.
            swung &= norm2(after - before) > norm2(after) / (len(after) + 3)
        self._swings = np.where(swung, self._swings * self._round / round_ + 1, self._swings)
        self._round = np.where(swung, round_, self._round)
        quarter = bisect_left(self._quarter_ends, round_)
        self._swung_in[quarter] |= swung
        self._doubled_in[quarter] += doubled
        np.copyto(self._estimate, after, where=doubled)
        if not self._wild_noise:
            self._wild_swings += np.where(swung & (excess > WILD), 1, 0)
        certain = doubled & (excess > CERTAIN)
        self._far_off |= certain
        return (self._swings >= SWINGS) | (certain & (self._wild_swings >= WILD_SWINGS))

    def _still_growing(self, excess: Array, *, predicts: bool) -> Array:
        """In the last round: whether the estimate is far off, and grew in each of the last three quarters."""
        doublings = np.diff(np.log2(self._sizes), axis=0)
        slowest = doublings.min(axis=0)
        fastest = doublings.max(axis=0)
        steady = self._far_off & (slowest >= STEADY_DOUBLINGS) & (slowest >= STEADY_PACE * fastest)
        if not predicts:  # one outlying row in each quarter could make it so, and no error tells that apart
            steady &= (self._doubled_in[1:] >= STEADY_DOUBLINGS).all(axis=0)
        if not self._wild_is_wrong:
            return steady
        return steady | (self._swung_in[1:].all(axis=0) & (excess > WILD))


def _cosine(a: Array, b: Array) -> Array:
    """Of the angle between two vectors. It is NaN if either is zero."""
    return dot(a.conj(), b).real / np.sqrt(norm2(a)) / np.sqrt(norm2(b))

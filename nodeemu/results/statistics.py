"""Decibels, confidence intervals, and whether a curve has levelled off."""

import math

import numpy as np

from nodeemu.core.arrays import Array

FLOOR = 1e-40  # an error of exactly zero is shown as -400 dB, since JSON has no infinity


def decibels(linear: Array) -> Array:
    return 10 * np.log10(np.maximum(linear, FLOOR))


def db(linear: float) -> float | None:
    return 10 * math.log10(max(linear, FLOOR)) if math.isfinite(linear) else None


def mean(values: Array, axis: int | None = None) -> Array:
    """The mean of what is not NaN; NaN if there is nothing."""
    there = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(there, values, 0).sum(axis=axis) / there.sum(axis=axis)


def interval_db(trials: Array) -> float | None:
    """Half the width of the 95% interval of a mean over trials, in dB: Student's t, carried over to first order."""
    if len(trials) < 2 or not trials.mean() > 0:
        return None
    from scipy.special import stdtrit

    error = (trials / trials.mean()).std(ddof=1) / math.sqrt(len(trials))
    return float(10 / math.log(10) * stdtrit(len(trials) - 1, 0.975) * error)


def levelled_off(curve: Array) -> bool:
    """Whether the last two fifths of a curve show no trend.

    A line is fitted to eight block means, in dB. A trend counts if it is over 2 dB, or if it stands out from the
    scatter and is either over 0.1 dB or more than a hundredth of the fall so far, as with a tiny step size.
    """
    window = curve[len(curve) * 3 // 5 :]
    if len(window) < 16:
        return False
    blocks = decibels(np.array([mean(block) for block in np.array_split(window, 8)]))
    if np.isnan(blocks).any():
        return False
    x = np.linspace(-0.5, 0.5, 8)
    change = x @ blocks / (x @ x)
    scatter = blocks - blocks.mean() - change * x
    error = math.sqrt(scatter @ scatter / 6 / (x @ x))
    fall = abs(decibels(curve[~np.isnan(curve)][0]) - blocks.mean())
    return bool(abs(change) < 2 and (abs(change) <= 4 * error or abs(change) <= min(0.1, fall / 100)))


def rounds_to_converge(curve: Array, level: float) -> int | None:
    """The first round at which the curve, averaged over a hundredth of the run, is within 1 dB of its final level."""
    width = max(len(curve) // 100, 1)
    there = ~np.isnan(curve)
    # Summed from the end, so that the early, large values do not swamp the small ones.
    sums, counts = (np.append(np.cumsum(values[::-1])[::-1], 0) for values in (np.where(there, curve, 0), there))
    sums, counts = sums[:-width] - sums[width:], counts[:-width] - counts[width:]
    near = (counts > 0) & (sums <= counts * level * 10**0.1)
    return int(near.argmax()) + width // 2 + 1 if near.any() else None


def disagreement(history: Array) -> Array:
    """For each round, the mean over nodes of |w_k - the nodes' mean|^2, from estimates [round, node, M]."""
    return mean((np.abs(history - mean(history, axis=1)[:, None]) ** 2).sum(axis=2), axis=1)

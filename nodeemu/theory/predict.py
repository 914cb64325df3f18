"""What the closed form says of a plan, and how far that can be trusted."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.plan import Plan, tail_start
from nodeemu.theory import limits, solve
from nodeemu.theory.recursion import Alone, Recursion, step_sizes
from nodeemu.theory.scope import no_limit, no_theory

BESIDE_A_RUN = 3.0  # estimated seconds that the closed form may take when it is not what was asked for
_NUMERICAL = (ArithmeticError, np.linalg.LinAlgError)
_TOO_LARGE = "it would take too long beside a run; `nodeemu theory --out DIR` works it out"


@dataclass
class Prediction:
    """Arrays are linear, with MSD, EMSE and MSE on their first axis."""

    note: str | None = None  # why there are no figures, or why they are approximate
    stable: bool | None = None
    limit: float | None = None
    steady: Array | None = None  # [metric, node]
    curves: Array | None = None  # [metric, round, node]; NaN in rounds that were not worked out
    bound: float | None = None  # for a coarse additive dither, what the network's steady MSD cannot exceed


def memory_needed(plan: Plan) -> int:
    return 8 * solve.MATRICES * (len(plan.nodes) * plan.length) ** 2


def round_seconds(plan: Plan) -> float:
    """An estimate from the sizes alone, so that what a summary holds does not depend on the machine's load."""
    nodes = len(plan.nodes)
    return 1e-4 + 1e-8 * (nodes * plan.length) ** 2 * (1 + (nodes + plan.length) / 100)


def solve_seconds(plan: Plan) -> float:
    return 40 * round_seconds(plan)


def stability(plan: Plan, seconds: float, *, always_limit: bool = False) -> Prediction:
    """Whether mu is stable and, if it is not, the limit; as far as these can be had in about so many seconds."""
    if no_limit(plan) or plan.length**3 * len(set(plan.data.per_node["correlation"].tolist())) > 1e9 * seconds:
        return Prediction()
    if solve_seconds(plan) > seconds:
        return Prediction(stable=Alone(plan).safe_scale > 1 or None)
    found = Prediction()
    with suppress(*_NUMERICAL), np.errstate(over="raise", invalid="raise"):  # what the solver cannot tell stays unknown
        found.stable = limits.is_stable(plan)
    if (always_limit or not found.stable) and solve_seconds(plan) < seconds / 3:
        with suppress(*_NUMERICAL), np.errstate(over="raise", invalid="raise"):
            found.limit = limits.limit(plan)
            found.stable = bool(step_sizes(plan).max() < found.limit) if found.stable is None else found.stable
    if found.stable is False:
        above = "" if found.limit is None else f", {found.limit:.3g}"
        found.note = f"mu = {step_sizes(plan).max():g} is above this network's stability limit{above}"
        if plan.data.settings["regressors"] == "delay-line":
            found.note += " (approximate, for a delay line)"
    return found


def predict(plan: Plan, *, curves: bool) -> Prediction:
    """The steady state, and the transient too if asked, however long they take; and the limit on mu if quick."""
    return _predict(plan, math.inf, steady=True, curves=curves)


def beside_a_run(plan: Plan) -> Prediction:
    """Curves over at least the last quarter of the rounds, if they can be had quickly."""
    return _predict(plan, BESIDE_A_RUN, steady=False, curves=True)


def _predict(plan: Plan, seconds: float, *, steady: bool, curves: bool) -> Prediction:
    found = stability(plan, 3 * seconds, always_limit=steady and solve_seconds(plan) < 0.05)
    if found.stable is False:
        return found
    found.note = no_theory(plan) or (_TOO_LARGE if solve_seconds(plan) > seconds else None)
    if found.note or found.stable is None:
        return Prediction(found.note or "whether this step size is stable could not be worked out", found.stable)
    try:
        with np.errstate(over="raise", invalid="raise"):
            return _figures(plan, found, seconds, steady=steady, curves=curves)
    except _NUMERICAL as error:
        return Prediction(f"it could not be worked out: {error}", found.stable)


def _figures(plan: Plan, found: Prediction, seconds: float, *, steady: bool, curves: bool) -> Prediction:
    recursion = Recursion(plan)
    sources = recursion.from_measurements(), recursion.from_quantizer()
    rate, noise = recursion.alone.contraction, plan.data.per_node["noise_variance"]
    settles = 30 / (1 - rate) if rate < 1 else math.inf
    curves = curves and min(plan.rounds, settles) * round_seconds(plan) <= seconds
    if not (steady or curves) and settles > 4 * plan.rounds:
        return Prediction(_TOO_LARGE, found.stable)
    if curves:
        curve, unquantized = solve.transient(recursion, recursion.start(), sources[0], plan.rounds)
        added = np.zeros_like(curve)
        if sources[1] is not None:
            added = solve.transient(recursion, np.zeros_like(sources[1]), sources[1], plan.rounds)[0]
        curve += added
        found.curves = np.stack([curve[1:, 0], curve[:-1, 1], curve[:-1, 1] + noise])  # EMSE is a priori
        level, quantizer = curve[-1], added[-1]
    if steady or not curves:
        unquantized = solve.steady(recursion, sources[0])
        quantizer = recursion.measure(0 * unquantized if sources[1] is None else solve.steady(recursion, sources[1]))
        level = recursion.measure(unquantized) + quantizer
        found.steady = np.stack([*level, level[1] + noise])
    if found.steady is not None and not (steady or curves):
        # The steady state stands for the last quarter only if the transient has provably died by then.
        first, initial = tail_start(plan.rounds), max(np.linalg.norm(plan.data.settings["truth"]) ** 2, level[0].max())
        if rate >= 1 or initial * rate**first > 5e-3 * level[0].min():
            return Prediction(_TOO_LARGE, found.stable)
        found.curves = np.full((3, plan.rounds, len(plan.nodes)), np.nan)
        found.curves[:, first:] = found.steady[:, None]

    if plan.data.settings["regressors"] == "delay-line":
        found.note = (
            "approximate: it takes regressors to be independent from round to round, and a delay line's are not"
        )
    elif sources[1] is not None and plan.codec.settings["dither"] == "additive":
        # Its error variance is step^2 f (1 - f) at place f in a cell: step^2 / 6 only if estimates roam over cells.
        spread = np.sqrt(recursion.measure(unquantized)[0].mean() / (plan.length * (1 + plan.complex)))
        cells = spread / plan.codec.settings["step"]
        if cells < (0.2 if quantizer[0].sum() < 0.55 * level[0].sum() else 0.4):
            found.note = "approximate: the step is coarse, so additive dither's error depends on where the truth lies"
            found.bound = float((level[0] + quantizer[0] / 2).mean())
    return found

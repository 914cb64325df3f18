"""A failure in words: the node, the round and the likely cause."""

import numpy as np

from nodeemu.core.errors import Failure
from nodeemu.core.plan import Plan
from nodeemu.theory.predict import Prediction
from nodeemu.theory.recursion import step_sizes
from nodeemu.theory.scope import out_of_range


def explain(failure: Failure, plan: Plan, prediction: Prediction) -> str:
    who = "the run" if failure.node is None else f"node {plan.ids[failure.node]}"
    when = "" if failure.round is None else f" in round {failure.round}"
    if failure.trial is not None and plan.trials > 1:
        when += f" of trial {failure.trial}"
    if failure.kind == "lost":
        return f"{who} was lost{when}: {failure.detail}"
    if failure.kind == "error":
        return f"{who} failed{when}:" + ("\n" if "\n" in failure.detail else " ") + failure.detail
    cause = prediction.note if prediction.stable is False else _too_large(plan)
    if failure.kind == "diverged":
        return f"{who} diverged{when}: {cause or failure.detail + '; ' + _suspect(plan)}"
    if cause:
        return f"{who} stopped{when}: {failure.detail}, because {cause}"
    remedy = "raise codec.bits or codec.step" if plan.codec.kind == "uniform" else "the run has probably diverged"
    return f"{who} stopped{when}: {failure.detail}; " + "; ".join(filter(None, [out_of_range(plan), remedy]))


def _too_large(plan: Plan) -> str | None:
    """A step size that is plainly too large, where the closed form gives no limit."""
    kind = plan.algorithm.kind
    if plan.algorithm.code is not None or kind == "rls":
        return None
    mu = step_sizes(plan).max()
    if kind.endswith("nlms") or kind == "drjio":
        return f"mu = {mu:g}, and a normalised step must be below 2" if mu >= 2 else None
    if plan.data.kind == "gaussian":
        energy = plan.length * plan.data.per_node["power"].max()
    elif plan.data.code is None:
        energy = np.sum(np.abs(plan.data.per_node["u"]) ** 2) / plan.data.per_node["present"].sum()
    else:
        return None
    hint = ', or set "standardize": true' * bool(plan.data.kind == "csv" and energy > 4 * plan.length)
    return (
        f"mu = {mu:g} is too large for this data; keep it well below {2 / energy:.3g}{hint}"
        if mu * energy > 2
        else None
    )


def _suspect(plan: Plan) -> str:
    if plan.algorithm.settings.get("normalize") == "full":
        return 'DRJIO as printed ("normalize": "full") often does'
    if (
        plan.algorithm.code is None
        and plan.algorithm.settings.get("rank") == 1
        and plan.algorithm.kind != "partial-nlms"
    ):
        return "at rank 1 the step is divided by a single number, which comes near zero; raise algorithm.rank"
    if plan.algorithm.kind == "rls":
        return "raise algorithm.forgetting or algorithm.delta"
    return "the step size is probably too large" + ", or a reading is far out" * (plan.data.kind != "gaussian")

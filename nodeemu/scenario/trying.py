"""A user's problem, tried on made-up values before any run: which scores it has, and whether it keeps lanes apart."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.errors import InputError, MixingError, choices
from nodeemu.core.net import Node
from nodeemu.core.plan import Plan
from nodeemu.core.plugins import own_traceback
from nodeemu.core.witness import AXES, Agreement, Lanes
from nodeemu.engine.curves import MOST_CURVES, require_curve_name
from nodeemu.problems.own import OwnProblem
from nodeemu.problems.scores import row_scores

_NODES = slice(0, 7)  # enough to show mixing; sizes that differ from each other and from most lengths show more
_TRIALS = range(11)
_FIRST: Lanes = (slice(0, 1), slice(0, 1))


def with_scores(plan: Plan, notes: list[str]) -> Plan:
    if not plan.problem.is_plugin:
        return plan
    try:
        with np.errstate(all="ignore"), redirect_stdout(io.StringIO()):
            own, methods = _tried(plan.for_nodes(_NODES))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(own_traceback(error)) from None
    problem = plan.problem
    on_rows = row_scores(loss="loss" in methods, accuracy="predict" in methods, test=plan.data.test is not None)
    if twice := [name for name in own if name in on_rows]:
        raise InputError(f"{problem.kind}.score gives {twice[0]!r}, which comes from the rows already; rename it")
    if plan.data.test is not None and not on_rows:
        notes.append(f"nothing is measured on the test rows, since {problem.kind} has no method `loss` or `predict`")
    scores = [*own, *on_rows]
    if len(scores) > MOST_CURVES:
        raise InputError(f"{problem.kind}.score gives {len(scores)} scores, and may give at most {MOST_CURVES}")
    known = [*scores, "msd"] if plan.reference is not None or plan.data.is_plugin else scores
    if problem.metric not in (None, *known):
        cause = f"the `metric` of {problem.kind} is {problem.metric!r}, which is no score of it"
        raise InputError(f"{cause}; {choices(problem.metric, known)}")
    if scores:
        problem = replace(problem, scores=scores, scored_on="rows" if on_rows else "estimates")
    return replace(plan, problem=problem)


def _tried(plan: Plan) -> tuple[list[str], list[str]]:
    """Returns the names of its scores, and of the methods by which it is scored on a data set's rows."""
    whole = OwnProblem(plan, _TRIALS)
    alone = OwnProblem(plan.for_nodes(_FIRST[0]), _TRIALS[_FIRST[1]])
    stream = np.random.default_rng(0)

    def made_up(shape: tuple[int, ...]) -> Array:
        return stream.uniform(0.1, 1, (*shape, len(plan.nodes), len(_TRIALS))).astype(plan.dtype)

    def require_apart(what: str, call: Callable[..., dict[str, Array]], *arrays: Array) -> list[str]:
        together = call(whole, *arrays)
        for name, values in call(alone, *(array[..., *_FIRST] for array in arrays)).items():
            try:
                Agreement().require(values, together[name][..., *_FIRST])
            except MixingError:
                cause = "mixes nodes or trials, or is random: one of them alone gives other numbers than all together"
                raise InputError(f"{plan.problem.kind}.{what or name} {cause}. {AXES}") from None
        return list(together)

    w = made_up((plan.length,))
    whole.initial(Node(plan, _TRIALS, whole))
    methods = []
    if not plan.data.any_shapes:  # otherwise the run itself finds what is wrong
        one_row = slice(1 if plan.data.is_batched else 0, None)
        u = made_up(plan.u_shape[one_row])
        d = made_up(plan.d_shape[one_row])
        if plan.data.dataset is not None:
            d = stream.choice(plan.data.dataset.rows.d, d.shape)  # a label may be used as an index
            methods = require_apart("", OwnProblem.on_rows, w, u, d)
        require_apart("gradient", lambda own, *given: {"": own.gradient(*given, 1.0, np.True_)}, w, u, d)
    names = require_apart("score", OwnProblem.scores, w)
    for name in names:
        require_curve_name(name)
    return names, methods

"""The scores that are taken over the rows of the whole network. A node has only its own, so it takes none of them."""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np

from nodeemu.core.arrays import IN_CACHE, Array, abs2, count_true
from nodeemu.core.parts import Rows
from nodeemu.core.plan import Plan
from nodeemu.problems.linear import LINEAR
from nodeemu.problems.own import OwnProblem

_IN_A_PRODUCT = 2**21  # outputs; BLAS starts its threads for each product, which on a busy machine takes milliseconds
_IN_A_PASS = 2**14  # outputs; the passes over them stay in the cache
# Of |w| times the longest |u|. Whole-number regressors often give a margin of 0, whose sign rounding must not decide.
_ROUNDING = 1e-14


def row_scores(*, loss: bool, accuracy: bool, test: bool) -> list[str]:
    """Their names, for a problem that has a loss, an accuracy, and test rows, or not."""
    given = {"loss": loss, "accuracy": accuracy, "training_accuracy": accuracy and test, "test_loss": loss and test}
    return [name for name, is_given in given.items() if is_given]


class RowScorer(ABC):
    """Estimates are given as [round, M, node, trial], of all nodes or of one. Each score is [round, node, trial]."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._training, self._shares = plan.data.training_rows()

    def scores(self, samples: Array, node: int | None = None) -> dict[str, Array]:
        test = self._plan.data.test
        with np.errstate(all="ignore"):
            loss, accuracy = self._on(self._training, self._shares, samples, node)
            ridge = self._plan.problem.ridge * abs2(samples).sum(axis=1) / 2
            found = {"loss": loss + ridge, "test_loss": loss, "accuracy": accuracy, "training_accuracy": accuracy}
            if test is not None:
                shares = np.full(len(test.d), 1 / len(test.d))
                found["test_loss"], found["accuracy"] = self._on(test, shares, samples, node)
            found |= self._others(samples, node)
        return {name: found[name] for name in self._plan.problem.scores}

    @abstractmethod
    def _on(self, rows: Rows, shares: Array, samples: Array, node: int | None) -> tuple[Array, Array]:
        """The loss, with these shares for the rows, and the share of the rows that are classified rightly."""

    def _others(self, samples: Array, node: int | None) -> dict[str, Array]:
        return {}


class LinearScorer(RowScorer):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._loss = LINEAR[plan.problem.kind].loss
        both = filter(None, (self._training, plan.data.test))
        self._longest = {id(rows): np.linalg.norm(rows.u, axis=1).max() for rows in both}

    def _on(self, rows: Rows, shares: Array, samples: Array, node: int | None) -> tuple[Array, Array]:
        w = np.moveaxis(samples, 1, -1).reshape(-1, samples.shape[1])
        loss = np.zeros(len(w))
        right = np.zeros(len(w))
        least_margin = _ROUNDING * self._longest[id(rows)] * np.linalg.norm(w, axis=1)[:, None]
        for some in _slices(len(rows.d), _IN_A_PRODUCT // len(w)):
            outputs = w @ rows.u[some].T
            d = rows.d[some]
            for few in _slices(len(w), _IN_A_PASS // len(d)):
                loss[few] += np.einsum("er,r->e", self._loss(d, outputs[few]), shares[some])
                if "accuracy" in self._plan.problem.scores:
                    right[few] += count_true(d * outputs[few] > least_margin[few])
        shape = samples[:, 0].shape
        return loss.reshape(shape), right.reshape(shape) / len(rows.d)


class OwnScorer(RowScorer):
    """With the `loss` and the `predict` of a user's class, to which the rows are passed as if they were trials."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._problem = cache(lambda node: OwnProblem(plan if node is None else plan.for_node(node), range(1)))

    def _on(self, rows: Rows, shares: Array, samples: Array, node: int | None) -> tuple[Array, Array]:
        rounds, length, nodes, trials = samples.shape
        loss = np.zeros((rounds, nodes, trials))
        right = np.zeros(loss.shape)
        for some in _slices(len(rows.d), 4 * IN_CACHE // (length * nodes)):
            d = np.broadcast_to(rows.d[some], (nodes, len(shares[some])))
            u = np.broadcast_to(np.ascontiguousarray(rows.u[some].T)[:, None], (rows.u.shape[1], *d.shape))
            for round_, trial in np.ndindex(rounds, trials):
                w = np.broadcast_to(samples[round_, :, :, trial, None], (length, *d.shape))
                found = self._problem(node).on_rows(w, u, d)
                if "loss" in found:
                    loss[round_, :, trial] += np.einsum("nr,r->n", found["loss"], shares[some])
                if "predict" in found:
                    right[round_, :, trial] += (found["predict"] == d).sum(axis=1)
        return loss, right / len(rows.d)

    def _others(self, samples: Array, node: int | None) -> dict[str, Array]:
        return self._problem(node).scores_of_each(samples)


def row_scorer(plan: Plan) -> RowScorer:
    return OwnScorer(plan) if plan.problem.is_plugin else LinearScorer(plan)


def _slices(count: int, size: int) -> list[slice]:
    size = min(max(size, 1), _IN_A_PASS)
    return [slice(start, start + size) for start in range(0, count, size)]

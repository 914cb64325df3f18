"""One round of the error covariance, K <- L(K) + C.

K is NM x NM, with blocks K_kl = E[(w0 - w_k)(w0 - w_l)^H]. Link failures enter through their mean and variance, which
equals the paper's sum over all subnetworks. R and the weights are real, so the real part of K suffices.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nodeemu.algorithms import traits_of
from nodeemu.core.arrays import Array
from nodeemu.core.codec import Noise
from nodeemu.core.plan import Plan
from nodeemu.theory.scope import codec_noise, cooperates, model_of, own_weights, period


class NodeStatistics:
    """Each node's own statistics, and the bounds that they give for any network at no cost."""

    def __init__(self, plan: Plan) -> None:
        model = model_of(plan)
        self.mu = plan.step_sizes
        self.beta = 0 if plan.complex else 1  # real regressors have one more term in their fourth moment
        self._power = model.power
        rho, self._kind = np.unique(model.correlation, return_inverse=True)
        lag = np.abs(np.arange(plan.length)[:, None] - np.arange(plan.length))
        self._shapes = rho[:, None, None] ** lag
        self.eigenvalues = self._power[:, None] * np.linalg.eigvalsh(self._shapes)[self._kind]
        self._trace = self.eigenvalues.sum(axis=1)
        # Consensus takes its whole step from the share of its own value that it keeps, as if mu were larger.
        consensus = traits_of(plan.algorithm).recursion == "consensus"
        self._felt = self.mu / own_weights(plan) if consensus else self.mu

    @cached_property
    def covariance(self) -> Array:
        return self._power[:, None, None] * self._shapes[self._kind]

    @property
    def mean_scale(self) -> float:
        """A factor on mu up to which the mean converges: mu < 2 / lambda_max at every node."""
        return float((2 / (self._felt * self.eigenvalues[:, -1])).min())

    @property
    def safe_scale(self) -> float:
        """A factor on mu that is mean-square stable under any links: mu < 2 / (tr R + 2 lambda_max)."""
        return float((2 / (self._felt * (self._trace + 2 * self.eigenvalues[:, -1]))).min())

    @property
    def contraction(self) -> float:
        """What is left, at most, of the worst node's transient after a round. Combining cannot add to it."""
        step = self.mu[:, None] * self.eigenvalues
        fourth = self._felt[:, None] * (self._trace[:, None] + (1 + self.beta) * self.eigenvalues)
        return float((1 - 2 * step + step * fourth).max())


def outer(x: Array) -> Array:
    """The real part of x x^H, for a vector [node, M]."""
    return np.ascontiguousarray(np.outer(x, x.conj()).real)


class Recursion:
    """A round either has an exchange, or only adapts. A *period* is `every` rounds, of which the last has one."""

    def __init__(self, plan: Plan, scale: float = 1.0) -> None:
        assert plan.loss is not None
        self._plan = plan
        self.model = model_of(plan)
        self.statistics = NodeStatistics(plan)
        self.order = traits_of(plan.algorithm).recursion
        self.every = period(plan)
        self.nodes = len(plan.nodes)
        self.length = plan.length
        self.size = self.nodes * self.length
        self._all = np.arange(self.nodes)
        # What the LMS step does.
        self.R = self.statistics.covariance
        self._mu = scale * self.statistics.mu[:, None, None]
        self._mu_R = self._mu * self.R
        self.B = np.eye(self.length) - self._mu_R
        # What combining does on average.
        up = 1 - plan.loss.drop
        weight = plan.weight if cooperates(plan) else np.zeros_like(plan.weight)
        self._heard = np.zeros((self.nodes, self.nodes))
        self._heard[plan.owner, plan.peer] = up * weight
        self.A = self._heard + np.diag(1 - self._heard.sum(axis=1))
        self._noise_gain = np.bincount(plan.owner, up * weight**2, self.nodes)
        # For each port, its weight's variance, and its covariance with the weight at the link's other end.
        variance = up * (1 - up)
        together = variance if plan.loss.both_ways else 0
        self._variance = (variance * weight**2)[:, None, None]
        self._covariance = (together * weight * weight[plan.reverse()])[:, None, None]
        self._random = bool(self._variance.any())
        linked, self._first_port = np.unique(plan.owner, return_index=True)
        self._linked = slice(None) if len(linked) == self.nodes else linked

    def blocks(self, K: Array) -> Array:
        """A view [k, l, i, j]."""
        return K.reshape(self.nodes, self.length, self.nodes, self.length).swapaxes(1, 2)

    def diagonal(self, K: Array) -> Array:
        """A view [k, i, j], which can be written to."""
        view = K.reshape(self.nodes, self.length, self.nodes, self.length).diagonal(0, 0, 2).transpose(2, 0, 1)
        view.setflags(write=True)
        return view

    @cached_property
    def _at_ports(self) -> Array:
        """[port, i, j]: the places in K of the blocks of linked nodes."""
        return self.blocks(np.arange(self.size**2))[self._plan.owner, self._plan.peer]

    def across(self, matrix: Array, K: Array) -> Array:
        """(matrix x I) K (matrix x I)^T, for a symmetric K."""
        half = (matrix @ K.reshape(self.nodes, -1)).reshape(K.shape)
        return (matrix @ half.T.reshape(self.nodes, -1)).reshape(K.shape)

    def within(self, matrices: Array, K: Array) -> Array:
        """matrices[k] K_kl matrices[l]^T, for a symmetric K."""
        half = (matrices @ K.reshape(self.nodes, self.length, -1)).reshape(K.shape)
        return (matrices @ half.T.reshape(self.nodes, self.length, -1)).reshape(K.shape)

    def _with_failures(self, mixed: Array, K: Array) -> Array:
        """Add what the links' randomness makes of the gaps in K."""
        if self._random:
            own = self.diagonal(K)
            cross = K.take(self._at_ports)
            gap = own.take(self._plan.owner, 0) + own.take(self._plan.peer, 0) - cross - cross.swapaxes(1, 2)
            self.diagonal(mixed)[self._linked] += np.add.reduceat(self._variance * gap, self._first_port)
            mixed.put(self._at_ports, mixed.take(self._at_ports) - self._covariance * gap)
        return mixed

    def _with_regressors(self, adapted: Array, K: Array) -> Array:
        """Add what the regressors' randomness makes of the errors in K."""
        weighted = self._mu_R @ self.diagonal(K)
        fourth = self._mu_R * np.einsum("kii->k", weighted)[:, None, None]
        if self.statistics.beta:
            fourth += weighted @ self._mu_R
        self.diagonal(adapted)[:] += fourth
        return adapted

    def _mix(self, K: Array) -> Array:
        return self._with_failures(self.across(self.A, K), K)

    def _adapt(self, K: Array) -> Array:
        return self._with_regressors(self.within(self.B, K), K)

    def _consensus(self, K: Array) -> Array:
        def on_average(X: Array) -> Array:
            stepped = self._mu_R @ X.reshape(self.nodes, self.length, -1)
            return (self.A @ X.reshape(self.nodes, -1)).reshape(X.shape) - stepped.reshape(X.shape)

        return self._with_regressors(self._with_failures(on_average(on_average(K).T), K), K)

    def round(self, K: Array, exchanges: bool) -> Array:
        """L(K)"""
        if not exchanges:
            return self._adapt(K)
        if self.order == "consensus":
            return self._consensus(K)
        return self._adapt(self._mix(K)) if self.order == "combine-first" else self._mix(self._adapt(K))

    def __call__(self, K: Array) -> Array:
        """L(K) for a whole period."""
        for _ in range(self.every - 1):
            K = self._adapt(K)
        return self.round(K, True)

    def mean_period(self) -> Array:
        """The NM x NM matrix that takes the mean error through a period, if all truths are the same."""
        idle = np.linalg.matrix_power(self.B, self.every - 1)
        if self.order == "combine-first":
            blocks = np.einsum("kl,kim,lmj->kilj", self.A, self.B, idle)
        elif self.order == "consensus":
            blocks = np.einsum("kl,lij->kilj", self.A, idle)
            blocks[self._all, :, self._all] -= self._mu_R @ idle
        else:
            blocks = np.einsum("kl,lij->kilj", self.A, self.B @ idle)
        return blocks.reshape(self.size, self.size)

    def _mean_step(self, mean: Array) -> Array:
        return (self.B @ mean[..., None])[..., 0]

    def mean_round(self, mean: Array, exchanges: bool) -> Array:
        """The mean error [node, M] after a round, if all truths are the same."""
        if not exchanges:
            return self._mean_step(mean)
        if self.order == "consensus":
            return self.A @ mean + self._mean_step(mean) - mean
        return self._mean_step(self.A @ mean) if self.order == "combine-first" else self.A @ self._mean_step(mean)

    def pull(self, mean: Array, truths: Array) -> tuple[Array, Array]:
        """For a round with an exchange between nodes whose truths differ: the mean error after it, and its part of C.

        Nodes mix estimates, not errors. So the gaps that links act on are those of the truths less the errors.
        """
        truths = truths - truths.mean(axis=0)  # only their differences matter, and a large common part would round
        mixed_in = self._mean_step(mean) if self.order == "adapt-first" else mean
        linear = self.A @ mean if self.order == "combine-first" else self.mean_round(mean, True)
        after = linear + truths - self.A @ truths
        C = self._with_failures(outer(after) - outer(linear), outer(mixed_in - truths) - outer(mixed_in))
        if self.order == "combine-first":
            return self._mean_step(after), self._adapt(C)
        return after, C

    @cached_property
    def drift(self) -> Array | None:
        """What the truth's step, which all nodes share, adds to K before each round."""
        drift = self.model.drift
        return np.kron(np.full((self.nodes, self.nodes), drift**2), np.eye(self.length)) if drift else None

    def from_noise(self, variances: Array) -> tuple[Array, Array]:
        """The part of C that the noise of measurements and links makes, in a round with no exchange and with one."""
        C = np.zeros((self.size, self.size))
        self.diagonal(C)[:] = self._mu**2 * variances[:, None, None] * self.R
        mixed = self._mix(C) if self.order == "adapt-first" else C
        on_links = self._from_messages(Noise(self._plan.medium.noise_variance))
        if on_links is not None:
            mixed = mixed + on_links
        return C, mixed

    def from_quantizer(self) -> Array | None:
        """The part of C that the quantizer makes in a round with an exchange."""
        if (noise := codec_noise(self._plan)) is None:
            return None
        return self._from_messages(replace(noise, variance=noise.variance * (2 if self._plan.complex else 1)))

    def _from_messages(self, noise: Noise) -> Array | None:
        if not noise.variance or not self._noise_gain.any():
            return None
        Q = self._heard @ self._heard.T * noise.shared  # two receivers of one payload share its error
        Q[self._all, self._all] = self._noise_gain
        C = np.kron(noise.variance * Q, np.eye(self.length))
        return self._adapt(C) if self.order == "combine-first" else C

    def msd(self, K: Array) -> Array:
        return np.einsum("kii->k", self.diagonal(K))

    def emse(self, K: Array) -> Array:
        return np.einsum("kij,kij->k", self.R, self.diagonal(K))

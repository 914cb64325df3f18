"""Distributed reduced-rank joint iterative optimization."""

from dataclasses import dataclass
from typing import Literal

from nodeemu.algorithms.parameters import EPS, parameter
from nodeemu.core.arrays import Array, dot, norm2, outer
from nodeemu.core.net import Net, Node


@dataclass
class Drjio:
    """DRJIO-NLMS: w = S wbar. Each node adapts its own S, and sends only the `rank` entries of wbar."""

    rank: int = parameter(ge=1)
    mu: float = parameter(0.15, per_node=True, gt=0)
    eta: float = parameter(0.5, per_node=True, ge=0)
    normalize: Literal["reduced", "full"] = parameter("reduced")

    def start(self, node: Node) -> None:
        self.S = node.eye(node.length, self.rank)
        self.wbar = node.zeros(self.rank)

    def step(self, u: Array, d: Array, net: Net) -> Array:
        xbar, energy = dot(u, self.S), EPS + norm2(u)
        e = d - dot(xbar, self.wbar)
        # The paper divides by |u|^2, which lets the effective step grow without bound while wbar is small.
        scale, floor = (energy, 1e-2) if self.normalize == "full" else (EPS + norm2(xbar), 1e-8)
        psi = self.wbar + self.mu * e / scale * xbar.conj()
        self.S += outer(u.conj(), self.eta * e / ((floor + norm2(self.wbar)) * energy) * self.wbar.conj())
        self.wbar = net.combine(psi)
        return dot(self.S, self.wbar)

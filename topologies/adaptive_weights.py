from dataclasses import dataclass

import numpy as np

from nodeemu import Array, Net, Node, dot, norm2, parameter


@dataclass
class AdaptiveWeights:
    """Diffusion LMS that weights each neighbour by the inverse of how far its messages have been from this node."""

    mu: float = parameter(0.01, gt=0)
    nu: float = parameter(0.05, gt=0, le=1)  # how quickly old distances are forgotten

    def start(self, node: Node) -> None:
        self.w = node.zeros(node.length)
        self.own = node.zeros(dtype=float)
        self.theirs = node.zeros(node.slots, dtype=float)

    def step(self, u: Array, d: Array, net: Net) -> Array:
        psi = self.w + self.mu * (d - dot(u, self.w)) * u.conj()
        self.own += self.nu * (norm2(psi - self.w) - self.own)
        total = 1 / (self.own + 1e-12)
        mixed = total * psi
        for distance, neighbour in zip(self.theirs, net.exchange(psi), strict=True):
            distance += self.nu * neighbour.arrived * (norm2(neighbour.value - self.w) - distance)
            trust = np.where(neighbour.arrived, 1 / (distance + 1e-12), 0)
            mixed, total = mixed + trust * neighbour.value, total + trust
        self.w = mixed / total
        return self.w

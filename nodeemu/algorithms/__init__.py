"""The built-in algorithms, and lookup by name or by `file.py:Class`."""

import copy
from typing import Any, Protocol

from nodeemu.algorithms.drjio import Drjio
from nodeemu.algorithms.lms import AtcLms, ConsensusLms, CtaLms, Lms
from nodeemu.algorithms.nlms import Nlms, PartialNlms
from nodeemu.algorithms.rls import Rls
from nodeemu.algorithms.subspace import KrylovNlms, PrincipalNlms
from nodeemu.core.arrays import Array
from nodeemu.core.net import Net, Node
from nodeemu.core.plan import Part
from nodeemu.core.plugins import load_class


class Algorithm(Protocol):
    def start(self, node: Node) -> None: ...

    def step(self, u: Array, d: Array, net: Net) -> Array:
        """One round. Returns the estimate, a vector of length M."""


ALGORITHMS: dict[str, Any] = {
    "lms": Lms,
    "cta-lms": CtaLms,
    "atc-lms": AtcLms,
    "consensus-lms": ConsensusLms,
    "nlms": Nlms,
    "partial-nlms": PartialNlms,
    "rls": Rls,
    "drjio": Drjio,
    "krylov-nlms": KrylovNlms,
    "principal-nlms": PrincipalNlms,
}


def make_algorithm(part: Part) -> Algorithm:
    kind = ALGORITHMS[part.kind] if part.code is None else load_class(part.kind, part.code)
    return kind(**copy.deepcopy(part.settings), **{name: values[:, None] for name, values in part.per_node.items()})

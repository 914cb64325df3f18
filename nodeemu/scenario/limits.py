"""The stated limits on input, and the refusal of what cannot fit in memory."""

import os

from nodeemu.core.errors import InputError
from nodeemu.core.plan import Plan

MIB = 2**20
JSON_BYTES = 32 * MIB
FILE_BYTES = 1024 * MIB  # after decompression
NESTING = 32
NODES = 100_000
LINKS = 2_000_000
LENGTH = 4096
ROUNDS = 100_000_000
TRIALS = 1_000_000
VARIANTS = 200
NAME = 100  # characters in a node's id or a variant's name
SWEEP_POINTS = 10_000


def memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory(needed: float, what: str, way_out: str) -> None:
    if needed > 0.8 * memory():
        sizes = f"about {needed / 2**30:,.1f} GiB of memory, and this machine has {memory() / 2**30:.1f} GiB"
        raise InputError(f"{what} would need {sizes}; {way_out}")


def state_bytes(plan: Plan) -> int:
    """Roughly what one trial holds while it runs, with its temporaries."""
    columns = plan.algorithm.settings.get("rank", 1)
    if plan.algorithm.kind in ("rls", "krylov-nlms", "principal-nlms"):
        columns = plan.length + 32
    per_port = 32 if plan.codec.kind == "delta" else 6
    return 8 * (1 + plan.complex) * plan.length * (len(plan.nodes) * (8 + 4 * columns) + len(plan.owner) * per_port)


def result_bytes(plan: Plan) -> int:
    """Roughly what a run keeps until it is saved."""
    vector = 8 * (1 + plan.complex) * plan.length
    return len(plan.nodes) * (plan.rounds * (128 + plan.tracked * 3 * vector) + plan.trials * 2 * (32 + vector))

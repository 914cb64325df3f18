"""Variants that run side by side have the same random numbers, so the first that needs some draws them for all."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
SHARED: ContextVar[dict[Hashable, Any] | None] = ContextVar("shared", default=None)  # of the present block of rounds


def once(key: Hashable, work: Callable[[], T]) -> T:
    """What `work` gives, or gave to another variant under the same key. Nobody may change it."""
    done = SHARED.get()
    if done is None:
        return work()
    if key not in done:
        done[key] = work()
    return done[key]

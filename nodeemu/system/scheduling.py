"""Linux's batch scheduling for the threads of a launch, for as long as other work leaves the machine to it.

Such threads do not preempt the one that wakes them. Otherwise every `send` hands the core to libzmq's thread and back,
where one switch would do for a round's sends. But they do not preempt other work either, and beside that a round would
take several times as long.
"""

import os
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

_OTHERS_SHARE = 0.25  # of the cores, from which other work is in the way
_LEAST_SPAN = 0.5  # seconds between two looks, since Linux counts in hundredths
_ROUNDED_OFF = 0.01  # seconds that a process's two counts lack on average, which many nodes would add up
_LOOKING_SHARE = 0.005  # of the time, which looks may take


class _Look(NamedTuple):
    when: float
    others: float  # the seconds that other work has had so far, as a mean over the cores that we may use


class BatchScheduling:
    """Threads and processes that the calling thread starts from now on inherit it."""

    def __init__(self) -> None:
        self._wanted = False
        self._hurried: set[int] = set()  # the threads that it has been taken from
        with suppress(AttributeError, OSError, psutil.Error):  # only Linux has it, and may hide its processes
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                self._last = _Look(time.monotonic(), _others_seconds(_family()))
                self._due = self._last.when + _LEAST_SPAN
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                self._wanted = True

    def review(self) -> None:
        """Call it often."""
        if not self._wanted or (now := time.monotonic()) < self._due:
            return
        began = time.thread_time()
        family = _family()
        look = _Look(now, _others_seconds(family))
        if look.others - self._last.others > _OTHERS_SHARE * (now - self._last.when):
            self._hurried |= _move(_threads(family), os.SCHED_BATCH, os.SCHED_OTHER)
        elif self._hurried:
            _move(_threads(family) & self._hurried, os.SCHED_OTHER, os.SCHED_BATCH)
            self._hurried.clear()
        self._last = look
        self._due = now + max((time.thread_time() - began) / _LOOKING_SHARE, _LEAST_SPAN)

    def close(self) -> None:
        if self._wanted:
            _move({0}, os.SCHED_BATCH, os.SCHED_OTHER)


def _family() -> list[psutil.Process]:
    own = psutil.Process()
    return [own, *own.children(recursive=True)]


def _others_seconds(family: list[psutil.Process]) -> float:
    cores = os.sched_getaffinity(0)
    seconds = sum(one.user + one.nice + one.system for n, one in enumerate(psutil.cpu_times(True)) if n in cores)
    for process in family:
        with suppress(psutil.Error):
            own = process.cpu_times()
            seconds -= own.user + own.system + own.children_user + own.children_system + _ROUNDED_OFF
    return seconds / len(cores)


def _threads(family: list[psutil.Process]) -> set[int]:
    threads: set[int] = set()
    for process in family:
        with suppress(psutil.Error):
            threads.update(thread.id for thread in process.threads())
    return threads


def _move(threads: set[int], old: int, new: int) -> set[int]:
    """Give the new policy to those that have the old one, and return them."""
    moved = set()
    for thread in threads:
        with suppress(OSError):  # it has ended
            if os.sched_getscheduler(thread) == old:
                os.sched_setscheduler(thread, new, os.sched_param(0))
                moved.add(thread)
    return moved

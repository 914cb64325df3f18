"""Batch scheduling, on real threads and processes."""

import os
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from nodeemu.system import scheduling

pytestmark = pytest.mark.skipif(
    not hasattr(os, "SCHED_BATCH") or os.sched_getscheduler(0) != os.SCHED_OTHER,
    reason="it needs Linux's usual scheduling to start from",
)


@pytest.fixture
def machine(monkeypatch):
    """Its clock, and the seconds for which each core has worked."""
    state = SimpleNamespace(now=0.0, user=0.0, nice=0.0, system=0.0)
    monkeypatch.setattr(scheduling, "time", SimpleNamespace(monotonic=lambda: state.now, thread_time=lambda: 0.0))
    monkeypatch.setattr(psutil, "cpu_times", lambda _: [state] * (max(os.sched_getaffinity(0)) + 1))
    return state


def child(code="import sys; sys.stdin.read()"):
    return subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_it_ends_while_other_work_takes_the_cores_and_comes_back_after_that(machine):
    def policies_after(seconds, share):
        machine.now += seconds
        machine.user += share * seconds
        batch.review()
        return [os.sched_getscheduler(pid) for pid in (0, node.pid, earlier.pid)]

    with child() as earlier, closing(scheduling.BatchScheduling()) as batch, child() as node:
        assert policies_after(100, 0.1) == [os.SCHED_BATCH, os.SCHED_BATCH, os.SCHED_OTHER]
        assert policies_after(100, 0.6) == [os.SCHED_OTHER] * 3
        assert policies_after(100, 0.6) == [os.SCHED_OTHER] * 3
        assert policies_after(100, 0.1) == [os.SCHED_BATCH, os.SCHED_BATCH, os.SCHED_OTHER]
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


@pytest.mark.slow
def test_the_nodes_own_work_is_not_other_work(machine):
    work = "import sys, time\nwhile time.process_time() < 0.6: pass\nprint(flush=True)\nsys.stdin.read()"
    with closing(scheduling.BatchScheduling()) as batch, child(work) as node:
        node.stdout.readline()
        machine.user = 0.6 / len(os.sched_getaffinity(0))
        machine.now = 0.5
        batch.review()
        assert os.sched_getscheduler(node.pid) == os.SCHED_BATCH

"""What every child process of nodeemu has in common, and how a parent hears Ctrl-C. It does not load NumPy."""

import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack

from nodeemu.core.errors import InputError
from nodeemu.system.build import PACKAGE

# The environment that keeps NumPy's linear algebra to one thread, if it is set before NumPy loads. Our arrays are too
# small for threads to help, and on macOS a process that has used Accelerate's threads cannot safely fork.
ONE_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


def collect_seldom() -> None:
    """For a process of our own. Imports make many objects and no garbage, and looking for it slows them by a fifth."""
    gc.set_threshold(100_000)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_module(
    module: str, stderr: int | None = None, arguments: Sequence[str] = (), stdout: int = subprocess.PIPE
) -> "subprocess.Popen[bytes]":
    """A fresh interpreter, so that the caller needs no `__main__` guard; in its own session, out of Ctrl-C's reach."""
    path = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", module, *arguments],  # unbuffered, or a kill would lose what it printed
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        env={**os.environ, **ONE_THREAD, "PYTHONPATH": path},
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same, on Windows
    )


def require_fork(command: str) -> None:
    """Nodes are forked, and are ended by signals."""
    if not hasattr(os, "fork"):
        raise InputError(f"`{command}` needs Linux or macOS; on Windows, run it in WSL (`wsl --install` sets that up)")


def allow_descriptors(needed: int) -> None:
    import resource  # Windows has none, and never comes here

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        raise InputError(
            f"this many nodes need {needed} open files, and the limit is {hard}; raise it with `ulimit -Hn`"
        )
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


class StopFlag:
    """Whether a run has been asked to stop.

    A signal handler sets it, and may interrupt any code, itself too. So unlike `threading.Event`, it takes no lock.
    """

    def __init__(self) -> None:
        self._asked = False

    def set(self) -> None:
        self._asked = True

    def is_set(self) -> bool:
        return self._asked


class Interrupts(ExitStack):
    """Ctrl-C, SIGTERM and a hang-up as a `StopFlag`, from `arm` to the end of the block.

    Before that they act as usual. After it, however often they come, a run stops tidily, and is saved and shown.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stop = StopFlag()

    def request(self) -> None:
        self._stop.set()

    def arm(self) -> StopFlag:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup means what it says
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for number in numbers:
                former = signal.signal(number, lambda *_: self.request())
                self.callback(signal.signal, number, former)
        return self._stop

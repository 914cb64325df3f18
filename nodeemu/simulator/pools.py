"""Places to run batches: this process, local workers, or a Dask cluster.

A pool takes batches as it has room, and yields what they report, each with the position of its plan in the batch. It
yields None when it has waited a while, so that its caller can show progress or stop. A batch whose worker died yields
the cause, as text.
"""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from nodeemu.core.errors import InputError
from nodeemu.core.reports import Report
from nodeemu.simulator.batch import COMPILER_MODULE, Batch
from nodeemu.simulator.worker import messages, run_whole, write_message
from nodeemu.system.packing import as_type, unpack
from nodeemu.system.processes import start_module

Events = Generator[tuple[Batch, int, Report] | tuple[Batch, None, str] | None, None, None]
Pool = Callable[[Iterator[Batch]], Events]


def in_process(batches: Iterator[Batch]) -> Events:
    for batch in batches:
        for position, report in batch.run():
            yield batch, position, report


def _unpacked(message: bytes) -> tuple[int, Report]:
    position, report = unpack(message)
    return position, as_type(Report, report)


class _Worker:
    """A thread passes on what it reports, and then None. Windows has no way to wait on several pipes."""

    def __init__(self, heard: "queue.Queue[tuple[_Worker, bytes | None]]", *imports: str) -> None:
        self.process = start_module("nodeemu.simulator.worker", arguments=imports)
        self.heard = heard
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout is not None
        try:
            with self.process.stdout as pipe:
                for message in messages(pipe):
                    self.heard.put((self, message))
        finally:
            self.heard.put((self, None))

    def give(self, batch: Batch) -> None:
        assert self.process.stdin is not None
        with suppress(OSError):  # the end of its reports tells the rest
            write_message(self.process.stdin, batch.packed(same_machine=True))

    def stop(self) -> None:
        assert self.process.stdin is not None
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()


class Workers:
    """They wait between one call and the next, since a search makes many, and a worker takes a while to start."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []

    def prepare(self, jobs: int) -> None:
        """For compiled batches that are to come."""
        while len(self._idle) < jobs:
            self._idle.append(_Worker(queue.Queue(), COMPILER_MODULE))

    def run(self, batches: Iterator[Batch], jobs: int) -> Events:
        busy: dict[_Worker, Batch] = {}
        unfinished: dict[_Worker, int] = {}  # plans
        heard: queue.Queue[tuple[_Worker, bytes | None]] = queue.Queue()
        try:
            while True:
                given = []
                for batch in islice(batches, jobs - len(busy)):
                    worker = self._free_worker(heard)
                    busy[worker] = batch
                    unfinished[worker] = len(batch.plans)
                    given.append(worker)
                for worker in given:  # only now, since a large batch waits until its worker has started
                    worker.give(busy[worker])
                if not busy:
                    return
                try:
                    worker, message = heard.get(timeout=0.1)
                except queue.Empty:
                    yield None
                    continue
                if message is not None:
                    batch = busy[worker]
                    position, report = _unpacked(message)
                    if report.last:
                        unfinished[worker] -= 1
                    if not unfinished[worker]:
                        del busy[worker]
                        self._idle.append(worker)
                    yield batch, position, report
                elif worker in busy:
                    worker.stop()
                    yield busy.pop(worker), None, f"the worker process ended with status {worker.process.returncode}"
        finally:
            for worker in busy:
                worker.stop()

    def _free_worker(self, heard: "queue.Queue[tuple[_Worker, bytes | None]]") -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            worker.heard = heard
            if worker.process.poll() is None:
                return worker
            worker.stop()
        return _Worker(heard)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().stop()


def dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install nodeemu with its `dask` extra") from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address}: cannot connect: {error}") from None


def on_dask(batches: Iterator[Batch], client: Any) -> Events:
    """Dask runs a batch again elsewhere if its worker is lost, and a batch gives the same numbers anywhere."""
    import distributed

    running: dict[Any, Batch] = {}
    while True:
        room = 2 + 2 * sum(client.nthreads().values())  # a batch waits for each thread, and for a worker that joins
        for batch in islice(batches, max(room - len(running), 0)):
            running[client.submit(run_whole, batch.packed(), pure=False)] = batch
        if not running:
            return
        with client.as_current(), suppress(TimeoutError, distributed.CancelledError):
            distributed.wait(list(running), timeout=0.25, return_when="FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            batch = running.pop(future)
            try:
                reports = future.result()
            except (Exception, distributed.CancelledError) as error:
                yield batch, None, f"Dask could not run it: {type(error).__name__}: {error}"
            else:
                yield from ((batch, *_unpacked(report)) for report in reports)
        yield None

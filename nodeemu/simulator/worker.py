"""A process that runs batches for a pool: packed batches in, packed reports out."""

import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import IO

from nodeemu.simulator.batch import Batch
from nodeemu.system.packing import pack
from nodeemu.system.processes import collect_seldom

_LENGTH = 8  # bytes, before each message


def write_message(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_LENGTH))
    pipe.write(message)
    pipe.flush()


def messages(pipe: IO[bytes]) -> Iterator[bytes]:
    """The whole ones, until the other end closes."""
    while size := int.from_bytes(pipe.read(_LENGTH)):
        message = pipe.read(size)
        if len(message) < size:
            return
        yield message


def run_whole(packed: bytes) -> list[bytes]:
    """A batch as one task, for Dask."""
    return [pack(numbered) for numbered in Batch.unpacked(packed).run()]


def main() -> None:
    """Its arguments name modules to load while it waits for its first batch."""
    collect_seldom()
    orders = os.fdopen(os.dup(0), "rb")
    results = os.fdopen(os.dup(1), "wb")
    # A plug-in must neither read the orders nor print among the reports.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    waiting: queue.Queue[bytes] = queue.Queue()

    def listen() -> None:
        try:
            for message in messages(orders):
                waiting.put(message)
        finally:
            os._exit(0)  # the parent is gone, however it went

    threading.Thread(target=listen, daemon=True).start()
    for module in sys.argv[1:]:
        import_module(module)
    while True:
        for numbered in Batch.unpacked(waiting.get()).run():
            with suppress(OSError):  # the parent is gone, and `listen` is about to find that out
                write_message(results, pack(numbered))


if __name__ == "__main__":
    main()

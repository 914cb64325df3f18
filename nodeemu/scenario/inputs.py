"""The files that a scenario names. Each is read once, and those very bytes are what the run folder keeps."""

import gzip
import io
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from nodeemu.core.errors import InputError
from nodeemu.scenario import limits

T = TypeVar("T")


def read_file(path: Path, limit: int = limits.FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            raw = b"" if (large := path.stat().st_size > limit) else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror} (looked for {path.absolute()})") from None
    if large or len(raw) > limit:
        raise InputError(f"is larger than the limit of {limit // limits.MIB} MiB")
    return raw


def suffix(name: str) -> str:
    """A file's type, whether or not it is compressed."""
    return Path(name.lower().removesuffix(".gz")).suffix


class Inputs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, bytes] = {}  # by the path as the scenario gives it
        self._stored: dict[str, str] = {}
        self._results: dict[str, Any] = {}

    def read(self, name: str) -> bytes:
        """A file's content, decompressed."""
        if name not in self.files:
            home = name.startswith("~/")
            self.files[name] = read_file(Path(name).expanduser() if home else self.folder / name.replace("\\", "/"))
        raw = self.files[name]
        if not name.lower().endswith(".gz"):
            return raw
        try:
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(limits.FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"is not a whole gzip file: {error}") from None
        if len(raw) > limits.FILE_BYTES:
            raise InputError(f"unpacks to more than the limit of {limits.FILE_BYTES // limits.MIB} MiB")
        return raw

    def parsed(self, name: str, how: object, parse: Callable[[bytes], T]) -> T:
        """Parse a file once for each way of reading it, however many variants or sweep points use it."""
        key = repr((name, how))
        if key not in self._results:
            try:
                self._results[key] = parse(self.read(name))
            except InputError as error:
                self._results[key] = InputError(*(f"{name}: {problem}" for problem in error.problems))
        if isinstance(self._results[key], InputError):
            raise self._results[key]
        return self._results[key]

    def stored_as(self, name: str) -> str:
        """Where a run folder keeps its copy."""
        if name not in self._stored:
            base = Path(name.replace("\\", "/")).name
            taken = f"inputs/{base}".lower() in map(str.lower, self._stored.values())
            self._stored[name] = f"inputs/{len(self._stored)}/{base}" if taken else f"inputs/{base}"
        return self._stored[name]

"""The two ways in which things go wrong: bad input before a run, and a failure during one."""

from dataclasses import dataclass


class InputError(ValueError):
    """Mistakes in what the user gave. Each names its place, its cause and the way out."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class MisuseError(Exception):
    """A plug-in broke the interface."""


class RangeError(Exception):
    """A codec cannot represent a value. `port` and `trial` are positions in the array that it was given."""

    def __init__(self, detail: str, port: int, trial: int) -> None:
        super().__init__(detail)
        self.port, self.trial = port, trial


@dataclass
class Failure:
    """Why a run ended early. `node` is an index; rounds and trials count from 1."""

    kind: str  # "diverged", "range", "error" or "lost"
    detail: str
    node: int | None = None
    round: int | None = None
    trial: int | None = None

    @property
    def numerical(self) -> bool:
        return self.kind in ("diverged", "range")

"""The curves that an algorithm keeps with `net.record`."""

import re

import numpy as np

from nodeemu.core.arrays import Array
from nodeemu.core.errors import MisuseError
from nodeemu.core.reports import METRICS
from nodeemu.engine.block import Block

MOST_CURVES = 16  # with the scores
_CURVE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")  # so that it is a name in MATLAB and a column in any table
_TAKEN_NAMES = re.compile(rf"(?i)(theory_)?({'|'.join(METRICS)})(_db)?|estimates|history|name|variant|round")


def require_curve_name(name: object) -> None:
    if not isinstance(name, str) or not _CURVE_NAME.fullmatch(name):
        raise MisuseError(f"a curve's name is a letter and up to 39 more letters, digits or _, not {name!r}")
    if _TAKEN_NAMES.fullmatch(name):
        raise MisuseError(f"the results already use the name {name!r}; give your curve another")


class RecordedCurves:
    def __init__(self, scores: list[str]) -> None:
        self._scores = scores
        self._points: dict[str, dict[int, Array]] = {}  # by name and round: [node, trial]

    def add(self, round_: int, name: str, value: Array) -> None:
        if name not in self._points:
            require_curve_name(name)
            if name in self._scores:
                raise MisuseError(f"{name!r} is a score of the problem; give your curve another name")
            if len(self._points) + len(self._scores) == MOST_CURVES:
                raise MisuseError(f"an algorithm keeps at most {len(self._points)} curves")
        points = self._points.setdefault(name, {})
        if round_ in points:
            raise MisuseError(f"curve {name!r} was recorded twice in one round; give each value its own name")
        points[round_] = value

    def close(self, block: Block) -> dict[str, Array]:
        """Each as [round, node, trial], with NaN where nothing was recorded."""
        series = {}
        for name, points in self._points.items():
            values = np.full((block.rounds, *block.w.shape[2:]), np.nan)
            for round_, point in points.items():
                if round_ - block.first <= block.rounds:
                    values[round_ - block.first - 1] = point
            series[name] = values
            points.clear()
        return series

"""Curves as lines of text."""

import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from rich.text import Text

from nodeemu.core.arrays import Array
from nodeemu.results.metrics import Metric

AXIS_LINES = 3


@cache
def plotter() -> Callable[..., str]:
    """uniplot, which must not find Numba. It would compile its lines when it first drew, with the nodes waiting."""
    modules: dict[str, Any] = sys.modules
    numba = modules.get("numba")
    modules["numba"] = None  # which makes its import fail
    try:
        from uniplot import plot_to_string
    finally:
        del modules["numba"]
        if numba is not None:
            modules["numba"] = numba
    return plot_to_string


def _axis(levels: list[Array], metric: Metric) -> tuple[float, float]:
    """From its lowest value to its highest."""
    low = min(map(np.min, levels))
    high = max(map(np.max, levels))
    if metric.in_db:
        return 5 * np.floor(low / 5 - 0.2), 5 * np.ceil(high / 5 + 0.01)
    margin = 0.05 * (high - low or abs(high) or 1)
    return low - margin, high + margin


def plotted(by_colour: dict[str, tuple[Array, Array]], metric: Metric, end: int, width: int, height: int) -> list[Text]:
    """Each curve is its rounds, from 0, and its plain values."""
    curves = {colour: curve for colour, curve in by_colour.items() if len(curve[0])}
    if not curves:
        return [Text()] * (height + AXIS_LINES)
    rounds = [own + 1 for own, _ in curves.values()]
    levels = [metric.scaled(values) for _, values in curves.values()]
    low, high = _axis(levels, metric)
    picture = plotter()(
        levels,
        rounds,
        lines=True,
        color=list(curves),
        character_set="braille",
        width=width - len("|| -400 dB " if metric.in_db else "|| -0.000125 "),
        height=height,
        y_unit=metric.unit,
        x_gridlines=[],
        y_gridlines=[],
        x_min=0,
        x_max=end + 1,
        y_min=low,
        y_max=high,
    )
    # uniplot colours each character on its own, and Rich is slow with so many spans, so those of one colour are joined.
    picture = re.sub(
        r"(\x1b\[\d+m).\x1b\[0m(\1.\x1b\[0m)+", lambda run: run[0].replace(f"\x1b[0m{run[1]}", ""), picture
    )
    return [Text.from_ansi(line) for line in picture.splitlines()]

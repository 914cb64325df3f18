"""Writing to disk: a new folder for each run, and files that are safe to open."""

import csv
import json
import re
import time
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from nodeemu.core.errors import InputError

RUNS = Path("runs")


def folder_stem(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:80]


def claim(out: Path | None, name: str) -> Path:
    """A folder that no other run has. Making scenario.json in it is what claims it, so two runs cannot both win."""
    try:
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
            if any(out.iterdir()):
                raise FileExistsError
            (out / "scenario.json").touch(exist_ok=False)
            return out
        RUNS.mkdir(exist_ok=True)
        stem = f"{folder_stem(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
        for number in count(1):
            folder = RUNS / (stem if number == 1 else f"{stem}-{number}")
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            return folder
    except FileExistsError:
        raise InputError(f"{out or RUNS} is in use, and nothing is ever overwritten; give --out a new folder") from None
    except OSError as error:
        raise InputError(f"{out or RUNS}: cannot write there: {error.strerror}; give --out another folder") from None
    raise AssertionError("count never ends")


def write_json(path: Path, value: object) -> None:
    """Whole or not at all."""
    scratch = path.with_name(path.name + ".part")
    scratch.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    scratch.replace(path)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict | list):
        return json.dumps(value)
    # A spreadsheet would run such text as a formula; the apostrophe is its own mark for "this is text".
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> None:
    names = list(columns)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, names))
        writer.writerows([_cell(row.get(name)) for name in names] for row in rows)

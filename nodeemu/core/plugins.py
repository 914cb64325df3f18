"""Users' classes, named as `file.py:Class`. The file travels as text, so hosts and workers need no copy of it."""

import dataclasses
import hashlib
import linecache
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from nodeemu.core.arrays import dot
from nodeemu.core.errors import MisuseError

_PACKAGE = str(Path(__file__).parents[1])


def load_class(kind: str, code: str) -> Any:
    filename, _, name = kind.rpartition(":")
    module = ModuleType("nodeemu_plugin_" + hashlib.sha256(code.encode()).hexdigest()[:16])
    vars(module).update(dataclass=dataclasses.dataclass, np=np, dot=dot, __file__=filename)
    sys.modules[module.__name__] = module  # dataclasses and type hints look their module up
    linecache.cache[filename] = (len(code), None, code.splitlines(keepends=True), filename)
    exec(compile(code, filename, "exec"), vars(module))
    classes = {key: value for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__}
    if not isinstance(found := vars(module).get(name), type):
        raise MisuseError(f"{filename} has no class {name} (it defines: {', '.join(classes) or 'nothing'})")
    return found


def own_traceback(error: BaseException) -> str:
    """The traceback of an error with nodeemu's frames left out, unless it has no others."""
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
    if theirs or isinstance(error, MisuseError | SyntaxError):
        report.stack = traceback.StackSummary.from_list(theirs)
    return "".join(report.format()).replace("nodeemu.core.errors.MisuseError: ", "").rstrip()

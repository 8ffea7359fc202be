"""Compiled kernels on disk, each named by the content of all that went into it.

A cache is needed: a short run on 2,000 rows takes 24 s of processor time without one, and 2.3 s
with it. numba's public cache will not do, as it watches only a kernel's own file. After an upgrade
it would serve stale code for a kernel that calls a changed one, and it compiles again for each
copy of the package. So this one file uses numba's private interface for compiled results.
"""

import hashlib
import inspect
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_PACKAGE = Path(__file__).parent


class KernelCache:
    """Stands in for a dispatcher's cache. A file that is missing or damaged is a miss."""

    def __init__(self, function: Any) -> None:
        self._function = function
        # Read the files now, so that an edit while the process runs cannot misname its code.
        _ingredients(function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Compiled code needs only numba's runtime. Its whole compiler takes 0.4 s to load.
        rtsys.initialize(context)
        for path in self._paths(signature, context):
            with suppress(OSError):
                stored = path.read_bytes()
                if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                    return CompileResult._rebuild(context, *pickle.loads(stored[32:]))
        _say_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Where no folder is writable, or the code holds addresses, each start compiles."""
        if compiled.library.has_dynamic_globals:
            return
        content = dumps(compiled._reduce())
        for path in self._paths(signature, compiled.target_context):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft = path.with_suffix(f".{uuid.uuid4().hex}")
                draft.write_bytes(hashlib.sha256(content).digest() + content)
                draft.replace(path)
                return

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        function = self._function
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        target = context.codegen().magic_tuple(), numba.config.BOUNDSCHECK
        key = function.__module__, _ingredients(function), _described(signature), tools, target
        name = f"{function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.kernel"
        return [folder / name for folder in _folders()]


@cache
def _say_compiling() -> None:
    logging.getLogger(__name__).warning(
        "Compiling for this machine, which takes some seconds. Later runs reuse the result."
    )


def _folders() -> list[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen)]
    # pathlib would raise for a user with no home, as in many containers.
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [_PACKAGE / "__pycache__", Path(users, "confacq", "kernels")]


def _ingredients(function: Any) -> list[str]:
    """The digests of the files of all that the function reaches, and the constants it reads."""
    found, seen, waiting = {_digest(str(_PACKAGE / "_compiled.py"))}, set(), [function]
    roots = __package__, function.__module__.partition(".")[0]
    while waiting:
        if (current := waiting.pop()) in seen:
            continue
        seen.add(current)
        found.add(_digest(inspect.getfile(current)))
        for name, value in _globals_read(current):
            if not callable(value):
                found.add(f"{name} = {value.tolist() if hasattr(value, 'tolist') else value!r}")
            elif str(getattr(value, "__module__", "")).partition(".")[0] in roots:
                waiting.append(inspect.unwrap(value))
    return sorted(found)


def _globals_read(function: Any) -> Iterator[tuple[str, Any]]:
    codes = [function.__code__] if inspect.isfunction(function) else []
    for code in codes:
        codes += (inner for inner in code.co_consts if isinstance(inner, CodeType))
    names = {name for code in codes for name in code.co_names}
    for name in names & getattr(function, "__globals__", {}).keys():
        if not inspect.ismodule(value := function.__globals__[name]):
            yield name, value
        elif value.__name__.startswith(__package__):
            yield from ((inner, getattr(value, inner)) for inner in names & vars(value).keys())


def _described(kind: Any) -> Any:
    """A numba type, with the field names that its text leaves out."""
    if isinstance(kind, tuple | numba.types.BaseTuple):
        owner = getattr(kind, "instance_class", tuple)
        return repr(owner), getattr(owner, "_fields", ()), [*map(_described, kind)]
    return str(kind)


@cache
def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()

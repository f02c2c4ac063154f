"""What a function would read if it were traced now.

JAX keeps a trace for as long as the function is the same object, so a changed global, closure or
attribute is ignored. With a snapshot in the cache's key, such a change is traced again.
"""

import argparse
import contextlib
import dataclasses
import dis
import functools
import sys
from collections.abc import Hashable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np


class Snapshot:
    """A value's state, with all that its functions name. Libraries are taken not to change."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._held = []  # so that no `id` is used again
        tokens, waiting, entered = [], [value], {}
        while waiting:
            item = waiting.pop()
            token, parts = (entered[id(item)], ()) if id(item) in entered else _opened(item)
            if parts and not isinstance(item, tuple):
                entered[id(item)] = "as at", len(tokens)
            self._held.append(item)
            tokens.append((type(item), token, len(parts)))
            waiting.extend(parts)
        self._tokens = tuple(tokens)

    def __hash__(self) -> int:
        return hash(self._tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._tokens == other._tokens


@functools.cache
def is_library(module: str | None) -> bool:
    top = (module or "__main__").partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    installed = top == "surefoot" or top in sys.stdlib_module_names or "-packages" in file
    return installed and top != "__main__"


def _opened(item: Any) -> tuple[Hashable, Any]:
    """What tells `item` from others of its type, and the values within it."""
    if isinstance(item, jax.Array):
        return id(item), ()
    if isinstance(item, np.ndarray) or hasattr(type(item), "to_numpy"):
        array = np.asarray(item)
        return (array.dtype, array.shape, hash(array.tobytes())), ()
    if isinstance(item, dict):
        return None, list(item.items())
    if isinstance(item, list | tuple | set):
        return None, list(item)
    if isinstance(item, functools.partial):
        return None, (item.func, item.args, item.keywords)
    if isinstance(item, MethodType):
        return None, (item.__func__, item.__self__)
    if isinstance(item, FunctionType):
        return item, list(_named_by(item))
    if isinstance(item, type):
        own = [vars(base) for base in item.__mro__ if not is_library(base.__module__)]
        return item, [v for d in own for k, v in d.items() if k == "__call__" or k[:2] != "__"]
    fields = list(getattr(item, "__dict__", {}).items())
    if dataclasses.is_dataclass(item):
        return None, (type(item), *(getattr(item, f.name, None) for f in dataclasses.fields(item)))
    if isinstance(item, SimpleNamespace | argparse.Namespace):
        return None, fields
    if not is_library(type(item).__module__):
        return id(item), (type(item), *fields)
    return item if isinstance(item, Hashable) else id(item), ()


def _named_by(function: FunctionType) -> Iterator[Any]:
    values = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    names, attributes = _names(function.__code__)
    if not is_library(function.__globals__.get("__name__")):
        values += map(function.__globals__.get, names)
    for value in values:
        yield value
        if isinstance(value, ModuleType) and not is_library(value.__name__):
            yield from map(vars(value).get, attributes)


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[list[str], list[str]]:
    """The globals that some code reads, and all the names that could be its attributes."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    inner = [_names(part) for part in code.co_consts if isinstance(part, CodeType)]
    return sum((n for n, _ in inner), names), sum((a for _, a in inner), list(code.co_names))

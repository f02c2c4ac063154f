"""Telling whether two traced trials compute the same thing."""

import functools
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

_FUNCTION = re.compile(r'^  func\.func \w+ @("[^"]*"|[\w.$-]+)', re.MULTILINE)
_SYMBOL = re.compile(r'@("[^"]*"|[\w.$-]+)')


def digest(values: Iterable[Any]) -> str:
    """A hash of texts, numbers and arrays, with their types and shapes."""
    total = hashlib.sha256()
    for value in values:
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value.encode() if isinstance(value, str) else value)
        # A Python float and the array that JAX makes of it are the same argument.
        if array.dtype.kind in "fiuc":
            array = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        total.update(f"{array.dtype.name}{array.shape}".encode())
        total.update(array.tobytes())
    return total.hexdigest()


def fingerprint(closed: Any) -> str:
    """A hash of a program and its constants, which is the same in any process on any device.

    It is taken over StableHLO, which holds all that will run and no Python object or source line.
    """
    # Without the unused inputs, a program could not be told from one that reads another argument.
    function = jax.jit(jaxpr_as_fun(closed), keep_unused=True)
    shapes = [
        jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in closed.in_avals
    ]
    traced = function.trace(*shapes)
    try:
        lowered = traced.lower(lowering_platforms=("cpu",))
    except (NotImplementedError, ValueError):  # a kernel that only an accelerator has
        lowered = traced.lower()
    _, *parts = _FUNCTION.split(lowered.as_text().rstrip().removesuffix("}"))
    bodies = dict(zip(parts[::2], parts[1::2], strict=True))

    # The names of functions, and which calls share one, depend on what JAX happened to have cached.
    @functools.cache
    def content(name: str) -> str:
        if name not in bodies:
            return name
        return digest([_SYMBOL.sub(lambda symbol: content(symbol[1]), bodies[name].rstrip())])

    # JAX can be set to pass large constants as arguments, which leaves them out of the text.
    arrays = dict.fromkeys(digest([value]) for value in _constants(closed, set()) if np.ndim(value))
    return digest([content("main"), *arrays])


def _constants(value: Any, seen: set[int]) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _constants(item, seen)
    elif _is_jaxpr(value) and id(value) not in seen:
        seen.add(id(value))
        jaxpr, consts = _opened(value)
        atoms = [*(atom for equation in jaxpr.eqns for atom in equation.invars), *jaxpr.outvars]
        yield from (*consts, *(atom.val for atom in atoms if isinstance(atom, Literal)))
        yield from _constants([list(equation.params.values()) for equation in jaxpr.eqns], seen)


def _is_jaxpr(value: Any) -> bool:
    return hasattr(value, "eqns")


def _opened(value: Any) -> tuple[Any, list[Any]]:
    """A jaxpr and its constants. Older versions of JAX keep those in a wrapper."""
    return getattr(value, "jaxpr", value), getattr(value, "consts", [])

"""Small tools for immutable pytrees."""

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.errors import ConcretizationTypeError, TracerArrayConversionError
from jaxtyping import ArrayLike, PyTree

from surefoot._snapshot import Snapshot, is_library

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def replace(module: T, **changes: Any) -> T:
    """A copy of `module` with some fields changed. Static ones may change too."""
    new = copy.copy(module)
    for name, value in changes.items():
        object.__setattr__(new, name, value)
    return new


def select(condition: ArrayLike, if_true: T, if_false: T) -> T:
    """`jnp.where`, leaf by leaf."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


_constant = jax.jit(lambda: 0)


def is_staging() -> bool:
    """Whether this runs inside `jit` or `scan`, where even a new constant is traced."""
    return is_traced(_constant())


def as_pytree(function: Callable[..., T], name: str) -> Callable[..., T]:
    """A callable that can cross `jax.jit`, with the numbers that it binds as leaves."""
    if not callable(function):
        raise ValueError(f"`{name}` must be a function, not {type(function).__name__}.")
    if not jax.tree_util.all_leaves([function]):
        return function
    if isinstance(function, functools.partial):
        return jax.tree_util.Partial(function.func, *function.args, **function.keywords)
    return jax.tree_util.Partial(function)


def jit(function: F) -> F:
    """`jax.jit` over the arrays and Python floats among the arguments. All else is static."""

    def flat(arrays: list[Any], structure: Any, fixed: tuple[Any, ...], _: Hashable) -> Any:
        args, kwargs = _join(structure, arrays, fixed)
        leaves, structure = jax.tree.flatten(function(*args, **kwargs))
        arrays, fixed = _split(leaves, eqx.is_array)
        return arrays, _Static((structure, fixed))

    flat.__name__ = function.__name__
    compiled = jax.jit(flat, static_argnums=(1, 2, 3))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays, fixed = _split(leaves, lambda leaf: isinstance(leaf, _NUMBERS))
        code = _users_code(structure, fixed)
        with tracing_users_code():
            arrays, (structure, fixed) = compiled(arrays, structure, fixed, code and Snapshot(code))
        return _join(structure, arrays, fixed)

    return cast(F, call)


@contextlib.contextmanager
def tracing_users_code() -> Iterator[None]:
    try:
        yield
    except (TracerArrayConversionError, ConcretizationTypeError) as error:
        raise ValueError(
            "A function that you passed cannot be traced (the traceback above shows where). Use "
            "`jax.numpy` in place of NumPy or `math`, and `jnp.where` in place of `if`. A switch "
            "or a size cannot come from `args` or a grid: bind it with `functools.partial`."
        ) from error


@functools.lru_cache(maxsize=256)
def _users_code(structure: Any, fixed: tuple[Any, ...]) -> tuple[Any, ...]:
    """The functions among some arguments, and the objects of the user's own classes."""

    def is_code(node: Any) -> bool:
        return callable(node) or not is_library(type(node).__module__)

    skeleton = _join(structure, [None] * len(fixed), fixed)
    return tuple(filter(is_code, jax.tree.leaves(skeleton, is_leaf=is_code)))


_NUMBERS = np.ndarray, np.generic, float, jax.Array


@jax.tree_util.register_static
class _Static(tuple): ...


def _split(leaves: list[Any], traced: Callable[[Any], bool]) -> tuple[list[Any], tuple[Any, ...]]:
    fixed = tuple(None if traced(leaf) else (type(leaf), leaf) for leaf in leaves)
    return [leaf if f is None else None for leaf, f in zip(leaves, fixed, strict=True)], fixed


def _join(structure: Any, arrays: list[Any], fixed: tuple[Any, ...]) -> Any:
    pairs = zip(arrays, fixed, strict=True)
    return structure.unflatten([array if other is None else other[1] for array, other in pairs])

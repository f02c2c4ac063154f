"""Small tools for immutable pytrees."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.core import Tracer
from jax.errors import ConcretizationTypeError, TracerArrayConversionError
from jaxtyping import ArrayLike, PyTree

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


def is_staging() -> bool:
    """Whether this runs inside `jit` or `scan`, where even a new constant is traced."""
    return is_traced(jax.lax.iota(jnp.int32, 1))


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
    """`eqx.filter_jit`, except that Python floats are traced, so new values do not recompile."""
    compiled = eqx.filter_jit(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = jax.tree.map(
            lambda leaf: jnp.asarray(leaf) if isinstance(leaf, float) else leaf, (args, kwargs)
        )
        try:
            return compiled(*args, **kwargs)
        except (TracerArrayConversionError, ConcretizationTypeError) as error:
            raise ValueError(
                "A function that you passed cannot be traced (the traceback above shows where). "
                "Use `jax.numpy` in place of NumPy or `math`, and `jnp.where` in place of `if`."
            ) from error

    return cast(F, call)

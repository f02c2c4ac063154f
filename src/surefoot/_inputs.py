"""Turn what users hold into arrays, or say why that cannot be done.

Values are checked wherever they are known. Traced values pass, and are the business of a status.
"""

import math
import operator
from collections.abc import Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from surefoot._trees import is_traced

RESOLUTION = 0.02
"""The share of a column's range by which rounding may move a value."""
LARGEST = 8 * 2**30
"""The most bytes that one learner or one recording may take."""


def float_dtype() -> np.dtype:
    """float32, or float64 where the user has enabled it."""
    return jnp.result_type(float)


def _on_host(value: Any, name: str) -> np.ndarray:
    try:
        masked = isinstance(value, np.ma.MaskedArray)
        array = np.ma.filled(value.astype(float), np.nan) if masked else np.asarray(value)
        if value is None or array.dtype.kind in "cmMSU":
            raise TypeError(f"found {'None' if value is None else array.dtype}")
        return array if array.dtype.kind == "f" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`{name}` must be a rectangular array of real numbers ({error}). Drop text columns "
            "and missing values, and give times as seconds from the start."
        ) from None


def exact_floats(value: Any, name: str) -> Any:
    """`value` as floats that lose nothing: NumPy's if it is known, and JAX's if it is traced."""
    return jnp.asarray(value, float_dtype()) if is_traced(value) else _on_host(value, name)


def floats(value: Any, name: str, *, infinite: bool = False) -> Any:
    """`value` in JAX's precision. NaN is refused, and so is infinity unless `infinite`."""
    array = exact_floats(value, name)
    if is_traced(array):
        return array
    bad = np.isnan(array) if infinite else ~np.isfinite(array)
    if bad.any():
        place = f" at index {np.argwhere(bad)[0].tolist()}" if array.ndim else ""
        raise ValueError(f"`{name}` has {array[bad][0]}{place}. Remove or replace that value.")
    with np.errstate(over="ignore"):
        narrow = array.astype(float_dtype())
    if (np.isinf(narrow) & np.isfinite(array)).any():
        raise ValueError(f"`{name}` is too large for float32. Rescale it, or enable float64.")
    return narrow


def setting(
    value: Any,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    ndim: int = 0,
    infinite: bool = False,
) -> Array:
    """A number, or an array of at most `ndim` axes, that lies in a range."""
    array = floats(value, name, infinite=infinite)
    if ndim == 1 and array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if not array.size:
        raise ValueError(f"`{name}` is empty. Give it at least one value.")
    if array.ndim > ndim:
        kind = ("a number", "a number or a vector", "a number, a vector or a matrix")[ndim]
        raise ValueError(f"`{name}` must be {kind}, but it has shape {array.shape}.")
    if not is_traced(array):
        for limit, holds, words in (
            (above, np.greater, "greater than"),
            (at_least, np.greater_equal, "at least"),
            (at_most, np.less_equal, "at most"),
        ):
            if limit is not None and not holds(array, limit).all():
                raise ValueError(f"`{name}` must be {words} {limit}, but it is {value}.")
    return jnp.asarray(array)


def bound(value: Any, name: str, *, ndim: int = 1) -> Array | None:
    """A size that may be absent."""
    return None if value is None else setting(value, name, at_least=0, ndim=ndim)


def interval(bounds: Any, name: str) -> tuple[Array, Array]:
    """A `(lower, upper)`, each of which is a number or a vector and may be infinite."""
    if not isinstance(bounds, Sized) or len(bounds) != 2:
        raise ValueError(f"`{name}` must be a pair (lower, upper), not {bounds!r}.")
    low, high = (setting(side, name, ndim=1, infinite=True) for side in bounds)  # pyright: ignore
    known = [exact_floats(side, name) for side in bounds]  # pyright: ignore
    if not is_traced(known) and np.greater(*known).any():
        raise ValueError(f"`{name}` must be (lower, upper), but {known[0]} exceeds {known[1]}.")
    return low, high


def positive_definite(value: Any, name: str) -> Array:
    """A positive number, a positive diagonal, or a symmetric positive definite matrix.

    A matrix that is known to be diagonal becomes a vector.
    """
    array = floats(value, name)
    if array.ndim != 2:
        return setting(value, name, above=0, ndim=2)
    if not is_traced(array) and not (
        array.shape[0] == array.shape[1]
        and np.allclose(array, array.T, atol=1e-6 * np.abs(array).max())
        and np.linalg.eigvalsh(array).min() > 0
    ):
        raise ValueError(f"`{name}` must be symmetric and positive definite, but it is {value}.")
    diagonal = not is_traced(array) and not (array - np.diag(np.diag(array))).any()
    return jnp.asarray(np.diag(array) if diagonal else array)


def per_axis(value: Array, size: int, name: str, axis: str) -> Array:
    """A setting given once or per axis, as one value per axis."""
    if value.shape not in ((), (1,), (size,)):
        raise ValueError(
            f"`{name}` has {value.size} values, but there are {size} {axis}s. "
            f"Give one value, or one per {axis}."
        )
    return jnp.broadcast_to(value, (size,))


def whole(value: Any, name: str, *, at_least: int) -> int:
    """A count that fixes a shape."""
    try:
        count = operator.index(value)
    except TypeError:
        why = "fixes a shape, so it must be known before tracing" if is_traced(value) else None
        raise ValueError(f"`{name}` {why or 'must be an integer'}, but it is {value!r}.") from None
    if count < at_least:
        raise ValueError(f"`{name}` must be at least {at_least}, but it is {count}.")
    return count


def check_size(shapes: PyTree, what: str, cure: str) -> None:
    """Refuse arrays that are too large, before any is made."""
    size = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
    if size > LARGEST:
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit is {LARGEST >> 30}. {cure}"
        )


def random_key(key: Any) -> Array:
    """One PRNG key, of the old or the new kind, as the new kind."""
    if isinstance(key, jax.Array | np.ndarray):
        if key.dtype == np.uint32 and key.shape == (2,):
            return jax.random.wrap_key_data(jnp.asarray(key))
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
            return jnp.asarray(key)
    raise ValueError(f"`key` must be one PRNG key, such as `jax.random.key(0)`, not {key!r}.")


def check_kind(value: Any, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        wanted = kind.__name__.removeprefix("Abstract")
        raise ValueError(f"`{name}` must be a {wanted}, not {type(value).__name__}.")


def check_integers(array: np.ndarray, name: str) -> None:
    """Refuse integers that JAX's would wrap."""
    if array.dtype.kind in "iu" and array.size:
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(array.dtype))
        if array.min() < limits.min or array.max() > limits.max:
            raise ValueError(f"`{name}` is too large for {limits.dtype}. Give it as floats.")


def check_same_order(**tables: Any) -> None:
    """Rows are paired by position, so refuse two pandas objects whose indexes say otherwise."""
    a, b = (getattr(table, "index", None) for table in tables.values())
    indexed = hasattr(a, "equals") and hasattr(b, "equals") and len(a) == len(b)  # pyright: ignore
    if indexed and not a.equals(b) and set(a) == set(b):  # pyright: ignore
        first, second = tables
        raise ValueError(
            f"`{first}` and `{second}` have the same index in different orders. Use "
            f"`{second}.loc[{first}.index]`, or `.to_numpy()` to pair them as they stand."
        )


def check_resolution(rows: np.ndarray, name: str) -> None:
    """Refuse data whose variation float32 would round away, as it does that of time stamps."""
    narrow = rows.astype(float_dtype())
    if len(rows) < 2 or narrow.itemsize >= rows.itemsize:
        return
    error, spread = np.abs(narrow - rows).max(0), np.ptp(rows, axis=0)
    if (faint := (spread > 0) & (spread < np.finfo(narrow.dtype).tiny * 1e5)).any():
        raise ValueError(
            f"Column {faint.argmax()} of `{name}` is too small for float32. Rescale it, or enable "
            "float64."
        )
    # Differences in float64's last digits are a constant column's rounding, not information.
    varies = spread > 1e-14 * np.abs(rows).max(0)
    lost = varies & (error > RESOLUTION * spread)
    # Dense data merge a few neighbours anyway. Only an offset makes that the user's to cure.
    offset = varies & (error > 1e-6 * spread)
    if offset.any() and len(np.unique(narrow, axis=0)) < 0.99 * len(np.unique(rows, axis=0)):
        lost = offset
    if lost.any():
        column = int(lost.argmax())
        raise lost_resolution(name, column, rows[0, column])


def lost_resolution(name: str, column: int, value: float) -> ValueError:
    return ValueError(
        f"float32 cannot resolve column {column} of `{name}`: its values lie close together near "
        f"{value:.6g}. Subtract an offset, or call `jax.config.update('jax_enable_x64', True)`."
    )

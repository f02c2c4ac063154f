"""Small vectors and matrices, as users give them: a matrix may be a number or a diagonal."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def vector(value: Any, n: int, name: str) -> Float[Array, " n"]:
    """One entry for each of `n` axes. A number serves for all."""
    array = jnp.asarray(value, float)
    if array.shape not in ((), (n,)):
        raise ValueError(
            f"`{name}` must give a number or shape ({n},), but it gives {array.shape}."
        )
    return jnp.broadcast_to(array, (n,))


def matrix(value: Any, n: int, name: str) -> Float[Array, "n *k"]:
    """A matrix of `n` rows. A number or a vector stands for a diagonal, and stays a vector."""
    array = jnp.asarray(value, float)
    if array.ndim > 2 or array.shape[:1] not in ((), (n,)):
        raise ValueError(
            f"`{name}` must be a number, a diagonal of {n} or a matrix of {n} rows, but it has "
            f"shape {array.shape}."
        )
    return array if array.ndim == 2 else jnp.broadcast_to(array, (n,))


def dense(a: Float[Array, "n *k"]) -> Float[Array, "n k"]:
    return a if a.ndim == 2 else jnp.diag(a)


def dot(a: Array, b: Array) -> Array:
    """`a @ b` in full precision, which recent GPUs do not give by default."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def times(a: Float[Array, "n *k"], v: Float[Array, " k"]) -> Float[Array, " n"]:
    return dot(a, v) if a.ndim == 2 else a * v


def solve(a: Float[Array, "n *k"], b: Float[Array, " n"]) -> Float[Array, " k"]:
    """a⁺ b."""
    if a.ndim == 1 or a.shape == (1, 1):
        return b / a.reshape(-1)
    if a.shape[0] != a.shape[1]:
        return dot(jnp.linalg.pinv(a), b)
    return _eliminate(a, b) if len(a) <= 8 else jnp.linalg.solve(a, b)


def _eliminate(a: Float[Array, "n n"], b: Float[Array, " n"]) -> Float[Array, " n"]:
    """Gauss–Jordan with partial pivoting. A call to LAPACK would split a control loop's kernel."""
    rows = list(jnp.concatenate([a, b[:, None]], 1))
    for j in range(len(a)):
        for i in range(j + 1, len(a)):
            swap = jnp.abs(rows[i][j]) > jnp.abs(rows[j][j])
            rows[j], rows[i] = jnp.where(swap, rows[i], rows[j]), jnp.where(swap, rows[j], rows[i])
        pivot = rows[j] / rows[j][j]
        rows = [pivot if i == j else row - row[j] * pivot for i, row in enumerate(rows)]
    return jnp.stack([row[-1] for row in rows])


def norm(v: Float[Array, " n"]) -> Float[Array, ""]:
    """The 2-norm, with a gradient of 0 at 0 in place of NaN."""
    if v.size == 1:
        return jnp.abs(v).reshape(())
    return root(jnp.sum(v * v))


def root(value: Array) -> Array:
    """The square root of the positive part, with a gradient of 0 at 0 in place of NaN."""
    return jnp.where(value <= 0, 0, jnp.sqrt(jnp.where(value <= 0, 1, value)))

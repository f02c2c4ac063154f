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
    if jnp.shape(v) != a.shape[-1:]:
        raise ValueError(
            f"A gain or matrix of shape {a.shape} meets a vector of shape {jnp.shape(v)}. Check "
            "that gains are square, and that the input has an entry for each actuator."
        )
    return dot(a, v) if a.ndim == 2 else a * v


def solve(a: Float[Array, "n *k"], b: Float[Array, " n"]) -> Float[Array, " k"]:
    """a⁺ b."""
    if a.ndim == 1 or a.shape == (1, 1):
        return b / a.reshape(-1)
    if a.shape[0] != a.shape[1]:
        return _least_squares(a, b) if max(a.shape) <= 8 else dot(jnp.linalg.pinv(a), b)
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


def _least_squares(a: Float[Array, "n k"], b: Float[Array, " n"]) -> Float[Array, " k"]:
    """Greville's recursion for a⁺, a column at a time. It too stays within a kernel."""
    if a.shape[0] < a.shape[1]:
        return (jnp.stack(_pseudo_inverse(a.T)) * b[:, None]).sum(0)
    return (jnp.stack(_pseudo_inverse(a)) * b).sum(1)


def _pseudo_inverse(a: Float[Array, "n k"]) -> list[Float[Array, " n"]]:
    rows: list[Array] = []
    for j in range(a.shape[1]):
        rest, shares = a[:, j], [jnp.zeros(())] * j
        for _ in range(2):  # The second pass removes what rounding left of the earlier columns.
            more = [(row * rest).sum() for row in rows]
            rest -= sum(share * a[:, i] for i, share in enumerate(more))
            shares = [old + new for old, new in zip(shares, more, strict=True)]
        size = (rest**2).sum()
        new = size > (10 * jnp.finfo(a.dtype).eps) ** 2 * (a[:, j] ** 2).sum()
        blend = sum(s * row for s, row in zip(shares, rows, strict=True))
        last = jnp.where(
            new, rest / jnp.where(new, size, 1), blend / (1 + sum(s**2 for s in shares))
        )
        rows = [*(row - s * last for s, row in zip(shares, rows, strict=True)), last]
    return rows


def norm(v: Float[Array, " n"]) -> Float[Array, ""]:
    """The 2-norm, with a gradient of 0 at 0 in place of NaN."""
    if v.size == 1:
        return jnp.abs(v).reshape(())
    # Dividing by the largest entry keeps the squares within range, in any units.
    unit = lax.stop_gradient(jnp.abs(v).max())
    return unit * root(jnp.sum((v / jnp.where(unit > 0, unit, 1)) ** 2))


def root(value: Array) -> Array:
    """The square root of the positive part, with a gradient of 0 at 0 in place of NaN."""
    return jnp.where(value <= 0, 0, jnp.sqrt(jnp.where(value <= 0, 1, value)))

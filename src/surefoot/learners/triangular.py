"""Products, solves and rotations of matrices of a few hundred rows, as plain loops.

XLA cannot put a call to LAPACK or to its matrix library inside a kernel, and one such call in a
control loop slows every step of it. These take a square matrix in strips of `STRIP` rows.
On a GPU each turn of a loop costs several launches, so there they take the matrix whole. Its
library reads by columns, and is given the transpose, which spares a copy.
"""

import functools

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from surefoot._xla import runs_in_lockstep

STRIP = 8

Matrix = Float[Array, "n n"]
Vector = Float[Array, " n"]


def _strip(array: Array, start: Array, axis: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(array, start, STRIP, axis, allow_negative_indices=False)


def _with_strip(vector: Vector, strip: list[Array], start: Array) -> Vector:
    return lax.dynamic_update_slice(vector, jnp.stack(strip), [start], allow_negative_indices=False)


def _combine(total: Vector, weights: Array, rows: Float[Array, "strip n"]) -> Vector:
    return sum((weights[i] * rows[i] for i in range(STRIP)), total)


def vecmat(v: Vector, matrix: Matrix) -> Vector:
    """`v @ matrix`."""
    if runs_in_lockstep():
        return (v[:, None] * matrix).sum(0)

    def add(index: Array, total: Vector) -> Vector:
        return _combine(total, _strip(v, index * STRIP), _strip(matrix, index * STRIP))

    return lax.fori_loop(0, len(v) // STRIP, add, jnp.zeros_like(v))


def _substitute(block: Array, rhs: Array, order: range) -> list[Array]:
    """Solve a small triangular system, whose unknowns come out in the given order."""
    solved: dict[int, Array] = {}
    for i in order:
        rest = sum((-block[i, j] * value for j, value in solved.items()), rhs[i])
        solved[i] = rest / block[i, i]
    return [solved[i] for i in range(STRIP)]


def solve_transposed(upper: Matrix, b: Vector, first: Array | int = 0) -> Vector:
    """The x with `upper.T @ x == b`, where `b` is zero before `first`."""
    if runs_in_lockstep():
        return solve_triangular(upper.T, b, lower=True)

    def solve(index: Array, state: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
        (x, explained), start = state, index * STRIP
        rows, rhs = _strip(upper, start), _strip(b, start) - _strip(explained, start)
        x = _with_strip(x, _substitute(_strip(rows, start, 1).T, rhs, range(STRIP)), start)
        return x, _combine(explained, _strip(x, start), rows)

    return lax.fori_loop(first // STRIP, len(b) // STRIP, solve, (jnp.zeros_like(b),) * 2)[0]


def solve_upper(upper: Matrix, b: Vector) -> Vector:
    """The x with `upper @ x == b`."""
    if runs_in_lockstep():
        return solve_triangular(upper.T, b, lower=True, trans="T")

    def solve(index: Array, x: Vector) -> Vector:
        start = len(b) - (index + 1) * STRIP
        rows = _strip(upper, start)
        width = STRIP * -(-len(b) // (32 * STRIP))
        products = jnp.pad(rows * x, ((0, 0), (0, -len(b) % width)))
        parts = [products[:, i : i + width] for i in range(0, len(b), width)]
        rhs = _strip(b, start) - lax.optimization_barrier(functools.reduce(jnp.add, parts)).sum(1)
        return _with_strip(x, _substitute(_strip(rows, start, 1), rhs, range(STRIP)[::-1]), start)

    return lax.fori_loop(0, len(b) // STRIP, solve, jnp.zeros_like(b))


def rotations(v: Vector) -> tuple[Vector, Vector]:
    """The cosines and sines of the Givens rotations that sweep `v` down onto the last axis.

    Those before its first entry that is not zero, which must be positive, change nothing.
    """
    if runs_in_lockstep():
        squares = jnp.cumsum(v**2)
    else:
        _, squares = lax.scan(
            lambda total, a: (total + a**2, total + a**2), jnp.zeros_like(v[0]), v
        )
    begun = squares > 0
    length = jnp.sqrt(jnp.where(begun, squares, 1))
    cos, sin = length[:-1] / length[1:], v[1:] / length[1:]
    return jnp.where(begun[:-1], cos, 0), jnp.where(begun[:-1], sin, 1)


def sweep(first: Array | int, matrix: Array, cos: Vector, sin: Vector, axis: int) -> Array:
    """Apply `rotations` to the lines along `axis`, from `first` on. The last line is left stale."""
    if runs_in_lockstep():
        return _sweep_whole(matrix.swapaxes(0, axis), cos[:, None], sin[:, None]).swapaxes(0, axis)

    def line(matrix: Array, index: Array | int) -> Array:
        part = lax.dynamic_index_in_dim(matrix, index, axis, False, allow_negative_indices=False)
        return lax.optimization_barrier(part)  # so that the write below is in place

    def rotate(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (matrix, swept), row = state, line(state[0], i + 1)
        done, swept = lax.optimization_barrier(
            (sin[i] * swept - cos[i] * row, cos[i] * swept + sin[i] * row)
        )
        put = functools.partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)
        return put(matrix, done, i, axis), swept

    return lax.fori_loop(first, len(cos), rotate, (matrix, line(matrix, first)))[0]


def _sweep_whole(rows: Array, cos: Array, sin: Array) -> Array:
    """What each rotation hands on is linear in what it got, so a parallel scan finds them all."""
    n = len(cos)
    kept, added = jnp.roll(cos, 1), jnp.roll(sin, 1).at[0].set(1) * rows[:n]
    _, swept = lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (kept, added))
    return rows.at[:n].set(sin * swept - cos * rows[1 : n + 1])

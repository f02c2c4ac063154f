"""The nearest input that meets some linear constraints, by Goldfarb and Idnani's active sets.

It is exact, ends in finitely many steps, and calls no library, so it stays within a loop's kernel.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from surefoot._linalg import solve
from surefoot._trees import select


class _Search(NamedTuple):
    u: Float[Array, " p"]
    active: Int[Array, " p"]
    """The rows that hold with equality. A free place holds −1."""
    multipliers: Float[Array, " p"]
    row: Int[Array, ""]
    """The violated row that is being brought in, or −1 once there is none."""
    pull: Float[Array, ""]
    slack: Float[Array, ""]
    tries: Int[Array, ""]


def _shares(a: Array, active: Array, along: Array) -> tuple[Array, Array]:
    """The active rows N, and (N Nᵀ)⁻¹ `along`."""
    rows = jnp.where(active[:, None] >= 0, a[active], 0)
    gram = (rows[:, None] * rows).sum(2) + jnp.diag((active < 0).astype(a.dtype))
    return rows, solve(gram, jnp.where(active >= 0, along, 0))


def project(
    wanted: Float[Array, " p"],
    a: Float[Array, "k p"],
    b: Float[Array, " k"],
    lower: Float[Array, " p"],
    upper: Float[Array, " p"],
) -> tuple[Float[Array, " p"], Bool[Array, ""]]:
    """The u within the limits that is nearest to `wanted` and has a u ≥ b, and whether one exists.

    If none does, all the rows of `a` are moved back by the least distance that admits one.
    """
    p, size = len(wanted), jnp.sqrt(jnp.where((a != 0).any(1), (a**2).sum(1), 1))
    moot = (a == 0).all(1)
    hopeless = (moot & (b > 0)).any() | ~jnp.isfinite(a).all() | jnp.isnan(b).any()
    soft = jnp.concatenate([jnp.ones(len(b)), jnp.zeros(2 * p)])
    b = jnp.concatenate([jnp.where(moot, -jnp.inf, b / size), lower, -upper])
    a = jnp.concatenate([a / size[:, None], jnp.eye(p), -jnp.eye(p)])
    found = _search(*lax.stop_gradient((wanted, a, b)), soft)
    # Solving once more on the active rows gives the answer its derivative.
    short = jnp.where(jnp.isfinite(b), b, 0) - found.slack * soft - (a * wanted).sum(1)
    rows, shares = _shares(a, found.active, short[found.active])
    u = wanted + (shares[:, None] * rows).sum(0)
    u = jnp.clip(found.u + (u - lax.stop_gradient(u)), lower, upper)
    return u, ~hopeless & (found.slack == 0) & (found.row < 0)


def _search(wanted: Array, a: Array, b: Array, soft: Array) -> _Search:
    p, eps = len(wanted), jnp.finfo(wanted.dtype).eps

    def worst(u: Array, slack: Array) -> Array:
        rounding = 8 * eps * (jnp.abs(a * u).sum(1) + jnp.abs(a * wanted).sum(1) + slack)
        short = b - slack * soft - (a * u).sum(1) - rounding
        return jnp.where(short.max() > 0, jnp.argmax(short), -1).astype(jnp.int32)

    def start(slack: Array, tries: Array) -> _Search:
        free, zero = jnp.full(p, -1, jnp.int32), jnp.zeros(())
        return _Search(wanted, free, jnp.zeros(p), worst(wanted, slack), zero, slack, tries)

    def step(now: _Search) -> _Search:
        u, active, multipliers, row, pull, slack, tries = now
        rows, shares = _shares(a, active, (a[active] * a[row]).sum(1))
        way = a[row] - (shares[:, None] * rows).sum(0)
        short, length = b[row] - slack * soft[row] - (a[row] * u).sum(), (way**2).sum()
        free = (length > 10 * eps) & (active < 0).any()
        to_meet = jnp.where(free, short / length, jnp.inf)
        to_release = jnp.where(shares > 10 * eps, multipliers / shares, jnp.inf)
        stride, meets = jnp.minimum(to_meet, to_release.min()), to_meet <= to_release.min()

        u, pull = u + jnp.where(free, stride * way, 0), pull + stride
        place = jnp.arange(p) == jnp.where(meets, jnp.argmin(active), jnp.argmin(to_release))
        moved = _Search(
            u,
            jnp.where(place, jnp.where(meets, row, -1), active),
            jnp.where(place, jnp.where(meets, pull, 0), multipliers - stride * shares),
            jnp.where(meets, worst(u, slack), row),
            jnp.where(meets, 0, pull),
            slack,
            tries + 1,
        )
        # With no way on, these rows prove that at least so much more slack is needed.
        needed = slack + short / (soft[row] - (shares * soft[active]).sum())
        return select(jnp.isinf(stride), start(needed * (1 + 64 * eps), tries + 1), moved)

    first = start(jnp.zeros(()), jnp.int32(0))
    return lax.while_loop(lambda now: (now.row >= 0) & (now.tries < 20 * len(b)), step, first)

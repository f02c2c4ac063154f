"""LACKI's errors on samples that it is not shown, and descent on them.

The data are standardised. Every pair is read, since the metric changes at each step.
"""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from surefoot._inputs import float_dtype
from surefoot._linalg import root
from surefoot.learners.distance import Norm

BATCH = 128
"""How many rows are predicted at once."""
_CHUNK = 128
_TOLL = 0.003
"""On the log of each slope. A steep one barely moves the mean, but it widens the bounds."""


class Settings(NamedTuple):
    """The logs of each input's weight and each output's constant. An unused input has −∞."""

    weights: Float[np.ndarray, " d"]
    constants: Float[np.ndarray, " m"]


class Samples(NamedTuple):
    """Rows, of which a prediction reads the first `known`, less those within `gap` of its own."""

    xs: Float[Array, "d n"]
    ys: Float[Array, "m n"]
    places: Int[Array, " n"]
    """Where each row stood in the user's data."""
    known: int
    gap: int

    @classmethod
    def of(cls, xs: np.ndarray, ys: np.ndarray, places: np.ndarray, gap: int) -> Self:
        # Padding to a power of two lets sets of like sizes share a compilation.
        more = max(4096, 1 << (len(xs) - 1).bit_length()) - len(xs)
        xs, ys = (np.pad(rows.T, ((0, 0), (0, more))).astype(float_dtype()) for rows in (xs, ys))
        padded = np.pad(places, (0, more)).astype(np.int32)
        return cls(jax.device_put(xs), jax.device_put(ys), jax.device_put(padded), len(places), gap)


def _length(parts: list[Array], norm: Norm) -> Array:
    if norm == 2:
        return root(functools.reduce(jnp.add, [part * part for part in parts]))
    return functools.reduce(jnp.add if norm == 1 else jnp.maximum, map(jnp.abs, parts))


def _winners(
    weights: Array, slopes: Array, norm: Norm, samples: Samples, rows: Array
) -> Int[Array, "2m q"]:
    """For each row, the samples at which y + L d and −y + L d are least."""
    xs, ys, places, known, gap = samples
    asked, own = xs[:, rows], places[rows]

    def read(chunk: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        start = chunk * _CHUNK
        x, y, place = (lax.dynamic_slice_in_dim(a, start, _CHUNK, -1) for a in (xs, ys, places))
        distance = _length([w * (x[j, :, None] - asked[j]) for j, w in enumerate(weights)], norm)
        shown = (start + jnp.arange(_CHUNK) < known)[:, None] & (abs(place[:, None] - own) > gap)
        values = jnp.concatenate([y, -y])[..., None] + slopes[:, None, None] * distance
        least = jnp.where(shown, values, jnp.inf).min(1)
        return jnp.minimum(least, best[0]), jnp.where(least < best[0], start, best[1])

    # A minimum is far quicker than its index, so that is sought only in the best chunk.
    shape = len(slopes), len(rows)
    none = jnp.full(shape, jnp.inf, xs.dtype), jnp.zeros(shape, int)
    near = lax.fori_loop(0, -(-known // _CHUNK), read, none)[1][..., None] + jnp.arange(_CHUNK)
    values = _ceilings(weights, slopes, norm, samples, rows[:, None], near)
    shown = (near < known) & (abs(places[near] - own[:, None]) > gap)
    return near[..., 0] + jnp.where(shown, values, jnp.inf).argmin(-1)


def _ceilings(
    weights: Array, slopes: Array, norm: Norm, samples: Samples, rows: Array, others: Array
) -> Float[Array, "2m q k"]:
    """±y + L d, from each row to its k other samples."""
    xs, ys = samples.xs, samples.ys
    distance = _length([w * (xs[j][others] - xs[j][rows]) for j, w in enumerate(weights)], norm)
    output = jnp.arange(len(slopes))[:, None, None]
    labels = jnp.where(output < len(ys), 1, -1) * ys[output % len(ys), others]
    return labels + slopes[:, None, None] * distance


@functools.partial(jax.jit, static_argnames="norm")
def _sides(settings: Settings, norm: Norm, samples: Samples, rows: Array) -> Float[Array, "2 m q"]:
    """l − y and u − y. Only the winning samples are differentiated, which is exact."""
    weights, slopes = jnp.exp(settings.weights), jnp.tile(jnp.exp(settings.constants), 2)
    winners = _winners(*lax.stop_gradient((weights, slopes)), norm, samples, rows)
    least = _ceilings(weights, slopes, norm, samples, rows[:, None], winners[..., None])
    upper, negated = least.reshape(2, -1, len(rows))
    return jnp.stack([-negated, upper]) - samples.ys[:, rows]


def sides(
    settings: Settings, norm: Norm, samples: Samples, rows: np.ndarray
) -> Float[np.ndarray, "2 m q"]:
    """l − y and u − y at each of `rows`, with that row left out. Their mean is the error."""
    batches = np.resize(rows, (-(-len(rows) // BATCH), BATCH))
    parts = [_sides(settings, norm, samples, batch) for batch in batches]
    return np.concatenate(parts, -1, dtype=np.float64)[..., : len(rows)]


def loss(squares: Any) -> Any:
    """The mean log of each output's mean square error, so that no output drowns the others."""
    log = np.log if isinstance(squares, np.ndarray) else jnp.log
    return log(squares.mean(-1) + 1e-12).mean(-1)


def _optimiser() -> optax.GradientTransformation:
    # Near an exact fit the log's gradient is unbounded, and one such step would stall Adam.
    return optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam(b2=0.99))


@functools.partial(jax.jit, static_argnames="norm")
def _step(
    settings: Settings,
    state: optax.OptState,
    rate: Array,
    norm: Norm,
    samples: Samples,
    rows: Array,
) -> tuple[Settings, optax.OptState]:
    def objective(settings: Settings) -> Array:
        slopes = jnp.exp(settings.weights[:, None] + settings.constants)
        errors = _sides(settings, norm, samples, rows).mean(0)
        return loss(errors**2) + _TOLL * jnp.log1p(slopes).sum(0).mean()

    updates, state = _optimiser().update(jax.grad(objective)(settings), state)
    return jax.tree.map(lambda value, step: value - rate * step, settings, updates), state


def descend(
    settings: Settings,
    norm: Norm,
    samples: Samples,
    rng: np.random.Generator,
    rate: float,
    steps: int,
) -> Settings:
    """Adam on the known rows' errors, at a rate that falls to 0."""
    state = _optimiser().init(settings)  # pyright: ignore[reportArgumentType]
    order = np.resize(rng.permutation(samples.known), (steps, BATCH))
    for rows, now in zip(order, np.linspace(rate, 0, steps, endpoint=False), strict=True):
        settings, state = _step(settings, state, now, norm, samples, rows)
    return jax.device_get(settings)

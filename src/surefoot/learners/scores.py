"""What LACKI minimises over its samples. No score falls as the distance or a label grows."""

from collections.abc import Sequence
from typing import Protocol

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from surefoot.learners.distance import Distance


class Score(Protocol):
    def __call__(self, distance: Array, labels: Sequence[Array], /, *, box: bool) -> list[Array]:
        """Several scores of each sample, or a lower bound on each over a `box`.

        `labels` holds every output, and then every output negated. For a box, the distance and each
        of these is the least that the box allows.
        """
        ...


def rounding(value: Array) -> Array:
    """The error that rounding alone may have left in a value: two to four ulps."""
    return 2 * jnp.finfo(value.dtype).eps * jnp.abs(value)


def rows_of(array: Array) -> list[Array]:
    return [array[row] for row in range(len(array))]


def scores_of(
    columns: Float[Array, "d+m n"], x: Float[Array, " d"], distance: Distance, score: Score
) -> list[Array]:
    """The scores, seen from `x`, of the samples that are these columns."""
    rows = rows_of(columns)
    labels = rows[len(x) :]
    signed = [*labels, *(-label for label in labels)]
    apart = distance.to_samples(x, rows[: len(x)])
    # In many dimensions, find the distances once, and not once for each score.
    return score(lax.optimization_barrier(apart) if len(x) > 3 else apart, signed, box=False)


class Ceilings(eqx.Module):
    """yᵢ + L d, whose least is u, and the same for −y, whose least is −l."""

    lipschitz: Float[Array, " m"]

    def __call__(self, distance: Array, labels: Sequence[Array], *, box: bool) -> list[Array]:
        m = len(self.lipschitz)
        return [label + self.lipschitz[k % m] * distance for k, label in enumerate(labels)]


class Slopes(eqx.Module):
    """−(|y − yᵢ| − λ) / d for each output, and last a score below 0 for a clash at d = 0."""

    y: Float[Array, " m"]
    allowance: Float[Array, " m"]

    def __call__(self, distance: Array, labels: Sequence[Array], *, box: bool) -> list[Array]:
        m, apart = len(self.y), distance > 0
        slopes, clash = [], jnp.zeros(distance.shape, bool)
        for j in range(m):
            up, down = labels[j], labels[m + j]
            rise = jnp.maximum(self.y[j] - up - rounding(up), -self.y[j] - down - rounding(down))
            excess = rise - rounding(self.y[j]) - self.allowance[j]
            touching = jnp.where(excess > 0, -jnp.inf, 0) if box else 0
            slopes.append(jnp.where(apart, -excess / jnp.where(apart, distance, 1), touching))
            clash |= ~apart & (excess > 0)
        return [*slopes, -clash.astype(distance.dtype)]

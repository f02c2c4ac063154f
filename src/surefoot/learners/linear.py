"""Least squares."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from surefoot._inputs import setting
from surefoot._linalg import dot, norm
from surefoot.learners.base import Prediction
from surefoot.learners.online import AbstractOnlineLearner


class _Memory(NamedTuple):
    centre: Float[Array, " d+m"]
    factor: Float[Array, "d+m d+m"]
    """The R of a QR factorisation of the centred samples, each row of which is [x, y]."""


class _Solution(NamedTuple):
    slopes: Float[Array, "d m"]
    whitener: Float[Array, "d d"]
    scatter: Float[Array, " m"]
    """The standard deviation of the residuals."""


class LinearModel(AbstractOnlineLearner):
    """y = x · slopes + intercept, by least squares, in constant memory.

    `std` is the usual standard error of a new label, which is infinite until there are more
    samples than parameters. The bounds are estimates, `beta` of those from the mean.
    """

    beta: Float[Array, ""]

    def __init__(self, *, beta: Any = 2.0) -> None:
        self.beta = setting(beta, "beta", above=0)

    @property
    def slopes(self) -> Float[Array, "..."]:
        """Shaped like an input, and then like a label."""
        if self.layout is None:
            return jnp.zeros(())
        return self._solve().slopes.reshape(self.layout.input_shape + self.layout.output_shape)

    @property
    def intercept(self) -> Float[Array, "..."]:
        """Shaped like a label."""
        return self.predict(jnp.zeros(self.layout.input_shape if self.layout else ())).mean

    @property
    def endless(self) -> bool:
        return True

    def _prior(self) -> Prediction:
        return Prediction.gaussian(jnp.zeros(()), jnp.array(jnp.inf), self.beta)

    def _empty(self, inputs: int, outputs: int, capacity: int) -> _Memory:
        width = inputs + outputs
        return _Memory(jnp.zeros(width), jnp.zeros((width, width)))

    def _fit(self, xs: Array, ys: Array, where: Array) -> _Memory:
        rows = jnp.concatenate([xs, ys], 1)
        # Measuring from one of the samples keeps a constant column exactly constant.
        origin = rows[jnp.argmax(where)]
        rows = (rows - origin) * where[:, None]
        centre = rows.sum(0) / jnp.maximum(where.sum(), 1)
        return _Memory(origin + centre, _triangular((rows - centre) * where[:, None]))

    def _update(self, x: Array, y: Array) -> _Memory:
        centre, factor = self.memory
        n, offset = self.count.astype(x.dtype), jnp.concatenate([x, y]) - centre
        factor = _triangular(jnp.vstack([factor, jnp.sqrt(n / (n + 1)) * offset]))
        return _Memory(centre + offset / (n + 1), factor)

    def _input_range(self) -> tuple[Array, Array]:
        assert self.layout is not None
        centre, factor = (part[..., : self.layout.inputs] for part in self.memory)
        spread = jax.vmap(norm, 1)(factor) / jnp.sqrt(self.count)
        return centre - spread, centre + spread

    def _solve(self) -> _Solution:
        assert self.layout is not None
        d, factor = self.layout.inputs, self.memory.factor
        # A ridge just above rounding, in each input's own units, settles collinear inputs.
        sizes = jax.vmap(norm, 1)(factor[:, :d])
        ridge = jnp.where(sizes > 0, jnp.finfo(sizes.dtype).eps ** 0.6 * sizes, 1)
        factor = _triangular(jnp.vstack([factor, jnp.eye(d, len(factor)) * ridge[:, None]]))
        whitener = solve_triangular(factor[:d, :d], jnp.eye(d))
        scatter = jax.vmap(norm, 1)(factor[d:, d:]) / jnp.sqrt(jnp.maximum(self.count - d - 1, 1))
        return _Solution(dot(whitener, factor[:d, d:]), whitener, scatter)

    def _predict(self, x: Array) -> Prediction:
        slopes, whitener, scatter = self._solve()
        d, centre = len(x), self.memory.centre
        offset = x - centre[:d]
        leverage = 1 / jnp.maximum(self.count, 1) + (dot(offset, whitener) ** 2).sum()
        std = jnp.where(self.count > d + 1, scatter * jnp.sqrt(1 + leverage), jnp.inf)
        return Prediction.gaussian(centre[d:] + dot(offset, slopes), std, self.beta)


def _triangular(rows: Float[Array, "n k"]) -> Float[Array, "k k"]:
    """The R of a QR factorisation, by modified Gram–Schmidt.

    Unlike that of `jnp.linalg.qr`, its gradient is finite while the rank is short, as it is at the
    start of every online run.
    """
    columns = jnp.arange(rows.shape[1])

    def eliminate(rows: Array, j: Array) -> tuple[Array, Array]:
        length = norm(rows[:, j])
        unit = rows[:, j] / jnp.where(length > 0, length, 1)
        shares = jnp.where(columns >= j, dot(unit, rows), 0)
        return rows - unit[:, None] * shares, shares

    return lax.scan(eliminate, rows, columns)[1]

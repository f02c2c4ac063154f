"""The exact Gaussian process."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optimistix as optx
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from surefoot._linalg import dot, root
from surefoot._trees import jit, replace
from surefoot.learners.base import Prediction
from surefoot.learners.data import training_data
from surefoot.learners.density import spread_of
from surefoot.learners.kernel import AbstractGaussianProcess

_MOST_SAMPLES = 20_000
_BATCH = 1024


class _Memory(NamedTuple):
    """A slot that holds no sample has a row of the identity in `factor`."""

    points: Float[Array, "d n"]
    held: Bool[Array, " n"]
    factor: Float[Array, "n n"]
    """The lower Cholesky factor of the labels' covariance over σ²."""
    whitened: Float[Array, "n m"]
    """factor⁻¹ (labels − prior mean)."""
    nugget: Float[Array, ""]
    """What was added to the diagonal: the noise ratio, or the least that could be factorised."""


class GaussianProcess(AbstractGaussianProcess):
    """An exact Gaussian process with the kernel σ² exp(−d²/2ℓ²), for at most 20,000 samples.

    `std` is that of the function, without the labels' noise. The outputs are independent.

    Args:
        length_scale: ℓ; one value, or one per input.
        noise_std: of the labels.
        signal_std: σ.
        prior_mean: one value, or one per output.
        beta: the bounds lie this many standard deviations from the mean.
    """

    output_scale: Float[Array, "*m"]
    """Multiplies σ and the noise for each output. `optimize` sets it from their units."""

    def __init__(
        self,
        length_scale: Any = 1.0,
        noise_std: Any = 0.1,
        *,
        signal_std: Any = 1.0,
        prior_mean: Any = 0.0,
        beta: Any = 2.0,
    ) -> None:
        self._set_prior(length_scale, noise_std, signal_std, prior_mean, beta)
        self.output_scale = jnp.ones(())

    @property
    def effective_noise_std(self) -> Float[Array, ""]:
        """`noise_std`, or the floor that rounding puts under it."""
        if self.layout is None:
            return self.noise_std
        return self.signal_std * jnp.sqrt(self.memory.nugget)

    @property
    def log_likelihood(self) -> Float[Array, ""]:
        """The log marginal likelihood of the samples, summed over the outputs."""
        if self.layout is None:
            return jnp.zeros(())
        _, _, factor, whitened, _ = self.memory
        signal = self.signal_std * self.output_scale
        each = jnp.log(signal).mean() + math.log(2 * math.pi) / 2
        volume = jnp.log(jnp.diagonal(factor)).sum() + self.count * each
        return -jnp.sum((whitened / signal) ** 2) / 2 - self.layout.outputs * volume

    def optimize(self, xs: Any, ys: Any, *, where: Any = None, noise: bool = True) -> Self:
        """`fit`, with the ℓ, σ and (if `noise`) noise that maximise the marginal likelihood.

        The prior mean becomes the labels' mean. BFGS starts from the likeliest of this learner's
        values and a few that suit the data's units. A single ℓ stays single, so give one per input
        if they differ in units.
        """
        _, inputs, labels, mask = training_data(xs, ys, where)
        return _optimize(self._cleared(), inputs, labels, mask, noise).fit(xs, ys, where=where)

    def _least_nugget(self, capacity: int) -> Float[Array, ""]:
        # Rounding disturbs the kernel matrix by about this much, so less noise means nothing.
        rounding = 4 * math.sqrt(max(capacity, 256)) * jnp.finfo(self.noise_std.dtype).eps
        return jnp.maximum(self._noise_ratio(), rounding)

    def _empty(self, inputs: int, outputs: int, capacity: int) -> _Memory:
        n = _checked(max(capacity, 1))
        points, held, nugget = jnp.zeros((inputs, n)), jnp.zeros(n, bool), self._least_nugget(n)
        return _Memory(points, held, jnp.eye(n), jnp.zeros((n, outputs)), nugget)

    def _roomier(self, count: int) -> int:
        return max(256, count + 1, min(count * 3 // 2, _MOST_SAMPLES))

    def _grow(self, capacity: int) -> _Memory:
        points, held, factor, whitened, nugget = self.memory
        n = _checked(max(capacity, len(held)))
        more = (0, n - len(held))
        factor = lax.dynamic_update_slice(jnp.eye(n), factor, (0, 0))
        points, whitened = jnp.pad(points, ((0, 0), more)), jnp.pad(whitened, (more, (0, 0)))
        return _Memory(points, jnp.pad(held, more), factor, whitened, nugget)

    def _fit(self, xs: Array, ys: Array, where: Array) -> _Memory:
        # The samples go first, since an update extends the factor downward.
        order = jnp.argsort(~where, stable=True)
        points, ys, held = xs[order].T, ys[order], where[order]
        kernel = self._correlation(points[:, :, None], points[:, None]) * (held[:, None] & held)

        factor, nugget = _factorise(kernel, held, self._least_nugget(len(xs)))
        whitened = solve_triangular(factor, self._centred(ys) * held[:, None], lower=True)
        fitted = replace(self, memory=_Memory(points, held, factor, whitened, nugget))
        return fitted._grow(len(self.memory.held))

    def _project(self, xs: Float[Array, "k d"]) -> Float[Array, "n k"]:
        points, held, factor, _, _ = self.memory
        kernel = self._correlation(points[:, :, None], xs.T[:, None]) * held[:, None]
        return _solve(factor, kernel, 3 if len(xs) > 1 else 0)

    def _probe(self, x: Array) -> tuple[Prediction, Float[Array, " n"]]:
        rows = self._project(x[None])
        return jax.tree.map(lambda part: part[0], self._posterior(rows)), rows[:, 0]

    def _posterior(self, rows: Float[Array, "n k"]) -> Prediction:
        mean = self.prior_mean + dot(self.memory.whitened.T, rows).T
        std = self.signal_std * self.output_scale * root(1 - (rows**2).sum(0))[:, None]
        return Prediction.gaussian(mean, std, self.beta)

    def _predict_many(self, xs: Array) -> Prediction:
        batches = max(1, math.ceil(len(xs) / _BATCH))
        padded = jnp.pad(xs, ((0, -len(xs) % batches), (0, 0)))
        padded = padded.reshape(batches, len(padded) // batches, xs.shape[1])
        found = lax.map(lambda xs: self._posterior(self._project(xs)), padded)
        return jax.tree.map(lambda part: part.reshape(-1, part.shape[-1])[: len(xs)], found)

    def _predict(self, x: Array) -> Prediction:
        return self._probe(x)[0]

    def _update(self, x: Array, y: Array) -> _Memory:
        return self._absorb(x, y, jnp.array(True), None)

    def _absorb(self, x: Array, y: Array, wanted: Array, hint: Array | None) -> _Memory:
        points, held, factor, whitened, nugget = self.memory
        row = self._probe(x)[1] if hint is None else hint
        here = wanted & (jnp.arange(len(held)) == self.count)
        pivot = jnp.sqrt(jnp.maximum(1 - dot(row, row), 0) + nugget)
        surprise = (self._centred(y) - dot(row, whitened)) / pivot
        old = lax.dynamic_index_in_dim(factor, self.count, keepdims=False)
        row = jnp.where(wanted, jnp.where(here, pivot, row), old)
        return _Memory(
            jnp.where(here, x[:, None], points),
            held | here,
            lax.dynamic_update_index_in_dim(factor, row, self.count, 0),
            jnp.where(here[:, None], surprise, whitened),
            nugget,
        )

    def _input_range(self) -> tuple[Array, Array]:
        points, held = self.memory.points, self.memory.held
        return points.min(1, where=held, initial=jnp.inf), points.max(
            1, where=held, initial=-jnp.inf
        )


def _checked(capacity: int) -> int:
    if capacity > _MOST_SAMPLES:
        raise ValueError(
            f"An exact Gaussian process holds at most {_MOST_SAMPLES:,} samples, but this needs "
            f"room for {capacity:,}. Use `SparseGaussianProcess`, or fewer samples."
        )
    return capacity


def _solve(lower: Array, b: Array, halvings: int) -> Array:
    """lower⁻¹ b. Halving hands most of the work to XLA's products, which outrun LAPACK."""
    if not halvings or (half := len(lower) // 2) < 200:
        return solve_triangular(lower, b, lower=True)
    top = _solve(lower[:half, :half], b[:half], halvings - 1)
    rest = b[half:] - dot(lower[half:, :half], top)
    return jnp.concatenate([top, _solve(lower[half:, half:], rest, halvings - 1)])


def _cholesky(kernel: Array, held: Array, nugget: Array) -> Array:
    def factor(a: Array, halvings: int) -> Array:
        if not halvings or (half := len(a) // 2) < 200:
            return lax.linalg.cholesky(a, symmetrize_input=False)
        top = factor(a[:half, :half], halvings - 1)
        side = _solve(top, a[:half, half:], halvings - 1)
        bottom = factor(a[half:, half:] - dot(side.T, side), halvings - 1)
        return jnp.block([[top, jnp.zeros_like(side)], [side.T, bottom]])

    return factor(kernel + jnp.diag(jnp.where(held, nugget, 1)), 2)


@jax.custom_jvp
def _factorise(kernel: Array, held: Array, nugget: Array) -> tuple[Array, Array]:
    """The factor and its nugget, which must grow where many inputs nearly coincide."""
    return lax.while_loop(
        lambda state: jnp.isnan(state[0][-1, -1]) & (state[1] < jnp.maximum(nugget, 1)),
        lambda state: (_cholesky(kernel, held, 4 * state[1]), 4 * state[1]),
        (jnp.full_like(kernel, jnp.nan), jnp.asarray(nugget) / 4),
    )


@_factorise.defjvp
def _factorise_jvp(primals: tuple, tangents: tuple) -> tuple:
    kernel, held, nugget = primals
    raised = lax.stop_gradient(_factorise(*lax.stop_gradient(primals))[1] / nugget)
    return jax.jvp(
        lambda kernel, nugget: (_cholesky(kernel, held, raised * nugget), raised * nugget),
        (kernel, nugget),
        (tangents[0], tangents[2]),
    )


@jit
def _optimize(gp: Any, xs: Array, ys: Array, where: Array, noise: bool) -> Any:
    """The learner with its likeliest hyperparameters, searched over their logs."""
    mean, scatter = spread_of(ys, where)
    size = jnp.where(scatter.max() > 0, scatter.max(), 1)
    # A noise that the user fixed is in the same units for every output.
    scale = jnp.where(scatter > 0, scatter / size, 1) if noise else jnp.ones(())
    gp = replace(gp, prior_mean=mean, output_scale=scale)

    def candidate(logs: tuple[Array, Array, Array]) -> Any:
        length, signal, noise_std = map(jnp.exp, logs)
        noise_std = noise_std if noise else gp.noise_std
        return replace(gp, length_scale=length, signal_std=signal, noise_std=noise_std)

    def loss(logs: tuple[Array, Array, Array], _: None = None) -> Array:
        likelihood = candidate(logs).fit(xs, ys, where=where).log_likelihood
        return jnp.nan_to_num(-likelihood / jnp.maximum(where.sum(), 1), nan=jnp.inf)

    spread = spread_of(xs, where)[1]
    spread = spread if gp.length_scale.size > 1 else spread.max().reshape(gp.length_scale.shape)
    spread = jnp.where(spread > 0, spread, gp.length_scale)
    starts = [(gp.length_scale, gp.signal_std, jnp.maximum(gp.noise_std, 1e-3 * gp.signal_std))]
    starts += [(a * spread, size, b * size) for a in (0.1, 0.3, 1, 3) for b in (0.1, 0.5)]
    logs = jax.tree.map(lambda *values: jnp.log(jnp.stack(values)), *starts)
    best = jnp.argmin(lax.map(loss, logs))
    start = jax.tree.map(lambda values: values[best], logs)
    solver = optx.BestSoFarMinimiser(optx.BFGS(rtol=1e-4, atol=1e-4))
    return candidate(optx.minimise(loss, solver, start, max_steps=200, throw=False).value)

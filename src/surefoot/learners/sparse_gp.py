"""The budgeted online Gaussian process of Csató and Opper, in a form that holds in float32.

Their recursion for α, C and Q = K⁻¹ loses positive definiteness, even in float64. Here W, with
WᵀW = K⁻¹, whitens the kernel into features φ(x) = W k(x), whose weights have the prior N(0, I). A
sample is then a Kalman update of the weights, and a point is dropped by a reflection that turns
all that it alone contributes onto one weight, which is forgotten.
"""

from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from surefoot._inputs import setting, whole
from surefoot._linalg import dot, root
from surefoot._xla import rarely
from surefoot.learners.base import Prediction
from surefoot.learners.kernel import AbstractGaussianProcess

_LARGEST_BUDGET = 5000


class _Memory(NamedTuple):
    """One slot more than the budget, so a point can join before one leaves.

    A free slot has zeros in `whitener`, and its weight has the prior.
    """

    points: Float[Array, "d slots"]
    joined: Int[Array, " slots"]
    """The count when each point joined, or −1 for a free slot."""
    whitener: Float[Array, "slots slots"]
    precision: Float[Array, " slots"]
    """The diagonal of K⁻¹."""
    mean: Float[Array, "m slots"]
    covariance: Float[Array, "slots slots"]


class _Projection(NamedTuple):
    features: Float[Array, " slots"]
    spread: Float[Array, " slots"]
    """The covariance times the features."""
    novelty: Float[Array, ""]
    """The share of the prior variance that the features leave unexplained."""


class SparseGaussianProcess(AbstractGaussianProcess):
    """A Gaussian process that learns from every sample but keeps at most `budget` inputs.

    Args:
        length_scale: ℓ in σ² exp(−d²/2ℓ²); one value, or one per input.
        noise_std: of the labels.
        budget: the most basis points to keep. A step costs its square.
        tolerance: an input joins the basis if the basis explains all but this share of its variance.
        drop: which point leaves a full basis: the one that changes the mean least, or the oldest.
        signal_std: σ.
        prior_mean: one value, or one per output.
        beta: the bounds lie this many standard deviations from the mean.
    """

    tolerance: Float[Array, ""]
    budget: int = eqx.field(static=True)
    drop: Literal["least_informative", "oldest"] = eqx.field(static=True)

    def __init__(
        self,
        length_scale: Any,
        noise_std: Any,
        *,
        budget: int = 200,
        tolerance: Any = 1e-4,
        drop: Literal["least_informative", "oldest"] = "least_informative",
        signal_std: Any = 1.0,
        prior_mean: Any = 0.0,
        beta: Any = 2.0,
    ) -> None:
        self._set_prior(length_scale, noise_std, signal_std, prior_mean, beta)
        self.tolerance = setting(tolerance, "tolerance", at_least=0, at_most=0.5)
        self.budget, self.drop = whole(budget, "budget", at_least=1), drop
        if self.budget > _LARGEST_BUDGET:
            raise ValueError(f"`budget` can be at most {_LARGEST_BUDGET:,}, not {budget:,}.")
        if drop not in ("least_informative", "oldest"):
            raise ValueError(f'`drop` must be "least_informative" or "oldest", not {drop!r}.')

    @property
    def basis_size(self) -> Int[Array, ""]:
        """How many inputs are kept."""
        return jnp.int32(0) if self.layout is None else (self.memory.joined >= 0).sum(-1)

    def _empty(self, inputs: int, outputs: int, capacity: int) -> _Memory:
        n = self.budget + 1
        free, zeros = jnp.full(n, -1, jnp.int32), jnp.zeros
        return _Memory(zeros((inputs, n)), free, zeros((n, n)), zeros(n), zeros((outputs, n)), jnp.eye(n))

    def _probe(self, x: Array) -> tuple[Prediction, _Projection]:
        memory = self.memory
        features = dot(memory.whitener, self._correlation(memory.points, x))
        spread = dot(memory.covariance, features)
        novelty = jnp.maximum(1 - dot(features, features), 0)
        std = self.signal_std * root(novelty + dot(features, spread))
        prediction = Prediction.gaussian(self.prior_mean + dot(memory.mean, features), std, self.beta)
        return prediction, _Projection(features, spread, novelty)

    def _predict(self, x: Array) -> Prediction:
        return self._probe(x)[0]

    def _update(self, x: Array, y: Array) -> _Memory:
        return self._absorb(x, y, jnp.array(True), None)

    def _absorb(self, x: Array, y: Array, wanted: Array, hint: _Projection | None) -> _Memory:
        projection = self._probe(x)[1] if hint is None else hint
        novel = wanted & (projection.novelty > jnp.maximum(self.tolerance, _jitter(x)))
        memory, projection, _, _ = rarely(novel, _join, (self.memory, projection, x, self.count))

        features, spread, novelty = projection
        variance = self._noise_ratio() + _jitter(x) + novelty + jnp.abs(dot(features, spread))
        gain = jnp.where(wanted, lax.rsqrt(variance), 0) * spread
        surprise = (self._centred(y) - dot(memory.mean, features)) * lax.rsqrt(variance)
        memory = memory._replace(
            mean=memory.mean + surprise[:, None] * gain,
            covariance=memory.covariance - gain[:, None] * gain,
        )

        leave = _drop_oldest if self.drop == "oldest" else _drop_least_informative
        return rarely((memory.joined >= 0).all(), leave, memory)

    def _input_range(self) -> tuple[Array, Array]:
        points, held = self.memory.points, self.memory.joined >= 0
        return points.min(1, where=held, initial=jnp.inf), points.max(1, where=held, initial=-jnp.inf)


def _jitter(like: Array) -> float:
    """Added to the diagonal of K, which bounds W and so the rounding in the features."""
    import os
    return float(os.environ.get("J", 100)) * float(jnp.finfo(like.dtype).eps)


def _set_row(matrix: Array, index: Array, row: Array, needed: Array, axis: int = 0) -> Array:
    old = lax.dynamic_index_in_dim(matrix, index, axis, keepdims=False)
    return lax.dynamic_update_index_in_dim(matrix, jnp.where(needed, row, old), index, axis)


def _join(state: tuple[_Memory, _Projection, Array, Array], needed: Bool[Array, ""]) -> tuple:
    """Give `x` a free slot, and the feature that the others could not express."""
    memory, (features, spread, novelty), x, count = state
    slot = jnp.argmin(memory.joined)
    here = needed & (jnp.arange(len(features)) == slot)
    scale = jnp.where(needed, lax.rsqrt(novelty + _jitter(x)), 0)
    row = scale * (here - dot(features, memory.whitener))
    memory = memory._replace(
        points=jnp.where(here, x[:, None], memory.points),
        joined=jnp.where(here, count, memory.joined),
        whitener=_set_row(memory.whitener, slot, row, needed),
        precision=memory.precision + row**2,
    )
    own = scale * novelty
    projection = _Projection(features + here * own, spread + here * own, novelty - own**2)
    return memory, projection, x, count


def _drop_oldest(memory: _Memory, needed: Bool[Array, ""]) -> _Memory:
    return _drop(memory, jnp.argmin(memory.joined), needed)


def _drop_least_informative(memory: _Memory, needed: Bool[Array, ""]) -> _Memory:
    # Dropping point i moves the mean by |αᵢ| / √(K⁻¹)ᵢᵢ, in the kernel's norm.
    alpha = jnp.stack([dot(mean, memory.whitener) for mean in memory.mean])
    return _drop(memory, jnp.argmin((alpha**2).sum(0) / jnp.maximum(memory.precision, 1)), needed)


def _drop(memory: _Memory, slot: Array, needed: Bool[Array, ""]) -> _Memory:
    points, joined, whitener, precision, mean, covariance = memory
    here = needed & (jnp.arange(len(joined)) == slot)
    column = jnp.where(needed, lax.dynamic_index_in_dim(whitener, slot, 1, keepdims=False), 0)
    # The Householder reflection I − hhᵀ that maps the point's column of W onto its own axis.
    length, pivot = root(dot(column, column)), column[slot]
    h = column + here * jnp.where(pivot < 0, -length, length)
    h *= lax.rsqrt(jnp.where(needed, length * (length + jnp.abs(pivot)), 1))

    turned, pushed = dot(h, whitener), dot(covariance, h)
    pushed -= dot(h, pushed) / 2 * h
    lost = jnp.where(needed, whitener[slot] - h[slot] * turned, 0)
    kept = ~here[:, None] & ~here
    covariance = covariance - (h[:, None] * pushed + pushed[:, None] * h)
    return _Memory(
        points,
        jnp.where(here, -1, joined),
        jnp.where(kept, whitener - h[:, None] * turned, 0),
        jnp.where(here, 0, precision - lost**2),
        jnp.where(here, 0, mean - dot(mean, h)[:, None] * h),
        jnp.where(kept, covariance, here[:, None] & here),
    )

"""The budgeted online Gaussian process of Csató and Opper, in a form that holds in float32.

Their recursion for α, C and Q = K⁻¹ loses positive definiteness even in float64, and in float32 an
explicit inverse of K's root drifts too. Here a Cholesky factor K = UᵀU whitens the kernel into
features φ(x) = U⁻ᵀ k(x), whose weights have the prior N(0, I). A sample is a Kalman update of the
weights. To drop a point, rotations turn all that it alone contributes onto the last weight, which
is then forgotten. Solves and rotations are backward stable, so errors do not compound.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from surefoot._inputs import setting, whole
from surefoot._linalg import dot, root
from surefoot._xla import in_few_lanes, rarely, skipping
from surefoot.learners.base import Prediction
from surefoot.learners.kernel import AbstractGaussianProcess
from surefoot.learners.triangular import (
    STRIP,
    rotations,
    solve_transposed,
    solve_upper,
    sweep,
    vecmat,
)

_LARGEST_BUDGET = 5000


class _Memory(NamedTuple):
    """The basis, oldest first, with a slot to spare so that a point can join before one leaves.

    A free slot has a row of the identity in both matrices.
    """

    size: Int[Array, ""]
    points: Float[Array, "d slots"]
    factor: Float[Array, "slots slots"]
    precision: Float[Array, " slots"]
    """The diagonal of K⁻¹, which is kept only to choose the least informative point."""
    mean: Float[Array, "m slots"]
    covariance: Float[Array, "slots slots"]

    @property
    def slots(self) -> Int[Array, " slots"]:
        return jnp.arange(len(self.precision))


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
        tolerance: an input joins the basis if more than this share of its variance is new.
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
        return jnp.int32(0) if self.layout is None else self.memory.size

    @property
    def endless(self) -> bool:
        return True

    def _empty(self, inputs: int, outputs: int, capacity: int) -> _Memory:
        n = STRIP * math.ceil((self.budget + 1) / STRIP)
        points, mean = jnp.zeros((inputs, n)), jnp.zeros((outputs, n))
        return _Memory(jnp.int32(0), points, jnp.eye(n), jnp.zeros(n), mean, jnp.eye(n))

    def _probe(self, x: Array) -> tuple[Prediction, _Projection]:
        return self._project(x, solve_transposed, vecmat)

    def _project(
        self, x: Array, solve: Callable, times: Callable
    ) -> tuple[Prediction, _Projection]:
        memory = self.memory
        kernel = jnp.where(memory.slots < memory.size, self._correlation(memory.points, x), 0)
        features = solve(memory.factor, kernel)
        spread = times(features, memory.covariance)
        novelty = jnp.maximum(1 - _inner(features, features), 0)
        mean = self.prior_mean + _inner(memory.mean, features)
        std = self.signal_std * root(novelty + _inner(features, spread))
        return Prediction.gaussian(mean, std, self.beta), _Projection(features, spread, novelty)

    def _predict(self, x: Array) -> Prediction:
        # Over a batch, the library's routines are the faster.
        return self._project(x, functools.partial(solve_triangular, trans="T"), dot)[0]

    def _update(self, x: Array, y: Array) -> _Memory:
        return self._absorb(x, y, jnp.array(True), None)

    def _absorb(self, x: Array, y: Array, wanted: Array, hint: _Projection | None) -> _Memory:
        projection = self._probe(x)[1] if hint is None else hint
        novel = wanted & (projection.novelty > jnp.maximum(self.tolerance, _jitter(x)))
        memory, projection, _ = rarely(novel, _join, (self.memory, projection, x))

        features, spread, novelty = projection
        variance = self._noise_ratio() + _jitter(x) + novelty + jnp.abs(_inner(features, spread))
        gain = jnp.where(wanted, lax.rsqrt(variance), 0) * spread
        surprise = (self._centred(y) - _inner(memory.mean, features)) * lax.rsqrt(variance)
        memory = memory._replace(
            mean=memory.mean + surprise[:, None] * gain,
            covariance=memory.covariance - gain[:, None] * gain,
        )

        over, slot, last = memory.size > self.budget, jnp.int32(0), self.budget
        if self.drop == "least_informative":
            memory, slot = rarely(
                novel, functools.partial(_least_informative, last), (memory, slot)
            )
        retire = functools.partial(_retire, last)
        memory, _ = in_few_lanes(over & (slot < last), retire, (memory, slot))
        return rarely(over, functools.partial(_drop_last, last), memory)

    def _input_range(self) -> tuple[Array, Array]:
        points, held = self.memory.points, self.memory.slots < self.memory.size
        return points.min(1, where=held, initial=jnp.inf), points.max(
            1, where=held, initial=-jnp.inf
        )


def _jitter(like: Array) -> float:
    """Added to the diagonal of K, so that rounding cannot make it indefinite."""
    return 100 * float(jnp.finfo(like.dtype).eps)


def _inner(a: Float[Array, "*m n"], b: Float[Array, " n"]) -> Float[Array, "*m"]:
    return (a * b).sum(-1)


def _join(state: tuple[_Memory, _Projection, Array], needed: Bool[Array, ""]) -> tuple:
    """Give `x` the next slot, and the feature that the others could not express."""
    memory, (features, spread, novelty), x = state
    here = needed & (memory.slots == memory.size)
    pivot = jnp.sqrt(novelty + _jitter(x))
    column = jnp.where(needed, jnp.where(here, pivot, features), memory.slots == memory.size)
    memory = memory._replace(
        size=memory.size + needed,
        points=jnp.where(here, x[:, None], memory.points),
        factor=lax.dynamic_update_index_in_dim(memory.factor, column, memory.size, 1),
    )
    own = jnp.where(needed, novelty / pivot, 0)
    return memory, _Projection(features + here * own, spread + here * own, novelty - own**2), x


def _least_informative(budget: int, state: tuple[_Memory, Array], joined: Array) -> tuple:
    """Dropping point i moves the mean by |αᵢ| / √(K⁻¹)ᵢᵢ, in the kernel's norm."""
    memory, held = state[0], state[0].slots < state[0].size
    newest = (joined & (memory.slots == memory.size - 1)).astype(float)
    solved = jax.vmap(solve_upper, (None, 0))(memory.factor, jnp.vstack([newest, memory.mean]))
    precision = memory.precision + solved[0] ** 2
    loss = (solved[1:] ** 2).sum(0) / jnp.maximum(precision, 1)
    slot = jnp.argmin(jnp.where(held, loss, jnp.inf)).astype(jnp.int32)
    # Most often the point that has just joined is the one to leave, which changes no other.
    return memory._replace(precision=jnp.where(slot == budget, memory.precision, precision)), slot


def _retire(budget: int, state: tuple[_Memory, Array], needed: Bool[Array, ""]) -> tuple:
    """Turn all that only one point explains onto the last weight, and move later points down.

    It is mostly a recent point, so the loops start at its slot.
    """

    def turn(first: Array | int, memory: _Memory, slot: Array) -> _Memory:
        (size, points, factor, precision, mean, covariance), slots = memory, memory.slots
        own = solve_transposed(factor, ((slots == slot) & (slot < budget)).astype(float), first)
        precision -= solve_upper(factor, own) ** 2 / jnp.where(slot < budget, _inner(own, own), 1)
        # The barrier makes the writes below wait for the reads above, which spares a copy.
        precision, own = lax.optimization_barrier((precision, own))
        angles = rotations(own[: budget + 1] * jnp.sign(own[slot]))
        moves = (slots[:budget] >= slot).astype(float)
        return _Memory(
            size,
            jnp.where(slots < slot, points, jnp.roll(points, -1, 1)),
            sweep(first, sweep(first, factor, *angles, 0), -moves, 1 - moves, 1),
            jnp.where(slots < slot, precision, jnp.roll(precision, -1)),
            sweep(first, mean, *angles, 1),
            sweep(first, sweep(first, covariance, *angles, 0), *angles, 1),
        )

    slot = jnp.where(needed, state[1], budget)
    return skipping(slot, turn, state[0], slot), state[1]


def _drop_last(budget: int, memory: _Memory, needed: Bool[Array, ""]) -> _Memory:
    """Free the slot past the budget. If that is not needed, it is free already."""
    last = memory.slots == budget
    put = functools.partial(
        lax.dynamic_update_index_in_dim, update=last.astype(float), index=budget
    )
    return _Memory(
        memory.size - needed,
        memory.points,
        put(put(memory.factor, axis=0), axis=1),
        jnp.where(last, 0, memory.precision),
        jnp.where(last, 0, memory.mean),
        put(put(memory.covariance, axis=0), axis=1),
    )

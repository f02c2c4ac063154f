"""A tube, and all that goes into one."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from surefoot._inputs import interval, per_axis, setting
from surefoot._linalg import dot, solve
from surefoot.controllers.composite import CompositeController
from surefoot.controllers.references import Target
from surefoot.learners.base import AbstractLearner, Prediction
from surefoot.plants.mechanical import Mechanical
from surefoot.safety.sets import AbstractSafeSet, Box, Region


class Assumptions(eqx.Module):
    """What is known of a plant, beyond its model and what the learner was told.

    Args:
        disturbance: a bound on each force that is no function of the state.
        gravity_slope: a bound on |∂Gᵢ/∂qⱼ|: a number for every entry, a diagonal or a matrix. A
            guarantee needs it unless G is constant.
        residual_slopes: a bound on |∂dᵢ/∂xⱼ|, as (states,) or (n, states), for the drift of the
            residual within a period. The default is what the learner claims.
        domain: the `(lower, upper)` of the states within which every assumption holds.
        inertia: the least and greatest eigenvalue that M(q) can have. The default is what it has
            along the desired path.
    """

    disturbance: Float[Array, "*n"]
    gravity_slope: Float[Array, "..."] | None
    residual_slopes: Float[Array, "*n state"] | None
    domain: Box | None
    inertia: tuple[Array, Array] | None

    def __init__(
        self,
        *,
        disturbance: Any = 0.0,
        gravity_slope: Any = None,
        residual_slopes: Any = None,
        domain: tuple[Any, Any] | None = None,
        inertia: tuple[Any, Any] | None = None,
    ) -> None:
        def slopes(value: Any, name: str) -> Array | None:
            return None if value is None else setting(value, name, at_least=0, ndim=2)

        self.disturbance = setting(disturbance, "disturbance", at_least=0, ndim=1)
        self.gravity_slope = slopes(gravity_slope, "gravity_slope")
        self.residual_slopes = slopes(residual_slopes, "residual_slopes")
        self.domain = None if domain is None else Box(*interval(domain, "domain"))
        self.inertia = None if inertia is None else interval(inertia, "inertia")


class Tube(eqx.Module):
    """Where a flight can be, with a leading axis of samples."""

    centre: Float[Array, "samples state"]
    radius: Float[Array, "samples state"]
    period_centre: Float[Array, "samples state"]
    period_radius: Float[Array, "samples state"]
    """With `period_centre`, the region for the whole period that follows each sample."""
    error: Float[Array, "samples n"]
    """The bound on |d − d̂| over each sample's region."""
    valid: Bool[Array, " samples"]
    """Whether the input stays within its limits, and the period within the domain. The tube means
    nothing after the first sample where it does not."""
    guaranteed: Bool[Array, ""]
    """Whether the tube is a theorem, given the assumptions. If not, it is an estimate."""
    round: bool = eqx.field(static=True, default=False)
    """Whether the regions are balls, and not boxes."""

    def margin(self, safe_set: AbstractSafeSet, within: Any = True) -> Float[Array, ""]:
        """The least margin until the flight must be over, or −∞ if the tube is not valid so long.

        `within` masks the samples that belong to the flight.
        """
        ended = jax.vmap(lambda *at: safe_set.ended(Region(*at, self.round)))(
            self.centre, self.radius
        )
        margins = jax.vmap(lambda *at: safe_set.margin(Region(*at, self.round)))(
            self.period_centre, self.period_radius
        )
        ended &= within
        live = within & (
            jnp.arange(len(ended)) < jnp.where(ended.any(), ended.argmax(), len(ended))
        )
        margins = jnp.where(self.valid & ~jnp.isnan(margins), margins, -jnp.inf)
        least = margins.min(where=live, initial=jnp.inf)
        return jnp.where(safe_set.must_end & ~ended.any(), -jnp.inf, least)

    def holds(self, states: Float[Array, "samples state"]) -> Bool[Array, " samples"]:
        """Whether each sample of a flight lies in the tube."""
        offsets = jnp.abs(states - self.centre)
        if self.round:
            return jnp.linalg.norm(offsets, axis=-1) <= self.radius[..., 0]
        return (offsets <= self.radius).all(-1)


class Flight(NamedTuple):
    """A planned flight, as each kind of tube sees it."""

    model: Mechanical
    controller: CompositeController
    assumptions: Assumptions
    targets: Target
    x0: Float[Array, " 2*n"]
    dt: float

    @property
    def n(self) -> int:
        return len(self.x0) // 2

    @property
    def learner(self) -> AbstractLearner | None:
        element = self.controller.element
        assert isinstance(element, AbstractLearner | None)
        return element

    def expected(self, states: Float[Array, "samples state"]) -> tuple[Array, Array]:
        """d̂ at each state, and the most that the learner says it can be wrong by there."""
        p = (
            Prediction(*[jnp.zeros(())] * 3)
            if self.learner is None
            else self.learner.predict(states)
        )
        parts = p.mean, jnp.maximum(p.upper - p.mean, p.mean - p.lower)
        if self.learner is not None and self.learner.layout is not None:
            parts = (part.reshape(len(states), self.n) for part in parts)
        mean, error = (jnp.broadcast_to(part, (len(states), self.n)) for part in parts)
        return mean, error

    def _variation(self, offsets: Array) -> Array | None:
        fitted = self.learner is not None and self.learner.layout is not None
        return self.learner.variation(offsets) if self.learner and fitted else None

    def error_over(self, error: Array, radius: Array) -> Float[Array, " n"]:
        """The bound on |d − d̂| over a box, given that at its centre."""
        change = self._variation(radius)
        if self.learner is None or change is None:
            return error
        prior = self.learner.prior
        return jnp.minimum(error + change, jnp.maximum((prior.upper - prior.lower) / 2, error))

    def drift(self, offsets: Array) -> Float[Array, " n"]:
        """The most that the true residual changes, if the state moves by these offsets."""
        slopes = self.assumptions.residual_slopes
        if slopes is None:
            change = self._variation(offsets)
            return jnp.zeros(self.n) if change is None else change
        if slopes.shape not in ((), (2 * self.n,), (self.n, 2 * self.n)):
            raise ValueError(
                f"`residual_slopes` must be ({2 * self.n},) or ({self.n}, {2 * self.n}), one slope "
                f"a state, but it is {slopes.shape}."
            )
        return jnp.broadcast_to((slopes * offsets).sum(-1), (self.n,))

    @property
    def disturbance(self) -> Float[Array, " n"]:
        return per_axis(self.assumptions.disturbance, self.n, "disturbance", "force")

    @property
    def bounds_hold(self) -> Bool[Array, ""]:
        """Whether `error_over` and `drift` are guaranteed. Without a learner, d is taken to be 0."""
        if self.learner is None:
            return jnp.array(True)
        return self.learner.guaranteed & (self._variation(self.x0) is not None)

    def is_valid(
        self, x: Array, radius: Array, period: Region, force: Array, leeway: Array, estimate: Array
    ) -> Bool[Array, ""]:
        """`Tube.valid` at one sample, where the controller's force is within `leeway` of `force`."""
        valid = jnp.isfinite(period.radius).all()
        if self.assumptions.domain is not None:
            valid &= self.assumptions.domain.margin(period) >= 0
        if self.model.input_limits is None:
            return valid
        change = self._variation(radius)
        change = self.drift(radius) if change is None else change
        low, high = estimate - change, estimate + change
        if self.learner is not None and self._variation(radius) is not None:
            prior = self.learner.prior
            low, high = jnp.maximum(low, prior.lower), jnp.minimum(high, prior.upper)
        actuation = self.model.input_matrix(x[: self.n])
        inverse = jax.vmap(solve, (None, 0), 1)(actuation, jnp.eye(self.n))
        u = dot(inverse, force - (low + high) / 2)
        spare = dot(jnp.abs(inverse), leeway + (high - low) / 2)
        lower, upper = self.model.input_limits
        return valid & ((u - spare >= lower) & (u + spare <= upper)).all()

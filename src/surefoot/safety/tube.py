"""A tube, and the assumptions that it rests on."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from surefoot._inputs import bound, interval
from surefoot.safety.sets import AbstractSafeSet, Box, Region


class Assumptions(eqx.Module):
    """What is known of a plant, beyond its model and what the learner was told.

    Args:
        disturbance: a bound on each force that is no function of the state. A guarantee needs it,
            even if it is 0.
        gravity_slope: a bound on |∂Gᵢ/∂qⱼ|: a number for every entry, a diagonal or a matrix. A
            guarantee needs it unless G is constant.
        residual_slopes: a bound on |∂dᵢ/∂xⱼ|, as (states,) or (n, states), for the drift of the
            residual within a period. The default is what the learner claims.
        domain: the `(lower, upper)` of the states within which every assumption holds.
        inertia: the least and greatest eigenvalue that M(q) can have. The default is what it has
            along the desired path.
    """

    disturbance: Float[Array, "*n"] | None
    gravity_slope: Float[Array, "..."] | None
    residual_slopes: Float[Array, "*n state"] | None
    domain: Box | None
    inertia: tuple[Array, Array] | None

    def __init__(
        self,
        *,
        disturbance: Any = None,
        gravity_slope: Any = None,
        residual_slopes: Any = None,
        domain: tuple[Any, Any] | None = None,
        inertia: tuple[Any, Any] | None = None,
    ) -> None:
        self.disturbance = bound(disturbance, "disturbance")
        self.gravity_slope = bound(gravity_slope, "gravity_slope", ndim=2)
        self.residual_slopes = bound(residual_slopes, "residual_slopes", ndim=2)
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
    conditions: dict[str, Bool[Array, " samples"]]
    """What must hold at each sample, such as that the input stays within its limits."""
    checks: dict[str, Bool[Array, ""]]
    """Each condition for a guarantee that can be checked, and whether it holds."""
    round: bool = eqx.field(static=True, default=False)
    """Whether the regions are balls, and not boxes."""

    @property
    def valid(self) -> Bool[Array, " samples"]:
        """Whether all `conditions` hold. The tube means nothing after a sample where they fail."""
        return functools.reduce(jnp.logical_and, self.conditions.values())

    @property
    def guaranteed(self) -> Bool[Array, ""]:
        """Whether the tube is a theorem, given the assumptions. If not, it is an estimate."""
        return functools.reduce(jnp.logical_and, self.checks.values())

    def margin(self, safe_set: AbstractSafeSet, within: Any = True) -> Float[Array, ""]:
        """The least margin until the flight must be over, or −∞ if the tube is not valid so long.

        `within` masks the samples that belong to the flight.
        """
        region = functools.partial(Region, round=self.round)
        ended = jax.vmap(lambda *at: safe_set.ended(region(*at)))(self.centre, self.radius)
        margins = jax.vmap(lambda *at: safe_set.margin(region(*at)))(
            self.period_centre, self.period_radius
        )
        ended &= within
        live = within & until_first(ended)
        margins = jnp.where(self.valid & ~jnp.isnan(margins), margins, -jnp.inf)
        least = margins.min(where=live, initial=jnp.inf)
        return jnp.where(safe_set.must_end & ~ended.any(), -jnp.inf, least)

    def holds(self, states: Float[Array, "samples state"]) -> Bool[Array, " samples"]:
        """Whether each sample of a flight lies in the tube."""
        offsets = jnp.abs(states - self.centre)
        if self.round:
            return jnp.linalg.norm(offsets, axis=-1) <= self.radius[..., 0]
        return (offsets <= self.radius).all(-1)


def until_first(flags: Bool[Array, " samples"]) -> Bool[Array, " samples"]:
    """The samples before the first that is flagged, and in any case the very first."""
    first = jnp.where(flags.any(), flags.argmax(), len(flags))
    return jnp.arange(len(flags)) < jnp.maximum(first, 1)

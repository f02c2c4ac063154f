"""Safe sets, which say how far a region of states is from leaving them."""

import abc
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot._inputs import interval, per_axis, setting, whole
from surefoot._linalg import root
from surefoot._trees import as_pytree


class Region(NamedTuple):
    """A box of states, or if `round` the ellipsoid within it. With no radius, it is one state."""

    centre: Float[Array, " state"]
    radius: Float[Array, " state"]
    round: bool = False


class AbstractSafeSet(eqx.Module):
    """The states that a flight must stay in."""

    @abc.abstractmethod
    def margin(self, region: Region) -> Float[Array, ""]:
        """Positive only if the whole region is safe, and larger the safer it is."""

    def ended(self, region: Region) -> Bool[Array, ""]:
        """Whether a flight must be over by the time that its tube is this region."""
        return jnp.array(False)

    @property
    def must_end(self) -> bool:
        """Whether a flight is safe only if it is sure to be over in its time."""
        return False


class Box(AbstractSafeSet):
    """lower < x < upper. Each side is a number or a state, and may be infinite."""

    lower: Float[Array, "*state"]
    upper: Float[Array, "*state"]

    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower, self.upper = interval((lower, upper), "Box")

    def margin(self, region: Region) -> Array:
        size = len(region.centre)
        lower, upper = (per_axis(side, size, "Box", "state") for side in (self.lower, self.upper))
        room = jnp.minimum(region.centre - lower, upper - region.centre)
        return jnp.where(jnp.isposinf(room), jnp.inf, room - region.radius).min()


class ConvexSet(AbstractSafeSet):
    """`function(x) > 0`, for a concave function of at most 12 states.

    A region is judged by its box's corners, which is why the set must be convex.
    """

    function: Callable[[Array], Any]

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self.function = as_pytree(function, "function")

    def margin(self, region: Region) -> Array:
        if (size := len(region.centre)) > 12:
            raise ValueError(
                f"`ConvexSet` checks every corner, so takes at most 12 states, not {size}. "
                "Subclass `AbstractSafeSet`."
            )
        corners = np.array(list(itertools.product((-1, 1), repeat=size)), np.int8)
        # The centre adds nothing for a concave function, but may catch one that is not.
        points = np.vstack([corners, 0 * corners[:1]])
        return jnp.min(jax.vmap(self.function)(region.centre + points * region.radius))


class Touchdown(AbstractSafeSet):
    """Reach the ground, where the position `axis` is 0, at less than `speed`.

    The margin is the speed to spare, and infinite off the ground. With `must_land`, a tube is safe
    only if all of it passes below the ground.
    """

    speed: Float[Array, ""]
    axis: int = eqx.field(static=True)
    must_land: bool = eqx.field(static=True)

    def __init__(self, speed: Any, *, axis: int = 0, must_land: bool = True) -> None:
        self.speed = setting(speed, "speed", above=0)
        self.axis, self.must_land = whole(axis, "axis", at_least=0), must_land

    def margin(self, region: Region) -> Array:
        n = len(region.centre) // 2
        if self.axis >= n:
            raise ValueError(f"`axis` is {self.axis}, but the plant has {n} degrees of freedom.")
        (height, rate), (reach, doubt) = (part[self.axis :: n] for part in region[:2])
        if region.round:
            doubt *= root(1 - (jnp.maximum(height, 0) / jnp.where(reach > 0, reach, 1)) ** 2)
        return jnp.where(height > reach, jnp.inf, self.speed + rate - doubt)

    def ended(self, region: Region) -> Array:
        return region.centre[self.axis] + region.radius[self.axis] <= 0

    @property
    def must_end(self) -> bool:
        return self.must_land

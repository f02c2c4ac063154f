"""A planned flight: what its learner and the assumptions say about each region along it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from surefoot._inputs import per_axis
from surefoot._linalg import dense, dot, solve
from surefoot.controllers.composite import CompositeController
from surefoot.controllers.references import Target
from surefoot.learners.base import AbstractLearner, Prediction
from surefoot.plants.mechanical import Mechanical
from surefoot.safety.sets import Region
from surefoot.safety.tube import Assumptions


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
        size = self.assumptions.disturbance
        return per_axis(jnp.zeros(()) if size is None else size, self.n, "disturbance", "force")

    def checks(self) -> dict[str, Bool[Array, ""]]:
        """Whether `error_over` and `drift` are guaranteed."""
        checks = {"disturbance is bounded": jnp.array(self.assumptions.disturbance is not None)}
        if self.learner is None:
            return checks
        certain = self.learner.guaranteed & (self._variation(self.x0) is not None)
        frozen = jnp.array(not self.controller.learn)
        return checks | {"learner is guaranteed": certain, "learner is frozen": frozen}

    def conditions(
        self,
        x: Array,
        radius: Array,
        period_centre: Array,
        period_radius: Array,
        force: Array,
        leeway: Array,
        estimate: Array,
    ) -> dict[str, Bool[Array, ""]]:
        """`Tube.conditions` at a sample, where the force asked for is `force` ± `leeway`."""
        actuation, eye = self.model.input_matrix(x[: self.n]), jnp.eye(self.n)
        inverse = jax.vmap(solve, (None, 0), 1)(actuation, eye)
        actuated = (jnp.abs(dot(dense(actuation), inverse) - eye) < 1e-3).all()
        met = {
            "every axis is actuated": actuated,
            "tube is finite": jnp.isfinite(period_radius).all(),
        }
        if (domain := self.assumptions.domain) is not None:
            met["within the domain"] = domain.margin(Region(period_centre, period_radius)) >= 0
        if self.model.input_limits is None:
            return met
        change = self._variation(radius)
        change = self.drift(radius) if change is None else change
        low, high = estimate - change, estimate + change
        if self.learner is not None and self._variation(radius) is not None:
            prior = self.learner.prior
            low, high = jnp.maximum(low, prior.lower), jnp.minimum(high, prior.upper)
        u = dot(inverse, force - (low + high) / 2)
        spare = dot(jnp.abs(inverse), leeway + (high - low) / 2)
        lower, upper = self.model.input_limits
        return met | {
            "within the input limits": ((u - spare >= lower) & (u + spare <= upper)).all()
        }

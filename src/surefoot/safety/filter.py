"""A control barrier function that allows for all that a learner is unsure of."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from surefoot._inputs import per_axis, setting
from surefoot._linalg import norm
from surefoot._trees import as_pytree
from surefoot.controllers.adaptation import Estimator
from surefoot.controllers.base import AbstractController, Action, Observation
from surefoot.learners.base import AbstractLearner
from surefoot.plants.models import AbstractModel
from surefoot.safety.projection import project
from surefoot.status import Status, keep_first


class FilterReport(NamedTuple):
    """What a `SafetyFilter` did at one sample."""

    barrier: Float[Array, ""]
    """The least of the barriers."""
    change: Float[Array, ""]
    """How far it moved the input, beyond what the limits would have."""
    feasible: Bool[Array, ""]
    """Whether a safe input existed."""
    inner: PyTree
    """The wrapped controller's own report."""


class _State(eqx.Module):
    model: AbstractModel
    inner: PyTree
    estimator: Estimator
    status: Int[Array, ""]


class SafetyFilter(AbstractController):
    """Changes a controller's input as little as it must to keep `barrier(x)` ≥ 0.

    With ψ = h for degree 1 and ψ = ḣ + rate h for degree 2, it asks that ψ̇ + rate ψ ≥ `margin`
    for every residual within the learner's bounds.

    Args:
        controller: any controller.
        barrier: `x -> h`, a number or a vector of them.
        learner: bounds the residual, and learns online. None trusts the nominal model.
        degree: how often h must be differentiated for the input to appear: 1 (a limit on a
            velocity) or 2 (on a position); once, or for each barrier.
        rate: how fast, per second, the state may near the boundary; likewise.
        margin: a cushion; likewise.
        disturbance: the bound on whatever joins the residual but is no function of the state.
        learn: whether the learner learns during the run.
    """

    controller: AbstractController
    barrier: Callable[[Array], Any]
    element: AbstractLearner | None
    rate: Float[Array, "*k"]
    margin: Float[Array, "*k"]
    disturbance: Float[Array, "*m"]
    degree: tuple[int, ...] = eqx.field(static=True)
    learn: bool = eqx.field(static=True)

    def __init__(
        self,
        controller: AbstractController,
        barrier: Callable[[Array], Any],
        learner: AbstractLearner | None,
        *,
        degree: int | Sequence[int],
        rate: Any,
        margin: Any = 0.0,
        disturbance: Any = 0.0,
        learn: bool = True,
    ) -> None:
        if not isinstance(controller, AbstractController):
            raise ValueError(f"`controller` must be a controller, not {controller!r}.")
        if not isinstance(learner, AbstractLearner | None):
            raise ValueError(f"A filter needs bounds, so `learner` cannot be {learner!r}.")
        self.degree = tuple(np.ravel(degree).tolist())
        if not self.degree or not set(self.degree) <= {1, 2}:
            raise ValueError(f"`degree` must be 1 or 2, or a list of those, not {degree!r}.")
        self.controller, self.element, self.learn = controller, learner, learn
        self.barrier = as_pytree(barrier, "barrier")
        self.rate = setting(rate, "rate", above=0, ndim=1)
        self.margin = setting(margin, "margin", at_least=0, ndim=1)
        self.disturbance = setting(disturbance, "disturbance", at_least=0, ndim=1)

    def init(self, model: AbstractModel, x0: Array, dt: float, n: int) -> _State:
        per_axis(self.disturbance, model.residual_size(x0), "disturbance", "residual")
        # The condition keeps a state in the set where h and ψ are positive, but brings none there.
        inside = ((self._heights(x0) >= 0) & (self._psi(model, x0) >= 0)).all()
        return _State(
            model,
            self.controller.init(model, x0, dt, n),
            Estimator.start(self.element, model, x0, dt, n, learn=self.learn),
            keep_first(Status.OK, ~inside, Status.NO_SAFE_CHOICE),
        )

    def step(self, state: _State, observation: Observation) -> tuple[_State, Action]:
        model, x = state.model, _on_arrival(state, observation)
        inner, action = self.controller.step(state.inner, observation)
        estimator, bounds = state.estimator.step(observation._replace(x=x))
        known = jnp.isfinite(bounds.upper - bounds.lower)
        lower, upper = (
            jnp.where(known, side, bounds.mean) for side in (bounds.lower, bounds.upper)
        )
        d, doubt = (lower + upper) / 2, jnp.abs(upper - lower) / 2 + self.disturbance

        wanted = jnp.atleast_1d(action.u)
        limits = [model.saturate(jnp.full(len(wanted), side)) for side in (-jnp.inf, jnp.inf)]
        condition = functools.partial(self._condition, model)
        a, by_residual = jax.jacfwd(condition, (1, 2))(x, 0 * wanted, d)
        b = _spread(by_residual, doubt) - condition(x, 0 * wanted, d)
        u, _ = project(wanted, a, b, *limits)
        drift, widening = self._while_held(model, estimator, x, u, d, doubt)
        u, feasible = project(wanted, a, b + drift + _spread(by_residual, widening), *limits)
        if self.element is not None:
            feasible &= (known | (by_residual == 0)).all()

        status = keep_first(state.status, ~feasible, Status.NO_SAFE_CHOICE)
        status = keep_first(status, self._refuted(model, x, u, d), Status.CONTRADICTED)
        change = norm(u - model.saturate(wanted))
        report = FilterReport(self._heights(x).min(), change, feasible, action.report)
        return _State(model, inner, estimator, status), action._replace(u=u, report=report)

    def status(self, state: _State) -> Int[Array, ""]:
        """The filter's own failure comes before any of a learner's."""
        status = keep_first(state.status, True, state.estimator.status)
        return keep_first(status, True, self.controller.status(state.inner))

    def learner(self, state: _State) -> Any:
        """The filter's learner, or the wrapped controller's if it has none."""
        if self.element is None:
            return self.controller.learner(state.inner)
        return state.estimator.finish()

    def _condition(self, model: AbstractModel, x: Array, u: Array, d: Array) -> Array:
        psi, rise = jax.jvp(lambda x: self._psi(model, x), (x,), (model.vector_field(x, u, d),))
        return rise + self._each("rate", x) * psi - self._each("margin", x)

    def _while_held(
        self, model: AbstractModel, estimator: Estimator, x: Array, u: Array, d: Array, doubt: Array
    ) -> tuple[Float[Array, " k"], Float[Array, " m"]]:
        """To first order, the most that a period can lower the condition, and move the bounds."""
        field, learner, dt = model.vector_field(x, u, d), estimator.element, estimator.dt
        unsure = _spread(jax.jacfwd(model.vector_field, 2)(x, u, d), doubt)
        by_state = jax.jacfwd(functools.partial(self._condition, model))(x, u, d)
        drift = dt * jnp.maximum(_spread(by_state, unsure) - (by_state * field).sum(1), 0)
        shaped = isinstance(learner, AbstractLearner) and learner.layout is not None
        more = learner.variation(dt * (jnp.abs(field) + unsure)) if shaped else None  # pyright: ignore
        return drift, 0 * d if more is None else jnp.where(jnp.isfinite(more), more, 0)

    def _refuted(self, model: AbstractModel, x: Array, u: Array, d: Array) -> Bool[Array, ""]:
        """Whether a barrier has been crossed, or is of lower degree than was said."""
        rounding = 8 * jnp.finfo(x.dtype).eps * _spread(jax.jacfwd(self._heights)(x), jnp.abs(x))
        by_input, by_residual = jax.jacfwd(lambda u, d: self._psi(model, x, u, d), (0, 1))(u, d)
        return (self._heights(x) < -rounding).any() | by_input.any() | by_residual.any()

    def _heights(self, x: Array) -> Float[Array, " k"]:
        return jnp.asarray(self.barrier(x), x.dtype).reshape(-1)

    def _each(self, name: str, x: Array) -> Array:
        return per_axis(jnp.asarray(getattr(self, name)), len(self._heights(x)), name, "barrier")

    def _psi(self, model: AbstractModel, x: Array, u: Any = 0.0, d: Any = 0.0) -> Array:
        """Neither `u` nor `d` matters, if the degree is right."""
        u, d = u + jnp.zeros(model.input_size(x)), d + jnp.zeros(model.residual_size(x))
        height, rise = jax.jvp(self._heights, (x,), (model.vector_field(x, u, d),))
        return jnp.where(
            self._each("degree", x) == 2, rise + self._each("rate", x) * height, height
        )


def _on_arrival(state: _State, observation: Observation) -> Float[Array, " state"]:
    """The state that the next input will meet. The reference is no guide: a filter overrules it."""
    if observation.pending is None:
        return observation.x
    dt, d = state.estimator.dt, state.estimator.mean

    def period(x: Array, u: Array) -> tuple[Array, None]:
        middle = x + dt / 2 * state.model.vector_field(x, u, d)
        return x + dt * state.model.vector_field(middle, u, d), None

    return jax.lax.scan(period, *observation.pending)[0]


def _spread(slopes: Float[Array, "k m"], doubt: Float[Array, " m"]) -> Float[Array, " k"]:
    """The most that a linear map can make of errors of these sizes."""
    return (jnp.abs(slopes) * doubt).sum(1)

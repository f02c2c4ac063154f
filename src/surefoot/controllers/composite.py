"""Tracking control of a mechanical plant through the composite variable s = ė + Λe."""

from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from surefoot._inputs import positive_definite
from surefoot._linalg import matrix, solve, times
from surefoot._trees import replace
from surefoot.controllers.adaptation import Element, Estimator, Features
from surefoot.controllers.adaptive import AbstractAdaptiveController
from surefoot.controllers.base import Action, Observation
from surefoot.controllers.observer import Observer
from surefoot.controllers.references import Target
from surefoot.plants.mechanical import Mechanical
from surefoot.plants.models import AbstractModel


class _State(eqx.Module):
    model: Mechanical
    estimator: Estimator


class CompositeController(AbstractAdaptiveController):
    """u = B⁺(M q̈_r + C q̇_r + G − K s − d̂), which leaves M ṡ + (C + K) s = d − d̂.

    Here e = q − q_d, q̇_r = q̇_d − Λe and s = ė + Λe.

    Args:
        learner: gives d̂: any learner, an adaptive law, or None.
        k: K, as a number, a diagonal or a symmetric matrix.
        slope: Λ, likewise.
        observer: adds an estimate of what the element still misses.
        features: `(t, x, u) -> vector`, the element's input. The default is the state.
        learn: whether the element adapts during the run. False uses it as it stands.
    """

    k: Float[Array, "..."]
    slope: Float[Array, "..."]

    def __init__(
        self,
        learner: Element = None,
        *,
        k: Any,
        slope: Any,
        observer: Observer | None = None,
        features: Features | None = None,
        learn: bool = True,
    ) -> None:
        self._adapt_by(learner, observer, features, learn)
        self.k, self.slope = positive_definite(k, "k"), positive_definite(slope, "slope")

    def composite_error(self, x: Float[Array, " 2*n"], target: Target) -> Float[Array, " n"]:
        """s."""
        n = len(target.position)
        pull = times(matrix(self.slope, n, "slope"), x[:n] - target.position)
        return x[n:] - target.velocity + pull

    def force(self, model: Mechanical, x: Float[Array, " 2*n"], target: Target) -> Array:
        """The generalised force that it asks for, before it allows for the residual."""
        n, s = len(target.position), self.composite_error(x, target)
        lead = target.acceleration - times(matrix(self.slope, n, "slope"), x[n:] - target.velocity)
        feedback = times(matrix(self.k, n, "k"), s)
        return times(model.inertia(x[:n]), lead) + model.bias(x, x[n:] - s) - feedback

    def init(self, model: AbstractModel, x0: Array, dt: float, n: int) -> _State:
        if not isinstance(model, Mechanical):
            raise ValueError(
                f"This controller needs a `Mechanical` model, not {type(model).__name__}."
            )
        return _State(model, self._estimator(model, x0, dt, n))

    def step(self, state: _State, observation: Observation) -> tuple[_State, Action]:
        x, target = observation.x, observation.required_target()
        estimator, _ = state.estimator.step(observation)
        force = self.force(state.model, x, target) - estimator.estimate
        u = solve(state.model.input_matrix(x[: len(force)]), force)
        if self.learn:
            estimator = estimator.driven_by(-self.composite_error(x, target))
        return replace(state, estimator=estimator), estimator.action(u)

"""Model-reference adaptive control of a second-order plant."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot._inputs import setting
from surefoot._linalg import dense, dot, matrix, times
from surefoot._trees import replace
from surefoot.controllers.adaptation import AbstractAdaptiveLaw, Element, Estimator, Features
from surefoot.controllers.adaptive import AbstractAdaptiveController
from surefoot.controllers.base import Action, Observation
from surefoot.controllers.observer import Observer
from surefoot.plants.models import AbstractModel, AbstractSecondOrderModel


class _State(eqx.Module):
    model: AbstractSecondOrderModel
    estimator: Estimator
    error_weights: Float[Array, "n 2*n"] | None
    """BᵀP, which only an adaptive law needs."""


class MRAC(AbstractAdaptiveController):
    """Asks the model for the acceleration ξ̈ + K₁ e + K₂ ė, less the residual that it expects.

    Args:
        learner: the adaptive element: any learner, an adaptive law such as `RBFNetwork`, or None
            for PD control.
        k1: the gain on the position error e = ξ − q: a number, a diagonal or a matrix.
        k2: the gain on the velocity error.
        observer: adds an estimate of what the element still misses.
        features: `(t, x, u) -> vector`, the element's input. The default is the state.
        learn: whether the element adapts during the run. False uses it as it stands.
    """

    k1: Float[Array, "..."]
    k2: Float[Array, "..."]

    def __init__(
        self,
        learner: Element = None,
        *,
        k1: Any = 1.0,
        k2: Any = 1.0,
        observer: Observer | None = None,
        features: Features | None = None,
        learn: bool = True,
    ) -> None:
        self._adapt_by(learner, observer, features, learn)
        self.k1, self.k2 = setting(k1, "k1", ndim=2), setting(k2, "k2", ndim=2)

    def init(self, model: AbstractModel, x0: Array, dt: float, n: int) -> _State:
        if not isinstance(model, AbstractSecondOrderModel):
            raise ValueError(f"MRAC needs a second-order model, not {type(model).__name__}.")
        dof = model.residual_size(x0)
        estimator = self._estimator(model, x0, dt, n)
        driven = self.learn and isinstance(self.element, AbstractAdaptiveLaw)
        return _State(model, estimator, self._lyapunov(dof)[dof:] if driven else None)

    def step(self, state: _State, observation: Observation) -> tuple[_State, Action]:
        x, target, n = observation.x, observation.required_target(), len(observation.x) // 2
        estimator, _ = state.estimator.step(observation)
        e, rate = target.position - x[:n], target.velocity - x[n:]
        feedback = times(matrix(self.k1, n, "k1"), e) + times(matrix(self.k2, n, "k2"), rate)
        u = state.model.input_for(x, target.acceleration + feedback, estimator.estimate)
        if state.error_weights is not None:
            error = dot(state.error_weights, jnp.concatenate([e, rate]))
            estimator = estimator.driven_by(error)
        return replace(state, estimator=estimator), estimator.action(u)

    def _lyapunov(self, n: int) -> Float[Array, "2*n 2*n"]:
        """The P that solves AᵀP + PA = −I, where A is the matrix of the error dynamics."""
        k1, k2 = dense(matrix(self.k1, n, "k1")), dense(matrix(self.k2, n, "k2"))
        a = jnp.block([[jnp.zeros((n, n)), jnp.eye(n)], [-k1, -k2]])
        eye = jnp.eye(2 * n)
        flat = jnp.linalg.solve(jnp.kron(a.T, eye) + jnp.kron(eye, a.T), -eye.reshape(-1))
        return flat.reshape(2 * n, 2 * n)

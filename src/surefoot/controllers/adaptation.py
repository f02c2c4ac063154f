"""How a controller keeps its estimate of the residual, whatever the adaptive element is."""

import abc
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PyTree

from surefoot._trees import replace
from surefoot._xla import rarely
from surefoot.controllers.base import Action, Observation, Window
from surefoot.controllers.observer import Observer
from surefoot.learners.base import AbstractLearner, Prediction
from surefoot.learners.online import AbstractOnlineLearner
from surefoot.plants.models import AbstractModel
from surefoot.status import Status


class AbstractAdaptiveLaw(eqx.Module):
    """An adaptive element that is driven by the tracking error, and needs no labels."""

    @abc.abstractmethod
    def init(self, inputs: int, outputs: int) -> Self:
        """The law with its shapes fixed. One that has already adapted keeps what it has."""

    @abc.abstractmethod
    def predict(self, x: Float[Array, " d"]) -> Float[Array, " m"]:
        """The estimate of the residual."""

    @abc.abstractmethod
    def adapt(self, x: Float[Array, " d"], error: Float[Array, " m"], dt: float) -> Self:
        """The law after `dt`, where `error` is BᵀPe in MRAC and −s in composite control."""


Element = AbstractLearner | AbstractAdaptiveLaw | None
Features = Callable[[Array, Array, Array], Any]


def _inputs(features: Features | None, t: Array, x: Array, u: Array) -> Float[Array, " d"]:
    return x if features is None else ravel_pytree(features(t, x, u))[0].astype(x.dtype)


class Estimator(eqx.Module):
    """An adaptive element in use, and any observer of what it misses."""

    element: Element
    observer: Observer | None
    features: Features | None
    x: Float[Array, " state"]
    asked: Float[Array, " d"]
    """The element's input at the last step."""
    mean: Float[Array, " m"]
    hint: PyTree
    trend: Float[Array, "2 m"]
    """The observer's value and slope."""
    dt: float = eqx.field(static=True)
    online: bool = eqx.field(static=True)
    borrowed: bool = eqx.field(static=True)
    """Whether the learner's reservation is ours, to be undone at the end."""

    @classmethod
    def start(
        cls,
        element: Element,
        model: AbstractModel,
        x: Array,
        dt: float,
        n: int,
        *,
        learn: bool,
        observer: Observer | None = None,
        features: Features | None = None,
    ) -> Self:
        hint, online, borrowed, m = None, False, False, model.residual_size(x)
        asked = _inputs(features, jnp.zeros(()), x, jnp.zeros(model.input_size(x)))
        if isinstance(element, AbstractAdaptiveLaw):
            element = element.init(len(asked), m)
        elif element is not None:
            layout = element.layout
            if layout is not None and (layout.inputs, layout.outputs) != (len(asked), m):
                kind = "states" if features is None else "features"
                raise ValueError(
                    f"The learner maps {layout.inputs} inputs to {layout.outputs} outputs, but "
                    f"the plant has {len(asked)} {kind} and {m} residuals. Fit it on {kind}."
                )
            if learn and isinstance(element, AbstractOnlineLearner):
                online, borrowed = True, not element.reserved
                if borrowed:
                    element = element.reserve(n, asked.shape, (m,))
                hint = jax.tree.map(jnp.zeros_like, eqx.filter_eval_shape(element.probe, asked)[1])
        mean, trend = jnp.zeros(m), jnp.zeros((2, m))
        return cls(element, observer, features, x, asked, mean, hint, trend, dt, online, borrowed)

    def step(self, observation: Observation) -> tuple[Self, Prediction]:
        """Learn from the label, then give the element's prediction at this sample."""
        t, x, u = observation.t, observation.x, observation.u
        label, labelled = observation.label, observation.labelled
        window = observation.window or Window(self.x, u, self.mean, self.dt, self.dt)
        element, hint, trend = self._taught(observation, window), self.hint, self.trend
        if self.observer is not None:
            timing = {"age": window.age, "span": window.span, "dt": self.dt}
            trend = self.observer.step(trend, label - window.expected, labelled, **timing)
        asked = _inputs(self.features, t, x, u)
        if element is None:
            prediction = Prediction.unbounded(jnp.zeros(()))
        elif isinstance(element, AbstractAdaptiveLaw):
            prediction = Prediction.unbounded(element.predict(asked))
        elif isinstance(element, AbstractOnlineLearner):
            # A learner writes `probe` to suit a loop, and `predict` to suit a batch.
            prediction, found = element.probe(asked)
            hint = found if self.online else None
        else:
            prediction = element.predict(asked)
        prediction = jax.tree.map(lambda part: jnp.broadcast_to(part, self.mean.shape), prediction)
        now = {"x": x, "asked": asked, "mean": prediction.mean, "hint": hint, "trend": trend}
        return replace(self, element=element, **now), prediction

    def _taught(self, observation: Observation, window: Window) -> Element:
        element, label, labelled = self.element, observation.label, observation.labelled
        if not self.online:
            return element
        assert isinstance(element, AbstractOnlineLearner)
        if observation.window is None and self.features is None:
            return element.update(self.asked, label, where=labelled, hint=self.hint)
        at = _inputs(self.features, observation.t - window.age, window.x, window.u)
        arrays, fixed = eqx.partition(element, eqx.is_array)

        def learn(state: tuple, wanted: Array) -> tuple:
            learner = eqx.combine(state[0], fixed).update(*state[1:], where=wanted)
            return eqx.filter(learner, eqx.is_array), *state[1:]

        return eqx.combine(rarely(jnp.asarray(labelled), learn, (arrays, at, label))[0], fixed)

    @property
    def estimate(self) -> Float[Array, " m"]:
        """The element's mean, and the observer's correction."""
        return self.mean if self.observer is None else self.mean + self.trend[0]

    def action(self, u: Float[Array, " input"]) -> Action:
        return Action(u, self.estimate, 0.0 if self.observer is None else self.trend[0])

    def driven_by(self, error: Float[Array, " m"]) -> Self:
        """Let an adaptive law act on the tracking error. Any other element ignores it."""
        if not isinstance(self.element, AbstractAdaptiveLaw):
            return self
        return replace(self, element=self.element.adapt(self.asked, error, self.dt))

    @property
    def status(self) -> Int[Array, ""]:
        if isinstance(self.element, AbstractLearner):
            return self.element.status
        return jnp.int32(Status.OK)

    def finish(self) -> Element:
        if self.borrowed:
            assert isinstance(self.element, AbstractOnlineLearner)
            return self.element.release()
        return self.element

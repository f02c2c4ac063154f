"""How a controller keeps its estimate of the residual, whatever the adaptive element is."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from surefoot._trees import replace
from surefoot.controllers.base import Observation
from surefoot.learners.base import AbstractLearner, AbstractOnlineLearner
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


def check_element(element: Any) -> Element:
    if not isinstance(element, AbstractLearner | AbstractAdaptiveLaw | None):
        raise ValueError(
            f"`learner` must be a learner, an adaptive law or None, not {element!r}. To use a "
            "function of the state, wrap it in `KnownFunction`."
        )
    return element


class Estimator(eqx.Module):
    """An adaptive element in use, with the last input that it was asked about."""

    element: Element
    x: Float[Array, " d"]
    hint: PyTree
    outputs: int = eqx.field(static=True)
    online: bool = eqx.field(static=True)
    borrowed: bool = eqx.field(static=True)
    """Whether the learner's reservation is ours, to be undone at the end."""

    @classmethod
    def start(cls, element: Element, x: Array, outputs: int, n: int, *, learn: bool) -> Self:
        hint, online, borrowed = None, False, False
        if isinstance(element, AbstractAdaptiveLaw):
            element = element.init(len(x), outputs)
        elif element is not None:
            layout = element.layout
            if layout is not None and (layout.inputs, layout.outputs) != (len(x), outputs):
                raise ValueError(
                    f"The learner maps {layout.inputs} inputs to {layout.outputs} outputs, but "
                    f"the plant has {len(x)} states and {outputs} residuals. Fit it on states."
                )
            if learn and isinstance(element, AbstractOnlineLearner):
                online, borrowed = True, not element.reserved
                if borrowed:
                    element = element.reserve(n, x.shape, (outputs,))
                hint = jax.tree.map(jnp.zeros_like, eqx.filter_eval_shape(element.probe, x)[1])
        return cls(element, x, hint, outputs, online, borrowed)

    def step(self, observation: Observation) -> tuple[Self, Float[Array, " m"]]:
        """Learn the previous sample's label, then predict at this one."""
        element, x, hint = self.element, observation.x, None
        if element is None:
            estimate = jnp.zeros(())
        elif isinstance(element, AbstractAdaptiveLaw):
            estimate = element.predict(x)
        elif self.online:
            assert isinstance(element, AbstractOnlineLearner)
            element = element.update(
                self.x, observation.label, where=observation.labelled, hint=self.hint
            )
            prediction, hint = element.probe(x)
            estimate = prediction.mean
        elif isinstance(element, AbstractOnlineLearner):
            # A learner writes `probe` to suit a loop, and `predict` to suit a batch.
            estimate = element.probe(x)[0].mean
        else:
            estimate = element.predict(x).mean
        estimate = jnp.broadcast_to(estimate, (self.outputs,))
        return replace(self, element=element, x=x, hint=hint), estimate

    def driven_by(self, error: Float[Array, " m"], dt: float) -> Self:
        """Let an adaptive law act on the tracking error. Any other element ignores it."""
        if not isinstance(self.element, AbstractAdaptiveLaw):
            return self
        return replace(self, element=self.element.adapt(self.x, error, dt))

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

"""The interface that every sampled controller shares."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from surefoot.controllers.references import Target
from surefoot.plants.models import AbstractModel
from surefoot.status import Status


class Window(NamedTuple):
    """The stretch of time over which a label was estimated, with its means."""

    x: Float[Array, " state"]
    u: Float[Array, " input"]
    expected: Float[Array, " m"]
    """Of the predictions that were applied, without any observer's part."""
    age: float
    """The seconds since its middle."""
    span: float


class Observation(NamedTuple):
    """All that a controller is told at one sample."""

    t: Float[Array, ""]
    x: Float[Array, " state"]
    target: Target | None
    label: Float[Array, " m"]
    """An *earlier* residual, so no controller can see the one that it faces."""
    labelled: Bool[Array, ""]
    """Whether there is a new label."""
    u: Any = None
    """The input that has been held since the previous sample, after any limit or filter."""
    window: Window | None = None
    """Where the label belongs. None means the previous sample."""
    pending: Any = None
    """With delays: the state as measured, and the inputs that act on it before the next does."""

    def required_target(self) -> Target:
        if self.target is None:
            raise ValueError("This controller needs a reference, such as `lambda t: 0.0`.")
        return self.target


class Action(NamedTuple):
    """What a controller does at one sample."""

    u: Float[Array, " input"]
    prediction: Float[Array, " m"]
    """The residual that it expects."""
    correction: Float[Array, " m"] | float = 0.0
    """The part of that which an observer added."""
    report: PyTree = None
    """Any arrays to record beside it."""


class AbstractController(eqx.Module):
    """`init` gives a state, and `step` gives the next state and an action."""

    @abc.abstractmethod
    def init(self, model: AbstractModel, x0: Float[Array, " state"], dt: float, n: int) -> PyTree:
        """The state before the first sample, with room for `n` labels."""

    @abc.abstractmethod
    def step(self, state: PyTree, observation: Observation) -> tuple[PyTree, Action]:
        """Learn from the label, and choose the input to hold until the next sample."""

    def status(self, state: PyTree) -> Int[Array, ""]:
        """The first thing that went wrong, as a `Status` code."""
        return jnp.int32(Status.OK)

    def learner(self, state: PyTree) -> Any:
        """What has been learned, in a form that can start another run."""
        return None

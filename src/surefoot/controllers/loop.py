"""All that runs on the controller's side of the wires, in simulation and on a robot alike."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from surefoot.controllers.base import AbstractController, Observation
from surefoot.controllers.labels import Labeller
from surefoot.controllers.references import AbstractReference, Target, Trajectory
from surefoot.learners.base import AbstractLearner
from surefoot.plants.models import AbstractModel, AbstractSecondOrderModel
from surefoot.plants.sensors import Lags, queue, shift


class LoopState(NamedTuple):
    k: Int[Array, ""]
    control: PyTree
    aim: PyTree
    u: Float[Array, " input"]
    learned: Float[Array, " m"]
    """The last prediction, without any observer's part."""
    labeller: Labeller | None
    motion: Float[Array, "delay state"] | None
    """Where the reference was while the latest state was on its way."""


class Command(NamedTuple):
    """One step's outcome."""

    u: Float[Array, " input"]
    """Within the model's limits."""
    asked: Float[Array, " input"]
    prediction: Float[Array, " m"]
    target: Target | None
    label: Float[Array, " m"]
    labelled: Bool[Array, ""]
    report: PyTree


def as_reference(reference: Any) -> AbstractReference | None:
    return reference if isinstance(reference, AbstractReference | None) else Trajectory(reference)


class ControlLoop(eqx.Module):
    """A controller with its model, its reference, and the estimation of its labels."""

    model: AbstractModel
    controller: AbstractController
    reference: AbstractReference | None
    dt: float = eqx.field(static=True)
    lags: Lags | None = eqx.field(static=True)
    """None if each step is handed the previous sample's label."""

    def init(self, x0: Float[Array, " state"], steps: int) -> LoopState:
        """The state before the first sample, with room for the labels of `steps` periods."""
        model, lags = self.model, self.lags
        labels = steps if lags is None else steps // lags.label_period
        control = jax.tree.map(
            lambda leaf: jnp.asarray(leaf) if eqx.is_array_like(leaf) else leaf,
            self.controller.init(model, x0, self.dt, labels),
            is_leaf=lambda node: isinstance(node, AbstractLearner),
        )
        # A reference follows positions. In a model that has no velocities, the whole state is one.
        moving = x0 if isinstance(model, AbstractSecondOrderModel) else jnp.append(x0, 0 * x0)
        return LoopState(
            jnp.int32(0),
            control,
            None if self.reference is None else self.reference.init(moving),
            model.saturate(jnp.zeros(model.input_size(x0))),
            jnp.zeros(model.residual_size(x0)),
            None if lags is None else Labeller.start(model, x0, lags),
            queue(x0, lags.delay) if lags and lags.delay else None,
        )

    def step(
        self,
        state: LoopState,
        x: Float[Array, " state"],
        label: Float[Array, " m"] | None = None,
        *,
        target: Target | None = None,
        learning: Any = True,
    ) -> tuple[LoopState, Command]:
        """Take a measured state, learn, and choose an input. A `target` replaces the reference."""
        k, control, aim, held, learned, labeller, motion = state
        t, window, labelled = k.astype(x.dtype) * self.dt, None, k > 0
        if self.reference is not None:
            aim, target = self.reference.step(aim, t, self.dt)
        if labeller is not None:
            labeller, label, labelled, window = labeller.step(self.model, x, held, learned, self.dt)
        pending = None if labeller is None else (x, labeller.pending(len(held)))
        if motion is not None and target is not None:
            # The plant is taken to have moved as the reference did, since it was measured.
            now = jnp.concatenate([target.position, target.velocity])[: len(x)]
            motion, then = shift(jnp.where(k == 0, now, motion), now)
            x += now - then
        assert label is not None
        labelled &= learning
        control, action = self.controller.step(
            control, Observation(t, x, target, label, labelled, held, window, pending)
        )
        asked = jnp.atleast_1d(jnp.asarray(action.u, x.dtype))
        if asked.shape != held.shape:
            raise ValueError(
                f"The controller's input has shape {asked.shape}, but the model's `input_size` is "
                f"{len(held)}. Give one entry an actuator, or override that method."
            )
        u = self.model.saturate(asked)
        prediction = jnp.broadcast_to(jnp.asarray(action.prediction, x.dtype), learned.shape)
        # The count stops, and does not wrap, if a robot outlasts it.
        k += k < jnp.iinfo(k.dtype).max
        state = LoopState(k, control, aim, u, prediction - action.correction, labeller, motion)
        return state, Command(u, asked, prediction, target, label, labelled, action.report)

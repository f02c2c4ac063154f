"""The tube around a flight that has not been flown."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from surefoot._inputs import setting
from surefoot._trees import jit, replace
from surefoot.controllers.composite import CompositeController
from surefoot.controllers.references import Target, Trajectory
from surefoot.learners.base import AbstractLearner
from surefoot.learners.online import AbstractOnlineLearner
from surefoot.plants.mechanical import Mechanical
from surefoot.safety import sampled
from surefoot.safety.energy import energy_tube
from surefoot.safety.flight import Flight
from surefoot.safety.tube import Assumptions, Tube
from surefoot.simulation.grid import Grid

Kind = Literal["tight", "ball"]


def tube(
    model: Mechanical,
    controller: CompositeController,
    path: Trajectory | Callable[[Array], Any],
    x0: Any,
    *,
    dt: float,
    duration: float,
    assumptions: Assumptions | None = None,
    kind: Kind = "tight",
) -> Tube:
    """Where the flight along `path` can be, if the controller's learner is right about its error.

    The learner is used as it stands, so a guarantee needs `learn=False`. Without one, the
    disturbance must cover the whole residual.

    Args:
        model: the nominal dynamics.
        controller: has the gains and the learner.
        path: the desired position, `t -> q`.
        x0: the first state.
        dt: the sampling period.
        duration: a whole number of periods.
        assumptions: what else is known.
        kind: "tight" varies in time, and bounds positions and velocities apart. It can be a
            guarantee if M is constant and it and the gains are diagonal. "ball" is Theorem 2's.
    """
    x0 = setting(x0, "x0", ndim=1)
    check(model, controller, x0, assumptions, kind)
    reference = path if isinstance(path, Trajectory) else Trajectory(path)
    grid = Grid.of(dt, duration)
    return _tube(model, controller, reference, x0, assumptions or Assumptions(), grid, kind)


def check(model: Any, controller: Any, x0: Array, assumptions: Any, kind: str) -> None:
    if not isinstance(assumptions, Assumptions | None):
        raise ValueError(f"`assumptions` must be an `Assumptions`, not {assumptions!r}.")
    if not isinstance(model, Mechanical) or not isinstance(controller, CompositeController):
        raise ValueError("A tube needs a `Mechanical` model under a `CompositeController`.")
    if not isinstance(controller.element, AbstractLearner | None):
        raise ValueError("An adaptive law does not bound its error. Give the controller a learner.")
    if controller.observer is not None or controller.features is not None:
        raise ValueError("A tube needs a learner of the state alone: no `observer` or `features`.")
    if kind not in ("tight", "ball"):
        raise ValueError(f'A tube is "tight" or "ball", not {kind!r}.')
    n = model.residual_size(jnp.atleast_1d(x0))
    if jax.eval_shape(lambda q: model.input_matrix(q), x0[:n]).shape[-1] < n:
        raise ValueError("A tube needs an input for each degree of freedom.")


def desired(reference: Trajectory, x0: Array, times: Array) -> Target:
    return jax.vmap(lambda t: reference.step(reference.init(x0), t, 0.0)[1])(times)


def plan(flight: Flight, kind: Kind, within: Bool[Array, " samples"]) -> Tube:
    learner = flight.learner
    if isinstance(learner, AbstractOnlineLearner) and learner.layout is None:
        shaped = learner.reserve(0, flight.x0.shape, (flight.n,))
        flight = flight._replace(controller=replace(flight.controller, element=shaped))
    if kind == "tight" and sampled.applies(flight.model, flight.controller):
        return sampled.sampled_tube(flight)
    return energy_tube(flight, ball=kind == "ball", within=within)


@jit
def _tube(
    model: Mechanical,
    controller: CompositeController,
    reference: Trajectory,
    x0: Array,
    assumptions: Assumptions,
    grid: Grid,
    kind: Kind,
) -> Tube:
    targets = desired(reference, x0, grid.times)
    flight = Flight(model, controller, assumptions, targets, x0, grid.dt)
    return plan(flight, kind, jnp.ones(grid.steps + 1, bool))

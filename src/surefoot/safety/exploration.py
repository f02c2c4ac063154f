"""Safe exploration (the second paper's Algorithm 2): fly the best candidate whose tube is safe."""

import functools
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from surefoot._inputs import check_kind, random_key, setting, whole
from surefoot._trees import jit, replace
from surefoot.controllers.composite import CompositeController
from surefoot.learners.base import AbstractLearner
from surefoot.plants.plant import Plant
from surefoot.safety.planning import Kind, check
from surefoot.safety.pool import Pool
from surefoot.safety.records import Records
from surefoot.safety.sets import AbstractSafeSet, Region
from surefoot.safety.task import Task
from surefoot.safety.tube import Assumptions, Tube, until_first
from surefoot.simulation.grid import Grid
from surefoot.simulation.integration import prepared
from surefoot.simulation.rollout import Sample, rollout
from surefoot.status import Status, keep_first

_SIGNALS = "x", "u", "residual", "prediction", "label"


class Exploration(eqx.Module):
    """Every field but `learner` has a leading axis of episodes.

    An episode that flew nothing has the choice −1, the reward −∞, and NaN for its flight.
    """

    choice: Int[Array, " episodes"]
    """The candidate's index in the pool."""
    reward: Float[Array, " episodes"]
    status: Int[Array, " episodes"]
    tube: Tube = eqx.field(metadata={"tabled": False})
    margin: Float[Array, " episodes"]
    """The tube's least margin in the safe set."""
    flight: Sample = eqx.field(metadata={"tabled": False})
    flight_margin: Float[Array, " episodes"]
    violated: Bool[Array, " episodes"]
    left_tube: Bool[Array, " episodes"]
    saturated: Bool[Array, " episodes"]
    """Whether the input ever reached a limit."""
    learner: Any = eqx.field(metadata={"tabled": False})
    """The learner after the last flight."""


def explore(
    plant: Plant,
    controller: CompositeController,
    pool: Pool,
    safe_set: AbstractSafeSet,
    x0: Any,
    *,
    dt: float,
    episodes: int,
    key: PRNGKeyArray,
    assumptions: Assumptions | None = None,
    tube: Kind = "tight",
    label_every: int = 1,
    samples: tuple[Any, Any] | None = None,
    reckless: Any = False,
    solver: diffrax.AbstractSolver | None = None,
) -> Exploration:
    """Each episode, fly the best candidate whose tube is safe, and then learn from the flight.

    If none is safe, it flies none. If a flight refutes a guarantee, by its labels or by leaving its
    tube, it flies no more.

    Args:
        plant: the true system, with a `Mechanical` model.
        controller: has the gains and the learner, which learns only between flights.
        pool: the candidates, with their rewards and durations.
        safe_set: the states that a flight must stay in.
        x0: the first state of every flight, or None to start each on its path.
        dt: the sampling period.
        episodes: how many.
        key: draws the plant's noise.
        assumptions: what else is known. The bound on the disturbance defaults to the plant's.
        tube: "tight" or "ball", as for `surefoot.tube`.
        label_every: one sample in this many gives a label.
        samples: `(xs, ys)` that are known before the first flight.
        reckless: fly the best candidate whatever its tube, as a baseline.
        solver: as for `rollout`.
    """
    check_kind(plant, Plant, "plant")
    check_kind(pool, Pool, "pool")
    check_kind(safe_set, AbstractSafeSet, "safe_set")
    if plant.sensors is not None:
        raise ValueError("A tube assumes the exact state. Drop `sensors`, and give `label_noise`.")
    start = pool.first_state(0) if x0 is None else setting(x0, "x0", ndim=1)
    check(plant.model, controller, start, assumptions, tube)
    if not isinstance(controller.element, AbstractLearner):
        raise ValueError("Exploration needs a learner. Give the controller one.")
    assumptions = assumptions or Assumptions()
    if assumptions.disturbance is None:
        assumptions = replace(assumptions, disturbance=plant.disturbance)
    task = Task(
        plant,
        replace(controller, element=None, learn=False),
        pool,
        safe_set,
        None if x0 is None else start,
        assumptions,
        jnp.asarray(reckless, bool),
        Grid.of(dt, pool.longest, round_up=True),
        tube,
        whole(label_every, "label_every", at_least=1),
        prepared(solver),
    )
    episodes = whole(episodes, "episodes", at_least=1)
    room = episodes * (task.grid.steps // task.label_every + 1)
    usable = functools.partial(task.usable, controller.element.guaranteed)
    records = Records.start(controller.element, len(start), room, samples, usable)
    return _explore(
        task, records, controller.element.guaranteed, jax.random.split(random_key(key), episodes)
    )


@jit
def _explore(task: Task, records: Records, promised: Array, keys: PRNGKeyArray) -> Exploration:
    arrays, fixed = eqx.partition(records, eqx.is_array)
    grid = task.grid

    def episode(carry: tuple[Records, Array], key: PRNGKeyArray) -> tuple[tuple, Exploration]:
        arrays, health = carry
        records = eqx.combine(arrays, fixed)
        # The choice is discrete, and its search has no derivative.
        learner = eqx.combine(lax.stop_gradient(arrays), fixed).learner
        frozen = eqx.combine(lax.stop_gradient(eqx.filter(task, eqx.is_array)), task)
        index, tube, margin, flies = frozen.choose(learner, health == Status.OK)
        tube = task.checked(tube, learner)

        flight = task.flight(records.learner, index)
        trace = rollout(
            task.plant,
            flight.controller,
            task.pool.reference(index),
            flight.x0,
            dt=grid.dt,
            duration=grid.steps * grid.dt,
            key=key,
            solver=task.solver,
            record=("t", "target", "active", *_SIGNALS),
        ).trace
        within = task.within(index)
        active = flies & within & trace.active
        taken = trace.x, trace.label, active & task.usable(promised, trace.x)
        records = records.add(*(part[:: task.label_every] for part in taken))

        over = jax.vmap(lambda x: task.safe_set.ended(Region(x, 0 * x)))(trace.x)
        left_tube = (active & until_first(over) & ~tube.holds(trace.x)).any()
        refuted = (left_tube & tube.guaranteed & (margin > 0)) | (
            promised & ~records.learner.guaranteed
        )
        health = keep_first(health, refuted, Status.CONTRADICTED)
        health = keep_first(health, True, records.learner.status)
        status = keep_first(health, ~flies, Status.NO_SAFE_CHOICE)
        diverged = (active & ~jnp.isfinite(trace.x).all(1)).any()
        flight_margin = jnp.where(flies, task.flight_margin(trace, within), jnp.nan)
        lowest, highest = flight.model.input_limits or (-np.inf, np.inf)
        flown = {name: jnp.where(flies, getattr(trace, name), jnp.nan) for name in _SIGNALS}
        outcome = Exploration(
            choice=jnp.where(flies, index, -1),
            reward=jnp.where(flies, task.pool.rewards[index], -jnp.inf),
            status=jnp.where(diverged, jnp.int32(Status.DIVERGED), status),
            tube=tube,
            margin=margin,
            flight=trace._replace(active=active, **flown),
            flight_margin=flight_margin,
            violated=flight_margin <= 0,
            left_tube=left_tube,
            saturated=(active & ((trace.u <= lowest) | (trace.u >= highest)).any(1)).any(),
            learner=None,
        )
        return (eqx.filter(records, eqx.is_array), health), outcome

    health = keep_first(
        records.learner.status, promised & ~records.learner.guaranteed, Status.CONTRADICTED
    )
    (arrays, _), outcomes = lax.scan(episode, (arrays, health), keys)
    return replace(outcomes, learner=eqx.combine(arrays, fixed).finish())

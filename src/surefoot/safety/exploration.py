"""Safe exploration (the second paper's Algorithm 2): fly the best candidate whose tube is safe."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from surefoot._inputs import random_key, setting, whole
from surefoot._trees import jit, replace
from surefoot.controllers.composite import CompositeController
from surefoot.learners.base import AbstractLearner
from surefoot.plants.mechanical import Mechanical
from surefoot.plants.plant import Plant
from surefoot.safety.flight import Flight
from surefoot.safety.planning import Kind, check, desired, plan
from surefoot.safety.pool import Pool
from surefoot.safety.records import Records
from surefoot.safety.sets import AbstractSafeSet, Region
from surefoot.safety.tube import Assumptions, Tube
from surefoot.simulation.grid import Grid
from surefoot.simulation.integration import prepared
from surefoot.simulation.rollout import Sample, rollout
from surefoot.status import Status, keep_first

_TARGET_SAMPLES = 128
"""How many states of a candidate a learner is aimed at."""


class Exploration(eqx.Module):
    """Every field but `learner` has a leading axis of episodes.

    An episode that flew nothing has the choice −1, the reward −∞, and NaN for its flight.
    """

    choice: Int[Array, " episodes"]
    """The candidate's index in the pool."""
    reward: Float[Array, " episodes"]
    status: Int[Array, " episodes"]
    tube: Tube
    margin: Float[Array, " episodes"]
    """The tube's least margin in the safe set."""
    flight: Sample
    flight_margin: Float[Array, " episodes"]
    violated: Bool[Array, " episodes"]
    left_tube: Bool[Array, " episodes"]
    saturated: Bool[Array, " episodes"]
    learner: Any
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

    If none is safe, it flies none. If the learner's bounds were guaranteed and the data contradict
    them, it flies no more.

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
    for name, value, kind in (
        ("plant", plant, Plant),
        ("pool", pool, Pool),
        ("safe_set", safe_set, AbstractSafeSet),
    ):
        if not isinstance(value, kind):
            raise ValueError(f"`{name}` must be a {kind.__name__}, not {type(value).__name__}.")
    start = pool.first_state(0) if x0 is None else setting(x0, "x0", ndim=1)
    check(plant.model, controller, start, tube)
    if not isinstance(controller.element, AbstractLearner):
        raise ValueError("Exploration needs a learner. Give the controller one.")
    assumptions = assumptions or Assumptions()
    if assumptions.disturbance is None:
        assumptions = replace(assumptions, disturbance=plant.disturbance)
    task = _Task(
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
    records = Records.start(controller.element, len(start), room, samples)
    return _explore(task, records, jax.random.split(random_key(key), episodes))


class _Task(eqx.Module):
    plant: Plant
    controller: CompositeController
    pool: Pool
    safe_set: AbstractSafeSet
    x0: Array | None
    assumptions: Assumptions
    reckless: Array
    grid: Grid
    kind: Kind = eqx.field(static=True)
    label_every: int = eqx.field(static=True)
    solver: diffrax.AbstractSolver = eqx.field(static=True)

    def within(self, index: Array) -> Bool[Array, " samples"]:
        return self.grid.times < self.pool.durations[index] + self.grid.dt / 2

    def flight(self, learner: AbstractLearner, index: Array) -> Flight:
        """The candidate, with the learner aimed at it."""
        reference, model = self.pool.reference(index), self.plant.model
        assert isinstance(model, Mechanical)
        x0 = self.pool.first_state(index) if self.x0 is None else self.x0
        spread = desired(
            reference, x0, jnp.linspace(0, self.pool.durations[index], _TARGET_SAMPLES)
        )
        aimed = learner.for_target(jnp.concatenate([spread.position, spread.velocity], 1))
        targets = desired(reference, x0, self.grid.times)
        controller = replace(self.controller, element=aimed)
        return Flight(model, controller, self.assumptions, targets, x0, self.grid.dt)

    def choose(self, learner: AbstractLearner, trusted: Array) -> tuple[Array, Tube, Array, Array]:
        """Try the candidates, best first. Gives the last one tried, and whether it flies."""
        order = jnp.argsort(-self.pool.rewards, stable=True)

        def judge(rank: Array) -> tuple[Array, Tube, Array]:
            index = order[rank]
            tube = plan(self.flight(learner, index), self.kind, self.within(index))
            return rank + 1, tube, tube.margin(self.safe_set, self.within(index))

        def searching(state: tuple[Array, Tube, Array]) -> Array:
            tried, _, margin = state
            return (tried == 0) | (trusted & ~self.reckless & ~(margin > 0) & (tried < len(order)))

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(judge, jnp.int32(0)))
        tried, tube, margin = lax.while_loop(searching, lambda state: judge(state[0]), blank)
        return order[tried - 1], tube, margin, self.reckless | (trusted & (margin > 0))

    def flight_margin(self, trace: Sample, within: Array) -> Array:
        """The least margin at the samples, and at three instants within each period."""
        n, dt = trace.x.shape[1] // 2, self.grid.dt
        (q0, q1), (v0, v1) = ((part[:-1], part[1:]) for part in (trace.x[:, :n], trace.x[:, n:]))
        s = jnp.array([0.25, 0.5, 0.75])[:, None, None]
        # Hermite's cubic through the positions and velocities.
        q = q0 + s**2 * (3 - 2 * s) * (q1 - q0) + dt * s * (1 - s) * ((1 - s) * v0 - s * v1)
        between = jnp.concatenate([q, v0 + s * (v1 - v0)], -1).reshape(-1, 2 * n)
        counts = jnp.concatenate([within, jnp.tile((within & trace.active)[1:], 3)])
        states = jnp.concatenate([trace.x, between])
        margins = jax.vmap(lambda x: self.safe_set.margin(Region(x, jnp.zeros_like(x))))(states)
        margins = jnp.where(jnp.isfinite(states).all(1), margins, -jnp.inf)
        return margins.min(where=counts, initial=jnp.inf)


@jit
def _explore(task: _Task, records: Records, keys: PRNGKeyArray) -> Exploration:
    arrays, fixed = eqx.partition(records, eqx.is_array)
    promised, grid = records.learner.guaranteed, task.grid

    def episode(arrays: Records, key: PRNGKeyArray) -> tuple[Records, Exploration]:
        records = eqx.combine(arrays, fixed)
        # The choice is discrete, and its search has no derivative.
        learner = eqx.combine(lax.stop_gradient(arrays), fixed).learner
        status = keep_first(learner.status, promised & ~learner.guaranteed, Status.CONTRADICTED)
        frozen = eqx.combine(lax.stop_gradient(eqx.filter(task, eqx.is_array)), task)
        index, tube, margin, flies = frozen.choose(learner, status == Status.OK)

        flight = task.flight(records.learner, index)
        result = rollout(
            task.plant,
            flight.controller,
            task.pool.reference(index),
            flight.x0,
            dt=grid.dt,
            duration=grid.steps * grid.dt,
            key=key,
            solver=task.solver,
        )
        trace, within = result.trace, task.within(index)
        finite, active = jnp.isfinite(trace.x).all(1), flies & within & trace.active
        taken = (part[:: task.label_every] for part in (trace.x, trace.label, active & finite))
        records = records.add(*taken)

        status = keep_first(status, ~flies, Status.NO_SAFE_CHOICE)
        status = jnp.where((active & ~finite).any(), jnp.int32(Status.DIVERGED), status)
        flight_margin = jnp.where(flies, task.flight_margin(trace, within), jnp.nan)
        limits = flight.model.input_limits or (-np.inf, np.inf)
        at_limit = ((trace.u <= limits[0]) | (trace.u >= limits[1])).any(1)
        trace = trace._replace(active=active, x=jnp.where(flies, trace.x, jnp.nan))
        outcome = Exploration(
            choice=jnp.where(flies, index, -1),
            reward=jnp.where(flies, task.pool.rewards[index], -jnp.inf),
            status=status,
            tube=replace(tube, guaranteed=tube.guaranteed & (task.plant.process_noise is None)),
            margin=margin,
            flight=trace,
            flight_margin=flight_margin,
            violated=flight_margin <= 0,
            left_tube=(active & ~tube.holds(trace.x)).any(),
            saturated=(active & at_limit).any(),
            learner=None,
        )
        return eqx.filter(records, eqx.is_array), outcome

    arrays, outcomes = lax.scan(episode, arrays, keys)
    return replace(outcomes, learner=eqx.combine(arrays, fixed).finish())

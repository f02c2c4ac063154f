"""The parts of an episode: choosing a candidate, and judging its flight."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from surefoot._trees import replace
from surefoot.controllers.composite import CompositeController
from surefoot.learners.base import AbstractLearner
from surefoot.plants.mechanical import Mechanical
from surefoot.plants.plant import Plant
from surefoot.safety.flight import Flight
from surefoot.safety.planning import Kind, desired, plan
from surefoot.safety.pool import Pool
from surefoot.safety.sets import AbstractSafeSet, Region
from surefoot.safety.tube import Assumptions, Tube, until_first
from surefoot.simulation.grid import Grid
from surefoot.simulation.rollout import Sample

_TARGET_SAMPLES = 128
"""How many states of a candidate a learner is aimed at."""


class Task(eqx.Module):
    """All that stays the same from one episode to the next."""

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

    def usable(self, promised: Array, states: Array) -> Bool[Array, " n"]:
        """Which states' labels to learn. Outside the domain they could break a guarantee."""
        if self.assumptions.domain is None:
            return jnp.isfinite(states).all(1)
        inside = _margins(self.assumptions.domain, states) >= 0
        return jnp.isfinite(states).all(1) & (inside | ~promised)

    def checked(self, tube: Tube, learner: AbstractLearner) -> Tube:
        """The tube, with the checks that take the true plant."""
        plant, assumed = self.plant, self.assumptions.disturbance
        force, error, assumed = (
            jnp.zeros(()) if size is None else size
            for size in (plant.disturbance, plant.label_noise, assumed)
        )
        bounded = (force <= assumed).all() & (plant.process_noise is None)
        more = {
            "disturbance is bounded": bounded,
            "noise is bounded": learner.tolerates(force + error),
        }
        return replace(tube, checks={**tube.checks, **more})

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
        ended = within & jax.vmap(lambda x: self.safe_set.ended(Region(x, 0 * x)))(trace.x)
        within &= jnp.append(True, until_first(ended)[:-1])
        counts = jnp.concatenate([within, jnp.tile((within & trace.active)[1:], 3)])
        states = jnp.concatenate([trace.x, between])
        margins = jnp.where(jnp.isfinite(states).all(1), _margins(self.safe_set, states), -jnp.inf)
        # A flight that had to end in the safe set's way, and ended in another, hit something else.
        stopped = self.safe_set.must_end & (within & ~trace.active).any() & ~ended.any()
        return jnp.where(stopped, -jnp.inf, margins.min(where=counts, initial=jnp.inf))


def _margins(safe_set: AbstractSafeSet, states: Array) -> Array:
    return jax.vmap(lambda x: safe_set.margin(Region(x, jnp.zeros_like(x))))(states)

"""One run of a plant under a sampled controller."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from surefoot._inputs import check_kind, check_size, per_axis, random_key, setting
from surefoot._linalg import norm
from surefoot._trees import jit
from surefoot._xla import scan
from surefoot.controllers.base import AbstractController
from surefoot.controllers.loop import ControlLoop, LoopState, as_reference
from surefoot.controllers.references import AbstractReference, Target
from surefoot.plants.plant import Plant
from surefoot.plants.sensors import queue, shift
from surefoot.simulation.grid import Grid
from surefoot.simulation.integration import advance, locate, prepared
from surefoot.simulation.noise import Draw, Noise
from surefoot.status import Status


class Sample(NamedTuple):
    """The closed loop at one instant. A field that was not recorded is None."""

    t: Any = None
    x: Any = None
    u: Any = None
    target: Any = None
    residual: Any = None
    prediction: Any = None
    label: Any = None
    """The residual and the disturbance, as measured. With `Sensors`, the latest estimate."""
    active: Any = None
    """False once the plant's `until` has ended the run. The state then stays as it was."""
    measured: Any = None
    """The state as the controller got it."""
    report: Any = None
    """Whatever else the controller's action held."""


class Metrics(NamedTuple):
    """Integrals over the run, each of a 2-norm. All are infinite if the run diverged."""

    position_error: Float[Array, ""]
    velocity_error: Float[Array, ""]
    prediction_error: Float[Array, ""]
    control_effort: Float[Array, ""]


class Rollout(eqx.Module):
    """The result of a run."""

    trace: PyTree
    """What `record` asked for, with a leading axis of samples."""
    metrics: Metrics
    final_time: Float[Array, ""]
    """The duration, or the instant at which the plant's `until` ended the run."""
    final_state: Float[Array, " state"]
    ended: Bool[Array, ""]
    """Whether `until` ended the run. Its metrics then cover less time than another run's."""
    saturated: Bool[Array, ""]
    """Whether the input was ever clipped."""
    learner: Any = eqx.field(metadata={"tabled": False})
    """The adaptive element at the end, ready to predict or to start another run."""
    status: Int[Array, ""]


Record = Callable[[Sample], PyTree] | Sequence[str] | None


def rollout(
    plant: Plant,
    controller: AbstractController,
    reference: AbstractReference | Callable[[Array], Any] | None,
    x0: Any,
    *,
    dt: float,
    duration: float,
    key: PRNGKeyArray | None = None,
    solver: diffrax.AbstractSolver | None = None,
    record: Record = Sample._fields,
    state_limit: Any = math.inf,
) -> Rollout:
    """Run the closed loop from `x0`, sampling at 0, dt, …, duration and holding each input.

    Args:
        plant: the true system.
        controller: is given the plant's nominal model, and what its sensors tell.
        reference: a reference, a desired position (`t -> q`, or a constant), or None.
        x0: the first state.
        dt: the sampling period.
        duration: a whole number of periods.
        key: draws the noise, if the plant has any.
        solver: a one-step diffrax solver, which takes one step a period. The default is `Tsit5`.
        record: the names of the fields of `Sample` to keep, a function of a `Sample`, or None.
        state_limit: a run has diverged once its state is this large in size, or not finite.
    """
    check_kind(plant, Plant, "plant")
    check_kind(controller, AbstractController, "controller")
    if key is None and plant.is_random:
        raise ValueError("This plant has noise, so `rollout` needs a `key`.")
    if record is not None and not callable(record):
        record = (record,) if isinstance(record, str) else tuple(record)
        if unknown := [name for name in record if name not in Sample._fields]:
            raise ValueError(f"Cannot record {unknown}. Choose from {list(Sample._fields)}.")
    grid = Grid.of(dt, duration)
    lags = None if plant.sensors is None else plant.sensors.lags(grid.dt)
    return _rollout(
        plant,
        ControlLoop(plant.model, controller, as_reference(reference), grid.dt, lags),
        jnp.atleast_1d(setting(x0, "x0", ndim=1)),
        None if key is None else random_key(key),
        setting(state_limit, "state_limit", above=0, ndim=1, infinite=True),
        _Schedule(grid, prepared(solver), record),
    )


class _Schedule(eqx.Module):
    grid: Grid
    solver: diffrax.AbstractSolver = eqx.field(static=True)
    record: Record

    def keep(self, sample: Sample) -> PyTree:
        if self.record is None:
            return None
        if callable(self.record):
            return self.record(sample)
        return Sample(**{name: getattr(sample, name) for name in self.record})


class _Carry(NamedTuple):
    x: Array
    loop: LoopState
    wires: tuple[Array, Array]
    """The states and the inputs that are on their way."""
    noise: Noise
    label: Array
    active: Array
    end_time: Array
    saturated: Array
    totals: Array
    lost: Array
    """What rounding has dropped from `totals` (Kahan), so that long runs sum correctly."""


def _costs(sample: Sample) -> Array:
    target: Target | None = sample.target
    tracking = [jnp.zeros(()), jnp.zeros(())]
    if target is not None:
        n = len(target.position)
        tracking[0] = norm(target.position - sample.x[:n])
        if len(sample.x) > n:
            tracking[1] = norm(target.velocity - sample.x[n:])
    return jnp.stack([*tracking, norm(sample.prediction - sample.residual), norm(sample.u)])


def _period(
    plant: Plant, schedule: _Schedule, t: Array, x: Array, u: Array, draw: Draw
) -> tuple[Array, Any, Any]:
    """The state after a period, how long the period lasted, and whether it ended the run."""

    def state_after(span: Array | float) -> Array:
        def field(elapsed: Array, x: Array) -> Array:
            return plant.vector_field(t + elapsed, x, u, draw.disturbance)

        return advance(schedule.solver, field, x, span)

    after = state_after(schedule.grid.dt) + draw.kick
    if plant.until is None:
        return after, schedule.grid.dt, np.False_
    ends = (plant.clearance(x) > 0) & (plant.clearance(after) <= 0)
    span, after = lax.cond(
        ends,
        lambda: locate(plant.clearance, state_after, x, after, schedule.grid.dt),
        lambda: (jnp.full((), schedule.grid.dt, float), after),
    )
    return after, span, ends


@jit
def _rollout(
    plant: Plant,
    loop: ControlLoop,
    x0: Array,
    key: Array | None,
    limit: Array,
    schedule: _Schedule,
) -> Rollout:
    dt, steps = schedule.grid.dt, schedule.grid.steps
    limit = per_axis(limit, len(x0), "state_limit", "state")
    # Whatever is not an array, such as a user's function, stays out of the loop's carry.
    first, fixed = eqx.partition(loop.init(x0, steps), eqx.is_array)
    delay, input_delay = (loop.lags.delay, loop.lags.input_delay) if loop.lags else (0, 0)

    def step(now: _Carry, _: None) -> tuple[_Carry, PyTree]:
        k, x, active = now.loop.k, now.x, now.active
        t = k.astype(x.dtype) * dt
        noise, draw = now.noise.step(plant, key, k)
        states, late = shift(now.wires[0], x)
        measured = late if plant.sensor_noise is None else late + draw.sensor_error
        state, command = loop.step(
            eqx.combine(now.loop, fixed), measured, now.label, learning=active
        )
        inputs, u = shift(now.wires[1], command.u)
        residual = plant.residual(t, x, u)
        if plant.sensors is None:
            label = residual + draw.disturbance + draw.label_error
        else:
            label = jnp.where(command.labelled, command.label, now.label)
        sample = Sample(
            t,
            x,
            u,
            command.target,
            residual,
            command.prediction,
            label,
            active,
            measured,
            command.report,
        )

        after, span, ends = _period(plant, schedule, t, x, u, draw)
        after = jnp.where((jnp.abs(after) < limit).all(), after, jnp.nan)
        # The last sample only closes the record: no period follows it.
        moves = active & (k < steps)
        cost = jnp.where(moves, span * _costs(sample), 0) - now.lost
        totals = now.totals + cost
        then = _Carry(
            x=jnp.where(moves, after, x),
            loop=eqx.filter(state, eqx.is_array),
            wires=(states, inputs),
            noise=noise,
            label=label,
            active=active & ~ends,
            end_time=jnp.where(moves & ends, t + span, now.end_time),
            saturated=now.saturated | (moves & (jnp.abs(command.u - command.asked) > 0).any()),
            totals=totals,
            lost=(totals - now.totals) - cost,
        )
        return then, schedule.keep(sample)

    active = plant.clearance(x0) > 0
    start = _Carry(
        x=x0,
        loop=first,
        wires=(queue(x0, delay), queue(plant.model.saturate(first.u), input_delay)),
        noise=Noise.blank(plant, x0),
        label=jnp.zeros(plant.model.residual_size(x0)),
        active=active,
        end_time=jnp.where(active, jnp.full((), steps * dt, float), 0),
        saturated=jnp.array(False),
        totals=jnp.zeros(4),
        lost=jnp.zeros(4),
    )
    end, trace = scan(step, start, None, steps + 1)
    check_size(trace, "The trace", "Choose less to `record`, or a shorter run.")
    control = eqx.combine(end.loop, fixed).control
    diverged = ~jnp.isfinite(end.x).all()
    return Rollout(
        trace=trace,
        metrics=Metrics(*jnp.where(diverged | jnp.isnan(end.totals), jnp.inf, end.totals)),
        final_time=end.end_time,
        final_state=end.x,
        ended=~end.active & ~diverged,
        saturated=end.saturated,
        learner=loop.controller.learner(control),
        status=jnp.where(diverged, jnp.int32(Status.DIVERGED), loop.controller.status(control)),
    )

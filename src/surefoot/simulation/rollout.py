"""One run of a plant under a sampled controller."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from surefoot._inputs import per_axis, random_key, setting
from surefoot._linalg import norm
from surefoot._trees import is_traced, jit
from surefoot._xla import rarely, sequential
from surefoot.controllers.base import AbstractController, Observation
from surefoot.controllers.references import AbstractReference, Target, Trajectory
from surefoot.plants.plant import Plant
from surefoot.simulation.integration import advance, prepared
from surefoot.status import Status

_NOISE_CHUNK = 256
"""Steps of noise drawn at once. One at a time costs ten times as much."""


class Sample(NamedTuple):
    """The closed loop at one instant. A field that was not recorded is None."""

    t: Any = None
    x: Any = None
    u: Any = None
    target: Any = None
    residual: Any = None
    prediction: Any = None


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
    final_state: Float[Array, " state"]
    learner: Any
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
        controller: is given the plant's nominal model, and each residual one sample late.
        reference: a reference, a desired position `t -> q`, or None if the controller needs none.
        x0: the first state.
        dt: the sampling period.
        duration: a whole number of periods.
        key: draws the process noise, if the plant has any.
        solver: any diffrax solver, which takes one step a period. The default is `Tsit5`.
        record: the names of the fields of `Sample` to keep, a function of a `Sample`, or None.
        state_limit: a run has diverged once its state is this large in size, or not finite.
    """
    for name, value, kind in (
        ("plant", plant, Plant),
        ("controller", controller, AbstractController),
    ):
        if not isinstance(value, kind):
            raise ValueError(f"`{name}` must be a {kind.__name__}, not {type(value).__name__}.")
    if reference is not None and not isinstance(reference, AbstractReference):
        reference = Trajectory(reference)
    if key is None and plant.process_noise is not None:
        raise ValueError("This plant has process noise, so `rollout` needs a `key`.")
    if record is not None and not callable(record):
        record = (record,) if isinstance(record, str) else tuple(record)
        if unknown := [name for name in record if name not in Sample._fields]:
            raise ValueError(f"Cannot record {unknown}. Choose from {list(Sample._fields)}.")
    return _rollout(
        plant,
        controller,
        reference,
        jnp.atleast_1d(setting(x0, "x0", ndim=1)),
        None if key is None else random_key(key),
        setting(state_limit, "state_limit", above=0, ndim=1, infinite=True),
        _Schedule.of(dt, duration, solver, record),
    )


class _Schedule(eqx.Module):
    dt: float = eqx.field(static=True)
    steps: int = eqx.field(static=True)
    solver: diffrax.AbstractSolver = eqx.field(static=True)
    record: Record

    @classmethod
    def of(cls, dt: Any, duration: Any, solver: Any, record: Record) -> "_Schedule":
        if is_traced((dt, duration)):
            raise ValueError("`dt` and `duration` fix the number of samples, so cannot be traced.")
        setting(dt, "dt", above=0)
        setting(duration, "duration", above=0)
        steps = round(periods := float(duration) / float(dt))
        if not math.isclose(periods, steps, rel_tol=1e-6):
            raise ValueError(
                f"`duration` must be a whole number of periods, but {duration} / {dt} is "
                f"{periods:.6g}. The next that is, is {math.ceil(periods) * float(dt):.10g}."
            )
        if steps >= 2**31 - 1:
            raise ValueError(f"A run has at most 2³¹ − 2 steps, but this one has {steps:,}.")
        return cls(float(dt), steps, prepared(solver), record)

    def keep(self, sample: Sample) -> PyTree:
        if self.record is None:
            return None
        if callable(self.record):
            return self.record(sample)
        return Sample(**{name: getattr(sample, name) for name in self.record})


class _Carry(NamedTuple):
    x: Array
    control: PyTree
    aim: PyTree
    label: Array
    totals: Array
    lost: Array
    """What rounding has dropped from `totals` (Kahan), so that long runs sum correctly."""
    noise: Any


def _draw(state: tuple[Array, Array, Array], needed: Array) -> tuple[Array, Array, Array]:
    draws, key, chunk = state
    fresh = jax.random.normal(jax.random.fold_in(key, chunk), draws.shape, draws.dtype)
    return jnp.where(needed, fresh, draws), key, chunk


def _costs(sample: Sample) -> Array:
    target: Target | None = sample.target
    tracking = [jnp.zeros(()), jnp.zeros(())]
    if target is not None:
        n = len(target.position)
        tracking = [norm(target.position - sample.x[:n]), norm(target.velocity - sample.x[n:])]
    return jnp.stack([*tracking, norm(sample.prediction - sample.residual), norm(sample.u)])


@jit
def _rollout(
    plant: Plant,
    controller: AbstractController,
    reference: AbstractReference | None,
    x0: Array,
    key: Array | None,
    limit: Array,
    schedule: _Schedule,
) -> Rollout:
    dt, steps = schedule.dt, schedule.steps
    limit = per_axis(limit, len(x0), "state_limit", "state")
    # Whatever is not an array, such as a user's function, stays out of the loop's carry.
    control, fixed = eqx.partition(controller.init(plant.model, x0, dt, steps), eqx.is_array)

    def step(carry: _Carry, k: Array) -> tuple[_Carry, PyTree]:
        x, control, aim, label, totals, lost, noise = carry
        t, target = k.astype(x.dtype) * dt, None
        if reference is not None:
            aim, target = reference.step(aim, t, dt)
        observation = Observation(t, x, target, label, k > 0)
        control, (u, prediction) = controller.step(eqx.combine(control, fixed), observation)
        sample = Sample(t, x, u, target, plant.residual(t, x, u), prediction)

        after = advance(schedule.solver, plant, t, dt, x, u)
        if plant.process_noise is not None and key is not None:
            chunk, slot = lax.div(k, jnp.int32(_NOISE_CHUNK)), k & (_NOISE_CHUNK - 1)
            noise, *_ = rarely(slot == 0, _draw, (noise, key, chunk))
            draw = lax.dynamic_slice_in_dim(noise, slot * len(x), len(x))
            after += per_axis(plant.process_noise, len(x), "process_noise", "state") * draw
        after = jnp.where((jnp.abs(after) < limit).all(), after, jnp.nan)

        # The last sample only closes the record: no period follows it.
        cost = jnp.where(k < steps, dt * _costs(sample), 0) - lost
        summed = totals + cost
        carry = _Carry(
            jnp.where(k < steps, after, x),
            eqx.filter(control, eqx.is_array),
            aim,
            sample.residual,
            summed,
            (summed - totals) - cost,
            noise,
        )
        return carry, schedule.keep(sample)

    def run() -> tuple[_Carry, PyTree]:
        start = _Carry(
            x0,
            control,
            None if reference is None else reference.init(x0),
            jnp.zeros(plant.model.residual_size(x0)),
            jnp.zeros(4),
            jnp.zeros(4),
            None if plant.process_noise is None else jnp.zeros(_NOISE_CHUNK * len(x0)),
        )

        def counted(carry: tuple[Array, _Carry], _: None) -> tuple[tuple[Array, _Carry], PyTree]:
            state, kept = step(carry[1], carry[0])
            return (carry[0] + 1, state), kept

        (_, end), trace = lax.scan(counted, (jnp.int32(0), start), length=steps + 1)
        return end, trace

    end, trace = sequential(run)
    control = eqx.combine(end.control, fixed)
    diverged = ~jnp.isfinite(end.x).all()
    return Rollout(
        trace,
        Metrics(*jnp.where(diverged | jnp.isnan(end.totals), jnp.inf, end.totals)),
        end.x,
        controller.learner(control),
        jnp.where(diverged, jnp.int32(Status.DIVERGED), controller.status(control)),
    )

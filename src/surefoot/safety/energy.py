"""Tubes for any mechanical plant, from the decay of W = √(sᵀMs).

    Ẇ ≤ −(λmin(K) / λmax(M)) W + ε / √λmin(M)        d‖e‖/dt ≤ −λmin(Λ) ‖e‖ + ‖s‖

That is exact in continuous time. The effect of holding the input, and the input's range, come from
the control law linearised about the desired path, so these tubes are estimates.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from surefoot._linalg import dense, dot, matrix, norm, root, times
from surefoot._xla import sequential
from surefoot.safety.sets import Region
from surefoot.safety.tube import Flight, Tube


class _Spectrum(NamedTuple):
    least: Float[Array, ""]
    most: Float[Array, ""]


def _spectrum(matrices: Float[Array, "*batch n n"]) -> _Spectrum:
    values = matrices if matrices.shape[-1] == 1 else jnp.linalg.eigvalsh(matrices)
    return _Spectrum(values.min(), values.max())


def _relax(value: Array, rate: Array, goal: Array, dt: float) -> Array:
    return value + (value - goal) * jnp.expm1(-rate * dt)


def energy_tube(flight: Flight, *, ball: bool, within: Bool[Array, " samples"]) -> Tube:
    """Separate bounds on ‖e‖ and ‖ė‖ that vary in time, or Theorem 2's ball for the worst error."""
    model, controller, assumptions, targets, x0, dt = flight
    n = flight.n
    centre = jnp.concatenate([targets.position, targets.velocity], 1)
    inertia = _spectrum(jax.vmap(lambda q: dense(model.inertia(q)))(targets.position))
    if assumptions.inertia is not None:
        inertia = _Spectrum(*(side.reshape(()) for side in assumptions.inertia))
    k = _spectrum(dense(matrix(controller.k, n, "k")))
    slope = _spectrum(dense(matrix(controller.slope, n, "slope")))
    rate, light = k.least / inertia.most, jnp.sqrt(inertia.least)

    def change(rows: Array) -> Array:
        """How much each row changes over its period. The last has none."""
        return jnp.diff(rows, axis=0, append=rows[-1:])

    estimate, error = flight.expected(centre)
    force = jax.vmap(controller.force, (None, 0, 0))(model, centre, targets)
    gains = jnp.abs(jax.vmap(jax.jacfwd(controller.force, 1), (None, 0, 0))(model, centre, targets))
    stride = change(centre)
    held = jnp.abs(change(force)) + jax.vmap(flight.drift)(jnp.abs(stride)) + flight.disturbance

    def radius_of(w: Array, e: Array) -> Float[Array, " 2*n"]:
        return jnp.repeat(jnp.stack([e, w / light + slope.most * e]), n)

    def step(state: tuple[Array, Array], now: tuple[Array, Array, Array]) -> tuple[tuple, tuple]:
        (w, e), (error, held, gains) = state, now
        radius = radius_of(w, e)
        epsilon = jnp.zeros(())
        if not ball:
            error = flight.error_over(error, radius)
            push = (k.most * w / light + norm(error + held)) / inertia.least + slope.most * radius[
                -1
            ]
            stray = dt * jnp.repeat(jnp.stack([radius[-1], push]), n)
            epsilon = norm(error + held + dot(gains, stray) + flight.drift(stray))
        later = _relax(w, rate, epsilon / (light * rate), dt)
        peak = jnp.maximum(w, later)
        farther = _relax(e, slope.least, peak / (light * slope.least), dt)
        return (later, farther), (radius, radius_of(peak, jnp.maximum(e, farther)), error)

    s = controller.composite_error(x0, jax.tree.map(lambda rows: rows[0], targets))
    start = root(dot(s, times(model.inertia(x0[:n]), s))), norm(x0[:n] - centre[0, :n])
    _, (radius, reach, error) = sequential(lambda: lax.scan(step, start, (error, held, gains)))

    box, half = radius, jnp.abs(stride) / 2
    if ball:
        # The bounds are linear, so the worst error's share adds to what is left of the first state's.
        worst = jax.vmap(norm)(error + held).max(where=within, initial=0) / (light * rate)
        settled = radius_of(worst, worst / (light * slope.least))
        box = radius + settled
        radius, reach, half = (
            jnp.broadcast_to(jax.vmap(norm)(part)[:, None], centre.shape)
            for part in (box[:, ::n], (reach + settled)[:, ::n], half)
        )
    pad = 16 * jnp.finfo(x0.dtype).eps * jnp.abs(centre).max(where=within[:, None], initial=0)
    middle, radius, reach = centre + stride / 2, radius + pad, reach + half + pad

    def is_valid(x: Array, box: Array, middle: Array, reach: Array, *rest: Array) -> Array:
        force, gains, estimate = rest
        return flight.is_valid(
            x, box, Region(middle, reach, ball), force, dot(gains, box), estimate
        )

    valid = jax.vmap(is_valid)(centre, box, middle, reach, force, gains, estimate)
    return Tube(centre, radius, middle, reach, error, valid, jnp.array(False), ball)

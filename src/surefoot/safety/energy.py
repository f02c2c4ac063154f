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

from surefoot._linalg import dense, dot, matrix, norm, root, solve, times
from surefoot._xla import sequential
from surefoot.safety.flight import Flight
from surefoot.safety.tube import Tube


class _Spectrum(NamedTuple):
    least: Float[Array, ""]
    most: Float[Array, ""]


def _spectrum(matrices: Float[Array, "*batch n n"]) -> _Spectrum:
    values = matrices if matrices.shape[-1] == 1 else jnp.linalg.eigvalsh(matrices)
    return _Spectrum(values.min(), values.max())


def _size(a: Float[Array, "n n"]) -> Float[Array, ""]:
    """A bound on the spectral norm of a matrix with no negative entry."""
    return root(a.sum(0).max() * a.sum(1).max())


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
    gains = jax.vmap(jax.jacfwd(controller.force, 1), (None, 0, 0))(model, centre, targets)
    # How much the force that is asked for changes with an impulse.
    recoil = jax.vmap(jax.vmap(solve, (None, 0)))(
        jax.vmap(model.inertia)(centre[:, :n]), gains[..., n:]
    )
    gains, recoil = jnp.abs(gains), dt * jax.vmap(_size)(jnp.abs(recoil))
    stride = change(centre)
    held = jnp.abs(change(force)) + jax.vmap(flight.drift)(jnp.abs(stride))

    def radius_of(w: Array, e: Array) -> Float[Array, " 2*n"]:
        return jnp.repeat(jnp.stack([e, w / light + slope.most * e]), n)

    def advance(w: Array, e: Array, epsilon: Array, rate: Array = rate) -> tuple[tuple, Array]:
        """The bounds on W and ‖e‖ a period on, and the radius that holds until then."""
        later = jnp.where(rate > 0, _relax(w, rate, epsilon / (light * rate), dt), jnp.inf)
        peak = jnp.maximum(w, later)
        farther = _relax(e, slope.least, peak / (light * slope.least), dt)
        return (later, farther), radius_of(peak, jnp.maximum(e, farther))

    def step(state: tuple[Array, Array], now: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (w, e), (error, held, gains, recoil) = state, now
        radius = radius_of(w, e)
        error = flight.error_over(error, radius)
        epsilon, damping = norm(error + flight.disturbance + held), k.least
        if not ball:
            # Within the period the flight also strays from the path, unseen by the held input, at
            # ‖ė‖ ≤ ‖s‖ + Λ‖e‖ and ‖ë‖ ≤ (K‖s‖ + ε) / M + Λ‖ė‖. What grows with ‖s‖ eats into K.
            by_rate = dt * (_size(gains[:, :n]) + _size(gains[:, n:]) * slope.most)
            push = (k.most * w / light + epsilon) / inertia.least + slope.most * radius[-1]
            drift = norm(flight.drift(dt * jnp.repeat(jnp.stack([radius[-1], push]), n)))
            damping -= by_rate + recoil * k.most
            epsilon += by_rate * slope.most * e + recoil * epsilon + drift
        state, reach = advance(w, e, epsilon, damping / inertia.most)
        return state, (radius, reach, error)

    s = controller.composite_error(x0, jax.tree.map(lambda rows: rows[0], targets))
    start = root(dot(s, times(model.inertia(x0[:n]), s))), norm(x0[:n] - centre[0, :n])
    _, (radius, reach, error) = sequential(
        lambda: lax.scan(step, start, (error, held, gains, recoil))
    )
    middle, half = centre + stride / 2, jnp.abs(stride) / 2
    leeway = jax.vmap(dot)(gains, radius)
    reach += half
    met = jax.vmap(flight.conditions)(centre, radius, middle, reach, force, leeway, estimate)

    if ball:
        # The bounds are linear, so γε adds to the effects of the first state and of the hold.
        epsilon = jax.vmap(norm)(error + flight.disturbance).max(where=within, initial=0)
        worst, holds = epsilon / (light * rate), jax.vmap(norm)(held)
        _, known = sequential(lambda: lax.scan(lambda s, hold: advance(*s, hold), start, holds))
        box = known + radius_of(worst, worst / (light * slope.least))
        radius = jnp.broadcast_to(jax.vmap(norm)(box[:, ::n])[:, None], centre.shape)
        reach = radius + jax.vmap(norm)(half)[:, None]
    checks = {**flight.checks(), "loop is linear": jnp.array(False)}
    pad = 16 * jnp.finfo(x0.dtype).eps * jnp.abs(centre).max(where=within[:, None], initial=0)
    return Tube(centre, radius + pad, middle, reach + pad, error, met, checks, ball)

"""The certified tube: the exact response of the sampled loop to the worst errors.

It needs a constant diagonal M and diagonal gains, which make each axis a linear loop of its own.
`docs/guarantee.md` has the proof.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from surefoot._linalg import dense, matrix
from surefoot._xla import sequential
from surefoot.controllers.composite import CompositeController
from surefoot.plants.mechanical import Mechanical
from surefoot.safety.flight import Flight
from surefoot.safety.tube import Tube


def applies(model: Mechanical, controller: CompositeController) -> bool:
    if callable(model.mass) or callable(model.actuation) or model.coriolis is not None:
        return False
    return all(a.ndim < 2 or len(a) == 1 for a in (model.mass, controller.k, controller.slope))


def _held(q: Array, v: Array, a: Array, dt: float) -> tuple[Array, Array]:
    return q + dt * v + dt**2 / 2 * a, v + dt * a


def sampled_tube(flight: Flight) -> Tube:
    model, controller, _, targets, x0, dt = flight
    n, samples = flight.n, len(targets.position)
    mass, k, slope = (
        matrix(value, n, name).reshape(n)
        for name, value in (("mass", model.mass), ("k", controller.k), ("slope", controller.slope))
    )
    stiffness, damping = k * slope / mass, slope + k / mass

    def follow(state: tuple[Array, Array], lead: Array) -> tuple[tuple[Array, Array], Array]:
        q, v = state
        a = lead - stiffness * q - damping * v
        return _held(q, v, a, dt), jnp.stack([q, v, a])

    def run(q: Array, v: Array, leads: Array) -> Float[Array, "samples 3 n"]:
        """The loop's position, velocity and acceleration when it makes no error."""
        return sequential(lambda: lax.scan(follow, (q, v), leads)[1])

    leads = targets.acceleration + stiffness * targets.position + damping * targets.velocity
    motion = run(x0[:n], x0[n:], leads)
    centre = motion[:, :2].reshape(samples, 2 * n)
    estimate, error = flight.expected(centre)

    # An error at the end of a period, or at its start, bounds one at any instant within it.
    late, early = (run(jnp.full(n, q), jnp.ones(n), 0 * leads) for q in (0.0, dt))
    response = (dt * (jnp.abs(late) + jnp.abs(early)) / 2).transpose(1, 2, 0)
    delayed = jnp.pad(response, ((0, 0), (0, 0), (samples, 0)))
    gravity_slope, bounded = _gravity_slope(flight, motion[:, 0])
    # Rounding in the centre line and in the sums must not cost the guarantee.
    memory = 1 / jnp.minimum(dt * jnp.minimum(slope, k / mass), 1)
    pad_q, pad_v, pad_a = 16 * jnp.finfo(x0.dtype).eps * memory * jnp.abs(motion).max(0)
    pad_v += pad_q * stiffness / damping
    pad = jnp.stack([pad_q, pad_v, pad_a + stiffness * pad_q + damping * pad_v])

    def pulled(offsets: Array) -> Array:
        return (gravity_slope * offsets).sum(1)

    def widen(radii: Array, now: tuple[Array, Array, Array]) -> tuple[Array, tuple]:
        index, (_, v, a), error = now
        r_q, r_v, r_a = here = lax.dynamic_index_in_dim(radii, index, 2, keepdims=False) + pad
        error = flight.error_over(error, jnp.concatenate([r_q, r_v]))

        def miss(guess: Array) -> Array:
            """The most that the acceleration misses by, if it misses by no more than `guess`."""
            push = jnp.abs(a) + r_a + guess
            moved, _ = _held(0 * v, jnp.abs(v) + r_v, push, dt)
            drift = flight.drift(jnp.concatenate([moved, dt * push]))
            return (error + flight.disturbance + drift + pulled(moved)) / mass

        guess = 2 * miss(0 * v)
        first = miss(guess)
        epsilon = jnp.where((first <= guess).all(), miss(first), jnp.inf)
        weights = lax.dynamic_slice_in_dim(delayed, samples - 1 - index, samples, 2)
        # The barrier makes the sum wait for the read above, which spares a copy.
        epsilon, here = lax.optimization_barrier((epsilon, here))
        return radii + weights * epsilon[:, None], (here, error, epsilon)

    steps = jnp.arange(samples), motion, error
    _, (radii, error, epsilon) = sequential(
        lambda: lax.scan(widen, jnp.zeros_like(response), steps)
    )

    def finish(motion: Array, radii: Array, epsilon: Array, estimate: Array) -> tuple:
        (q, v, a), (r_q, r_v, r_a) = motion, radii
        # Within the period the centre line runs along its chord, give or take its sag.
        start, end = jnp.concatenate([q, v]), jnp.concatenate(_held(q, v, a, dt))
        sag = jnp.concatenate([dt**2 / 8 * jnp.abs(a), 0 * a])
        grown = jnp.concatenate(_held(r_q, r_v, r_a + epsilon, dt))
        period = (start + end) / 2, jnp.abs(end - start) / 2 + sag + grown
        radius, force = jnp.concatenate([r_q, r_v]), mass * a + model.bias(start, v)
        met = flight.conditions(start, radius, *period, force, mass * r_a + pulled(r_q), estimate)
        return radius, *period, met

    radius, middle, reach, met = jax.vmap(finish)(motion, radii, epsilon, estimate)
    checks = {**flight.checks(), "loop is linear": jnp.array(True), "gravity is bounded": bounded}
    return Tube(centre, radius, middle, reach, error, met, checks)


def _gravity_slope(flight: Flight, path: Float[Array, "samples n"]) -> tuple[Array, Array]:
    """Bounds on the slopes of G, and whether they are known to hold off the path too."""
    n, given = flight.n, flight.assumptions.gravity_slope
    slopes = jax.jacfwd(lambda q: flight.model.bias(jnp.concatenate([q, 0 * q]), 0 * q))
    seen = jnp.abs(jax.vmap(slopes)(path)).max(0)
    if given is None:
        return seen, jnp.array(not callable(flight.model.gravity))
    given = dense(matrix(given, n, "gravity_slope")) if given.ndim else given
    return jnp.maximum(given, seen), (seen <= given * (1 + 1e-5)).all()

"""One period of a plant under a held input, by a diffrax solver."""

from collections.abc import Callable

import diffrax
import equinox as eqx
import jax.numpy as jnp
import optimistix as optx
from jax import lax
from jaxtyping import Array, Float

from surefoot._inputs import float_dtype
from surefoot._trees import replace, select


def prepared(solver: diffrax.AbstractSolver | None) -> diffrax.AbstractSolver:
    """The solver, with what `diffeqsolve` would otherwise have filled in."""
    solver = diffrax.Tsit5() if solver is None else solver
    if not isinstance(solver, diffrax.AbstractSolver):
        raise ValueError(f"`solver` must be one of diffrax's, such as `Tsit5()`, not {solver!r}.")
    if isinstance(solver, diffrax.LeapfrogMidpoint | diffrax.SemiImplicitEuler):
        raise ValueError(
            f"{type(solver).__name__} needs earlier steps or a split system, but each period "
            "starts afresh. Use a Runge–Kutta solver."
        )
    if isinstance(solver, diffrax.AbstractRungeKutta) and solver.scan_kind is None:
        # The default loop over the stages has no forward mode.
        solver = replace(solver, scan_kind="bounded")
    if isinstance(solver, diffrax.AbstractImplicitSolver) and not eqx.is_array_like(
        solver.root_finder.rtol
    ):
        # The default root finder borrows its tolerances, and counts on retrying with a short step.
        tolerance = 100 * float(jnp.finfo(float_dtype()).eps)
        solver = replace(solver, root_finder=optx.Newton(tolerance, tolerance))
    return solver


def advance(
    solver: diffrax.AbstractSolver,
    field: Callable[[Array, Array], Array],
    x: Float[Array, " state"],
    span: Float[Array, ""] | float,
) -> Float[Array, " state"]:
    """The state after `span` under ẋ = `field(elapsed, x)`, or NaN if the solver fails."""
    # Time counts from the sample, so that a late step is as long as an early one in float32.
    term = diffrax.ODETerm(lambda elapsed, x, _: field(jnp.asarray(elapsed), x))
    start, end = jnp.zeros((), x.dtype), jnp.asarray(span, x.dtype)
    # The input has jumped, so nothing that the solver kept from the last step still holds.
    fresh = solver.init(term, start, end, x, None)
    x, _, _, _, result = solver.step(term, start, end, x, None, fresh, made_jump=False)
    return jnp.where(result == diffrax.RESULTS.successful, x, jnp.nan)


def locate(
    level: Callable[[Array], Array],
    state_after: Callable[[Array], Array],
    before: Float[Array, " state"],
    after: Float[Array, " state"],
    dt: float,
) -> tuple[Float[Array, ""], Float[Array, " state"]]:
    """When in a period `level` reaches 0, and the state then, which is never short of it."""

    def halve(_: Array, bracket: tuple) -> tuple:
        early, late = bracket
        time = (early[0] + late[0]) / 2
        middle = time, state_after(time)
        return select(level(middle[1]) > 0, (middle, late), (early, middle))

    whole = (jnp.zeros(()), before), (jnp.full((), dt, float), after)
    (start, early), (end, late) = lax.fori_loop(0, 10, halve, whole)
    # Interpolating within the last bracket gives the crossing its derivative. Aiming a hair
    # past it keeps rounding from leaving the state short.
    share = jnp.minimum(1.001 * level(early) / (level(early) - level(late)), 1)
    x = early + share * (late - early)
    value = lax.stop_gradient(jnp.where(level(x) > 0, late, x))
    return start + share * (end - start), value + (x - lax.stop_gradient(x))

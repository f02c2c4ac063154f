"""One period of a plant under a held input, by a diffrax solver."""

import diffrax
import equinox as eqx
import jax.numpy as jnp
import optimistix as optx
from jaxtyping import Array, Float

from surefoot._inputs import float_dtype
from surefoot._trees import replace
from surefoot.plants.plant import Plant


def prepared(solver: diffrax.AbstractSolver | None) -> diffrax.AbstractSolver:
    """The solver, with what `diffeqsolve` would otherwise have filled in."""
    solver = diffrax.Tsit5() if solver is None else solver
    if not isinstance(solver, diffrax.AbstractSolver):
        raise ValueError(f"`solver` must be one of diffrax's, such as `Tsit5()`, not {solver!r}.")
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
    plant: Plant,
    t: Float[Array, ""],
    dt: float,
    x: Float[Array, " state"],
    u: Float[Array, " input"],
) -> Float[Array, " state"]:
    """The state at `t + dt`, or NaN if the solver fails."""
    # Time counts from the sample, so that a late step is as long as an early one in float32.
    term = diffrax.ODETerm(lambda elapsed, x, u: plant.vector_field(t + elapsed, x, u))
    start, end = jnp.zeros_like(t), jnp.full_like(t, dt)
    # The input has jumped, so nothing that the solver kept from the last step still holds.
    fresh = solver.init(term, start, end, x, u)
    x, _, _, _, result = solver.step(term, start, end, x, u, fresh, made_jump=False)
    return jnp.where(result == diffrax.RESULTS.successful, x, jnp.nan)

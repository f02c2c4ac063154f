"""Real sensing: noisy, late states, and labels that are estimated from them at 10 Hz."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import surefoot as sf
from surefoot.experiments import arm, quadrotor, wing_rock
from surefoot.experiments.wing_rock import DT, real_sensing

PLANTS = "wing", "arm", "quadrotor"


class Scenario(NamedTuple):
    """One trial's plant and task."""

    plant: sf.Plant
    controller: Callable[..., sf.AbstractController]
    """Takes a learner, and `MRAC`'s other options."""
    reference: Any
    x0: Array
    solver: diffrax.AbstractSolver
    lap: int
    """In samples."""
    laps: int
    axes: int
    """How many positions count in the error."""


def scenario(
    name: str, key: PRNGKeyArray, *, label_period: float = 0.1, repeats: bool = True
) -> Scenario:
    """If the path of the arm or the quadrotor never `repeats`, each axis keeps its own time."""
    if name == "wing":
        conditions = wing_rock.Conditions.draw(key)
        plant = wing_rock.plant(conditions, "real", label_period)
        lap = round(wing_rock.DURATION / DT)
        return Scenario(
            plant, sf.MRAC, wing_rock.reference(), conditions.x0, diffrax.Euler(), lap, 3, 1
        )
    system, n = {"arm": (arm, 2), "quadrotor": (quadrotor, 3)}[name]
    phase = jax.random.uniform(jax.random.fold_in(key, 2), maxval=2 * math.pi)

    def path(t: Array) -> Array:
        if repeats:
            return system.path(t + phase)
        times = t + phase + jnp.sin(jnp.array([0.37, 0.23]) * t) * jnp.array([1.5, 1.0])
        return jnp.append(system.path(times[0])[:1], system.path(times[1])[1:])

    x0 = jnp.concatenate(jax.jvp(path, (0.0,), (1.0,)))
    plant = system.plant(jax.random.fold_in(key, 0), **real_sensing(n, label_period))
    lap = round(2 * math.pi / DT)
    return Scenario(plant, system.controller, path, x0, diffrax.Heun(), lap, 8, 2)


def lap_errors(
    key: PRNGKeyArray, case: Scenario, learner: Any = None, **options: Any
) -> Float[Array, " laps"]:
    """The mean distance from the reference on each lap. It is infinite after a divergence."""

    def error(sample: sf.Sample) -> Array:
        return jnp.sqrt(((sample.x[: case.axes] - sample.target.position[: case.axes]) ** 2).sum())

    result = sf.rollout(
        case.plant,
        case.controller(learner, **options),
        case.reference,
        case.x0,
        dt=DT,
        duration=case.laps * case.lap * DT,
        key=jax.random.fold_in(key, 1),
        solver=case.solver,
        record=error,
    )
    errors = result.trace[:-1].reshape(case.laps, case.lap).mean(1)
    return jnp.where(jnp.isnan(errors), jnp.inf, errors)

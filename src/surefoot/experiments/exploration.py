"""What the two safe-exploration studies share: their learners, and one trial."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

import surefoot as sf

DT = 0.01
LABEL_EVERY = 5
EPISODES = 15
TRIALS = 100
LENGTH_SCALES = (0.1, 0.3, 1.0, 3.0, 10.0)
LEARNERS = ("robust", "gp", "lacki", "reckless", "ideal")

Variant = Literal["paper", "hard"]


class Task(eqx.Module):
    """A plant, and all that every learner is told about it."""

    model: sf.Mechanical
    draw_residual: Callable[[PRNGKeyArray], Callable[[Array], Array]]
    disturbance: float
    label_noise: float
    until: Callable[[Array], Array] | None
    k: float
    slope: float
    pool: sf.Pool
    scores: Float[Array, " candidates"]
    """Each candidate as the tables show it: an amplitude, or a landing time."""
    worst_score: float
    """What the summaries count for an episode that flew nothing."""
    safe_set: sf.AbstractSafeSet
    x0: tuple[float, float] | None
    residual_range: tuple[float, float]
    residual_slopes: tuple[float, float]
    gravity_slope: float
    top_speed: float
    """The range and the slopes hold up to this speed."""
    paper: tuple[float, float] | None
    """The paper's σ₀ and β, about a base mean of 0. With them comes its ball."""
    budget: int = eqx.field(static=True, default=100)
    """Of each Gaussian process."""

    def tube_for(self, learner: str) -> Literal["tight", "ball"]:
        """LACKI always has its certificate."""
        return "tight" if self.paper is None or learner in ("lacki", "reckless") else "ball"

    def gaussian(self) -> tuple[float, float, float]:
        """μ₀, σ₀ and β: the paper's, or else those that span the residual's range."""
        low, high = self.residual_range
        return (
            ((low + high) / 2, (high - low) / 4, 2.0) if self.paper is None else (0.0, *self.paper)
        )


def _learner(task: Task, family: str, length_scale: Array, truth: Any, key: Array) -> Any:
    mean, std, beta = task.gaussian()
    if family == "robust":
        return sf.RobustRegression(mean, std, key=key, beta=beta)
    if family == "gp":
        noise = jnp.hypot(task.disturbance, task.label_noise) / jnp.sqrt(3)
        options = {"signal_std": std, "prior_mean": mean, "beta": beta, "budget": task.budget}
        return sf.SparseGaussianProcess(length_scale, noise, **options)
    if family == "ideal":
        return sf.KnownFunction(truth)
    return sf.LACKI(
        task.disturbance + task.label_noise,
        lipschitz=1.0,
        adapt=False,
        norm=1,
        weights=task.residual_slopes,
        prior_bounds=task.residual_range,
    )


class Picture(NamedTuple):
    """A few episodes of one trial, thinned for drawing."""

    t: Float[Array, " samples"]
    desired: Float[Array, "shown samples 2"]
    centre: Float[Array, "shown samples 2"]
    radius: Float[Array, "shown samples 2"]
    actual: Float[Array, "shown samples 2"]
    true_model: Float[Array, "shown samples 2"]
    residual: Float[Array, " samples"]
    """The true residual along the last flight."""
    learned: sf.Prediction
    """What the learner made of it in the end."""


class Outcome(NamedTuple):
    """One trial. A study stacks them."""

    score: Float[Array, " episodes"]
    status: Int[Array, " episodes"]
    violated: Bool[Array, " episodes"]
    left_tube: Bool[Array, " episodes"]
    saturated: Bool[Array, " episodes"]
    guaranteed: Bool[Array, " episodes"]
    picture: Picture | None


def shown(episodes: int) -> list[int]:
    """The episodes that the figure draws."""
    return sorted({0, min(1, episodes - 1), min(3, episodes - 1), episodes - 1})


def _of_state(truth: Callable[[Array], Array], t: Array, x: Array, u: Array) -> Array:
    return truth(x)


def _trial(family: str, episodes: int, draws: bool, key: PRNGKeyArray, args: tuple) -> Outcome:
    task, length_scale, reckless = args
    residual, weights, noise = jax.random.split(key, 3)
    truth = task.draw_residual(residual)
    plant = sf.Plant(
        task.model,
        functools.partial(_of_state, truth),
        disturbance=task.disturbance,
        label_noise=task.label_noise,
        until=task.until,
    )
    learner = _learner(task, family, length_scale, truth, weights)
    assumptions = sf.Assumptions(
        disturbance=task.disturbance,
        gravity_slope=task.gravity_slope,
        residual_slopes=task.residual_slopes,
        domain=([-jnp.inf, -task.top_speed], [jnp.inf, task.top_speed]),
    )
    run = sf.explore(
        plant,
        sf.CompositeController(learner, k=task.k, slope=task.slope),
        task.pool,
        task.safe_set,
        task.x0,
        dt=DT,
        episodes=episodes,
        key=noise,
        assumptions=assumptions,
        tube=task.tube_for(family),
        label_every=LABEL_EVERY,
        reckless=reckless,
    )
    return Outcome(
        jnp.where(run.choice < 0, jnp.nan, task.scores[run.choice]),
        run.status,
        run.violated,
        run.left_tube,
        run.saturated,
        run.tube.guaranteed & (run.margin > 0),
        _picture(task, plant, truth, run, noise) if draws else None,
    )


def _picture(task: Task, plant: sf.Plant, truth: Any, run: sf.Exploration, key: Array) -> Picture:
    ideal = sf.CompositeController(sf.KnownFunction(truth), k=task.k, slope=task.slope)
    flight, thin = run.flight, slice(None, None, LABEL_EVERY)
    duration = DT * (flight.t.shape[1] - 1)

    def episode(i: Array) -> tuple[Array, ...]:
        choice = run.choice[i]
        reference, x0 = task.pool.reference(choice), jnp.nan_to_num(flight.x[i, 0])
        again = sf.rollout(plant, ideal, reference, x0, dt=DT, duration=duration, key=key).trace
        desired = jnp.hstack([flight.target.position[i], flight.target.velocity[i]])
        kept = (choice >= 0) & (again.t <= task.pool.durations[choice])
        lines = desired, run.tube.centre[i], run.tube.radius[i], flight.x[i], again.x
        return tuple(jnp.where(kept[:, None], line, jnp.nan)[thin] for line in lines)

    desired, centre, radius, actual, again = jax.lax.map(episode, jnp.array(shown(len(run.choice))))
    states, flown = jnp.nan_to_num(flight.x[-1, thin]), flight.active[-1, thin]
    states = jnp.where(
        flown[:, None], states, states[jnp.arange(len(states)) % jnp.maximum(flown.sum(), 1)]
    )
    learned = run.learner.for_target(states).predict(states)
    parts = jax.vmap(truth)(states), learned.mean[:, 0], learned.lower[:, 0], learned.upper[:, 0]
    residual, *band = (jnp.where(flown, part, jnp.nan) for part in parts)
    return Picture(
        flight.t[0, thin], desired, centre, radius, actual, again, residual, sf.Prediction(*band)
    )


@functools.cache
def _program(family: str, episodes: int, draws: bool) -> Callable[[PRNGKeyArray, tuple], Outcome]:
    return lambda key, args: _trial(family, episodes, draws, key, args)


def names(learners: list[str]) -> list[str]:
    """The learners, with "gp" spelt out as one for each length scale."""
    groups = ([f"gp-{x:g}" for x in LENGTH_SCALES] if name == "gp" else [name] for name in learners)
    return [name for group in groups for name in group]


def study(
    task: Task,
    learner: str,
    trials: int,
    *,
    seed: int = 0,
    episodes: int = EPISODES,
    pictures: bool = False,
    checkpoint: str | Path | None = None,
    progress: Callable[[int], object] | bool = False,
) -> Outcome:
    """Explore with one of `names(LEARNERS)`. Every learner faces the same trials.

    The reckless policy learns as LACKI does, and ignores its tubes.
    """
    family, _, length_scale = learner.replace("reckless", "lacki").partition("-")
    args = task, float(length_scale or 1), learner == "reckless"
    trial = _program(family, episodes, pictures)
    return sf.monte_carlo(
        trial, trials, key=jax.random.key(seed), args=args, checkpoint=checkpoint, progress=progress
    )

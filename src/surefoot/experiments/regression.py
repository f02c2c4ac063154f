"""Five learners on one noisy function: the LACKI paper's Figure 1."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import surefoot as sf

SAMPLES = 500
NOISE = 0.5
TRIALS = 30


def target(x: Float[Array, " n"]) -> Float[Array, " n"]:
    return jnp.abs(jnp.cos(2 * jnp.pi * x)) + x


def _optimized(xs: Array, ys: Array) -> sf.GaussianProcess:
    """As in the paper, it is told the noise's true variance."""
    return sf.GaussianProcess(noise_std=NOISE / math.sqrt(3)).optimize(xs, ys, noise=False)


LEARNERS: dict[str, Callable[[Array, Array], sf.AbstractLearner]] = {
    "LACKI": lambda xs, ys: sf.LACKI(noise_bound=NOISE).fit(xs, ys),
    "LACKI, no noise": lambda xs, ys: sf.LACKI(noise_bound=0.0).fit(xs, ys),
    # The paper does not give its hand-set kernel, so this length scale is ours.
    "GP, no noise": lambda xs, ys: sf.GaussianProcess(0.02, noise_std=0.0).fit(xs, ys),
    "GP, optimised": _optimized,
    "linear": lambda xs, ys: sf.LinearModel().fit(xs, ys),
}


class Fit(NamedTuple):
    """One learner on one draw of the data, evaluated on a grid."""

    xs: Float[Array, " samples"]
    ys: Float[Array, " samples"]
    grid: Float[Array, " grid"]
    truth: Float[Array, " grid"]
    prediction: sf.Prediction
    rmse: Float[Array, ""]


def trial(key: PRNGKeyArray, learner: str) -> Fit:
    inputs, noise = jax.random.uniform(key, (2, SAMPLES))
    labels, grid = target(inputs) + NOISE * (2 * noise - 1), jnp.linspace(0, 1, 1001)
    prediction, truth = LEARNERS[learner](inputs, labels).predict(grid), target(grid)
    rmse = jnp.sqrt(jnp.mean((prediction.mean - truth) ** 2))
    return Fit(inputs, labels, grid, truth, prediction, rmse)


def study(
    learner: str,
    trials: int = TRIALS,
    *,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: Callable[[int], object] | bool = False,
) -> Fit:
    """The learner on each of `trials` draws, which are the same for every learner."""
    return sf.monte_carlo(
        trial,
        trials,
        key=jax.random.key(seed),
        args=learner,
        checkpoint=checkpoint,
        progress=progress,
    )

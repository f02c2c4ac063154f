"""A disturbance observer: it follows the labels in time, wherever the plant is."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from surefoot._inputs import setting
from surefoot._trees import is_traced


class Observer(eqx.Module):
    """An α-β filter of what the controller's learner still misses, or of the whole residual.

    The default holds the last miss. It is stable while 2α + β < 4.

    Args:
        alpha: the share of each surprise that goes to the value.
        beta: the share that goes to the slope, along which it extrapolates between labels.
    """

    alpha: Float[Array, ""]
    beta: Float[Array, ""]

    def __init__(self, alpha: Any = 1.0, beta: Any = 0.0) -> None:
        self.alpha = setting(alpha, "alpha", above=0)
        self.beta = setting(beta, "beta", at_least=0)
        if not is_traced((alpha, beta)) and 2 * alpha + beta >= 4:
            raise ValueError(f"2 `alpha` + `beta` must be below 4, but it is {2 * alpha + beta}.")

    def step(
        self,
        trend: Float[Array, "2 m"],
        miss: Float[Array, " m"],
        labelled: Bool[Array, ""],
        *,
        age: float,
        span: float,
        dt: float,
    ) -> Float[Array, "2 m"]:
        """The value and slope `dt` later, given a miss that is `age` old and comes every `span`."""
        value, slope = trend[0] + dt * trend[1], trend[1]
        surprise = jnp.where(labelled & jnp.isfinite(miss), miss - (value - age * slope), 0)
        turn = self.beta * surprise / span
        return jnp.stack([value + self.alpha * surprise + age * turn, slope + turn])

"""The prior that the exact and the sparse Gaussian process share."""

import functools
from typing import Any, Literal

import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot._inputs import per_axis, setting
from surefoot.learners.base import Prediction
from surefoot.learners.online import AbstractOnlineLearner


class AbstractGaussianProcess(AbstractOnlineLearner):
    """Independent outputs with the kernel σ² exp(−d²/2ℓ²), and a constant mean."""

    length_scale: Float[Array, "*d"]
    noise_std: Float[Array, ""]
    signal_std: Float[Array, ""]
    prior_mean: Float[Array, "*m"]
    beta: Float[Array, ""]

    def _set_prior(
        self, length_scale: Any, noise_std: Any, signal_std: Any, prior_mean: Any, beta: Any
    ) -> None:
        self.length_scale = setting(length_scale, "length_scale", above=0, ndim=1)
        self.noise_std = setting(noise_std, "noise_std", at_least=0)
        self.signal_std = setting(signal_std, "signal_std", above=0)
        self.prior_mean = setting(prior_mean, "prior_mean", ndim=1)
        self.beta = setting(beta, "beta", at_least=0)

    @property
    def bound_kind(self) -> Literal["probabilistic"]:
        return "probabilistic"

    def _prior(self) -> Prediction:
        return Prediction.gaussian(self.prior_mean, self.signal_std, self.beta)

    def _correlation(self, a: Float[Array, "d *a"], b: Float[Array, "d *b"]) -> Array:
        """The kernel over σ². The feature axis comes first, and the others broadcast."""
        scale = per_axis(self.length_scale, len(a), "length_scale", "input")
        # Expanding the square would be faster in many dimensions, but cancels in float32.
        squares = [((a[j] - b[j]) / scale[j]) ** 2 for j in range(len(a))]
        return jnp.exp(-functools.reduce(jnp.add, squares) / 2)

    def _noise_ratio(self) -> Float[Array, ""]:
        """The noise's variance over the signal's."""
        return (self.noise_std / self.signal_std) ** 2

    def _centred(self, y: Float[Array, "*n m"]) -> Float[Array, "*n m"]:
        return y - per_axis(self.prior_mean, y.shape[-1], "prior_mean", "output")

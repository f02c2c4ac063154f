"""Robust regression under covariate shift (Liu, Shi, Chung, Anandkumar and Yue)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot._inputs import floats, per_axis, random_key, setting, whole
from surefoot._linalg import dot
from surefoot._trees import as_pytree, jit, replace
from surefoot.learners.base import AbstractLearner, Prediction
from surefoot.learners.density import Density, spread_of
from surefoot.learners.robust_training import Model, Trainer, conditional

_WIDEST = 8192


class _Memory(NamedTuple):
    model: Model
    centre: Float[Array, " d"]
    scale: Float[Array, " d"]
    base_mean: Float[Array, " m"]
    base_std: Float[Array, " m"]
    source: Density
    target: Density
    floor: Float[Array, ""]
    """The least log density of the target at its own samples."""


class RobustRegression(AbstractLearner):
    """A Gaussian that falls back to a base distribution wherever the data are scarce.

    With features φ(x) and the ratio r = p_source(x) / p_target(x):

        σ² = 1 / (2 r θ_y + σ₀⁻²)        μ = σ² (−2 r θ_x·φ + μ₀ / σ₀²)

    `std` is σ, which includes the labels' noise. The bounds are estimates.

    Args:
        base_mean: μ₀; one value, or one per output. The default is the labels' mean.
        base_std: σ₀, likewise. The default is the labels' standard deviation.
        key: draws the first weights and the batches.
        hidden: the widths of the ReLU layers that make φ. With none, φ is [x, 1].
        spectral_norm: of each hidden layer, on standardised inputs.
        ratio: your own `x -> r`, in place of two kernel density estimates.
        max_ratio: the cap on an estimated ratio.
        density_samples: each density estimate uses at most this many evenly spaced samples.
        steps: of Adam.
        batch_size: samples a step.
        learning_rate: at the start. It decays to nothing.
        beta: the bounds lie this many standard deviations from the mean.
    """

    base_mean: Float[Array, "*m"] | None
    base_std: Float[Array, "*m"] | None
    trainer: Trainer
    ratio_function: Callable[[Array], Any] | None
    max_ratio: Float[Array, ""]
    beta: Float[Array, ""]
    density_samples: int = eqx.field(static=True)
    _aim: Float[Array, "k *d"] | None

    def __init__(
        self,
        base_mean: Any = None,
        base_std: Any = None,
        *,
        key: PRNGKeyArray,
        hidden: Sequence[int] = (32, 32),
        spectral_norm: Any = 2.0,
        ratio: Callable[[Array], Any] | None = None,
        max_ratio: Any = 10.0,
        density_samples: int = 512,
        steps: int = 600,
        batch_size: int = 128,
        learning_rate: Any = 0.02,
        beta: Any = 2.0,
    ) -> None:
        self.base_mean = None if base_mean is None else setting(base_mean, "base_mean", ndim=1)
        self.base_std = None if base_std is None else setting(base_std, "base_std", above=0, ndim=1)
        self.trainer = Trainer(
            random_key(key),
            setting(spectral_norm, "spectral_norm", above=0),
            setting(learning_rate, "learning_rate", above=0),
            tuple(whole(width, "hidden", at_least=1) for width in np.atleast_1d(hidden).tolist()),
            whole(steps, "steps", at_least=1),
            whole(batch_size, "batch_size", at_least=1),
        )
        if max(self.trainer.hidden, default=0) > _WIDEST:
            raise ValueError(f"`hidden` layers are at most {_WIDEST:,} wide, not {hidden}.")
        self.ratio_function = None if ratio is None else as_pytree(ratio, "ratio")
        self.max_ratio = setting(max_ratio, "max_ratio", at_least=1)
        self.beta = setting(beta, "beta", above=0)
        self.density_samples = whole(density_samples, "density_samples", at_least=1)
        self._aim = None

    def fit(self, xs: Any, ys: Any, *, where: Any = None, target: Any = None) -> Self:
        """Train on these samples, for use on inputs like `target`, or else like `xs`."""
        aimed = replace(self, _aim=None if target is None else floats(target, "target"))
        return replace(super(RobustRegression, aimed).fit(xs, ys, where=where), _aim=None)

    def for_target(self, xs: Any) -> Self:
        """The same fit, with the ratio of its samples' density to that of `xs`."""
        xs = floats(self._by_name(xs), "xs")
        return self if self.layout is None else replace(self, memory=_aimed(self, xs))

    def ratio(self, x: Any) -> Float[Array, "..."]:
        """r, at inputs shaped as for `predict`."""
        x = jnp.asarray(floats(self._by_name(x), "x"))
        if self.layout is None:
            return jnp.zeros(())
        ratios = jax.vmap(self._ratio)(x.reshape(-1, self.layout.inputs))
        return ratios.reshape(self.layout.batch_shape(x.shape))

    @property
    def theta_y(self) -> Float[Array, "m m"]:
        """θ_y, in the labels' units."""
        memory = self._fitted()
        axes = memory.model.axes / memory.base_std[:, None]
        return dot(axes * memory.model.theta_y, axes.T)

    def layers(self, ratio: Any = 1.0) -> list[Float[Array, "out in"]]:
        """The weights of the mean as a ReLU network, in the data's units, if r is held fixed."""
        memory = self._fitted()
        weights = [weight for weight, _ in memory.model.layers]
        ratio = setting(ratio, "ratio", at_least=0)
        last, _ = conditional(memory.model.theta_y[:, None], weights[-1], ratio)
        weights[-1] = memory.base_std[:, None] * dot(memory.model.axes, last)
        return [weights[0] / memory.scale, *weights[1:]]

    def lipschitz_bound(self, ratio: Any = 1.0) -> Float[Array, ""]:
        """A bound on the mean's slope in the 2-norm, if r is held fixed. A varying r adds to it."""
        # Power iteration, which training uses, would underestimate these norms.
        return math.prod(jnp.linalg.norm(w, 2) for w in self.layers(ratio))  # pyright: ignore

    def _fitted(self) -> _Memory:
        if self.layout is None:
            raise ValueError("This learner has no parameters yet. Call `fit` first.")
        return self.memory

    def _prior(self) -> Prediction:
        mean = jnp.zeros(()) if self.base_mean is None else self.base_mean
        std = jnp.array(jnp.inf) if self.base_std is None else self.base_std
        return Prediction.gaussian(mean + jnp.zeros_like(std), std, self.beta)

    def _empty(self, inputs: int, outputs: int, capacity: int) -> _Memory:
        nothing = Density(jnp.zeros((inputs, 1)), jnp.zeros(1, bool), jnp.ones(inputs))
        base = self._base(jnp.zeros((1, outputs)), jnp.zeros(1, bool))
        model, floor = self.trainer.blank(inputs, outputs), jnp.zeros(())
        return _Memory(model, jnp.zeros(inputs), jnp.ones(inputs), *base, nothing, nothing, floor)

    def _base(self, ys: Array, where: Array) -> tuple[Array, Array]:
        mean, spread = spread_of(ys, where)
        mean = mean if self.base_mean is None else self.base_mean
        std = _usable(spread, mean, 1) if self.base_std is None else self.base_std
        m = ys.shape[1]
        return per_axis(mean, m, "base_mean", "output"), per_axis(std, m, "base_std", "output")

    def _fit(self, xs: Array, ys: Array, where: Array) -> _Memory:
        centre, spread = spread_of(xs, where)
        scale, (base_mean, base_std) = _usable(spread, centre, 1e-3), self._base(ys, where)
        source = Density.of(xs, where, self.density_samples, 0.01 * scale)
        memory = _Memory(
            self.memory.model,
            centre,
            scale,
            base_mean,
            base_std,
            source,
            source,
            source.least_log(),
        )
        if self._aim is not None:
            memory = _aimed(replace(self, memory=memory), self._aim)
        # Training divides by the ratio, so only here does it have a floor.
        learner = replace(self, memory=memory, _count=where.sum())
        ratios = jnp.maximum(lax.map(learner._ratio, xs, batch_size=1024), 1e-3)
        labels = (ys - base_mean) / base_std * where[:, None]
        inputs = (xs - centre) / scale * where[:, None]
        return memory._replace(model=self.trainer.train(inputs, labels, ratios, where))

    def _ratio(self, x: Float[Array, " d"]) -> Float[Array, ""]:
        assert self.layout is not None
        if self.ratio_function is not None:
            ratio = jnp.asarray(self.ratio_function(x.reshape(self.layout.input_shape)), x.dtype)
            # A negative ratio has no meaning, and NaN says so.
            ratio = jnp.where(ratio < 0, jnp.nan, ratio).reshape(())
        else:
            # Without the floor, a narrow target's tails would make the ratio explode where there
            # are no data.
            target = jnp.maximum(self.memory.target.log(x), self.memory.floor)
            ratio = jnp.exp(
                jnp.minimum(self.memory.source.log(x) - target, jnp.log(self.max_ratio))
            )
        return jnp.where(self.count > 0, ratio, 0)

    def _predict(self, x: Array) -> Prediction:
        model, centre, scale, base_mean, base_std, *_ = self.memory
        ratio = self._ratio(x)
        standard = jnp.where(ratio > 0, (x - centre) / scale, 0 * x)
        mean, variance = conditional(model.theta_y, model.pull(standard[:, None])[:, 0], ratio)
        std = base_std * jnp.sqrt(dot(model.axes**2, variance))
        if self.base_std is None:
            std = jnp.where(self.count > 0, std, jnp.inf)
        return Prediction.gaussian(base_mean + base_std * dot(model.axes, mean), std, self.beta)


def _usable(spread: Array, centre: Array, share: float) -> Array:
    """A scale for each column, which for a constant one is a share of its size."""
    return jnp.where(spread > 0, spread, share * jnp.where(centre == 0, 1, jnp.abs(centre)))


@jit
def _aimed(learner: Any, xs: Array) -> _Memory:
    memory, layout = learner.memory, learner.layout
    if not math.prod(layout.batch_shape(xs.shape)):
        raise ValueError("The target has no inputs. Give at least one.")
    xs = xs.reshape(-1, layout.inputs)
    # A target sharper than the source's kernel would look unknown in the thick of the data.
    everywhere, least = jnp.ones(len(xs), bool), memory.source.bandwidth
    target = Density.of(xs, everywhere, learner.density_samples, least)
    return memory._replace(target=target, floor=target.least_log())

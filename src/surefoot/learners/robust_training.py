"""Robust regression's model, and its training (the safe-exploration paper's Algorithm 1).

Everything here is in standard units. Inputs have unit spread. Labels are measured from the base
distribution, which is then N(0, I), along the axes of θ_y, which is then diagonal.
"""

import itertools
import math
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from surefoot._linalg import dot
from surefoot.learners.density import spread_of

Layer = tuple[Float[Array, "out in"], Float[Array, " out"]]


def conditional(theta_y: Array, pull: Array, ratio: Array) -> tuple[Array, Array]:
    """The mean and variance at a point whose θ_x·φ is `pull`."""
    variance = 1 / (2 * ratio * theta_y + 1)
    return variance * (-2 * ratio * pull), variance


def objective(theta_y: Array, pull: Array, ratio: Array, y: Array) -> Float[Array, ""]:
    """The mean of NLL / r over source samples, whose gradient is the paper's update.

    The samples lie along the last axis.
    """
    mean, variance = conditional(theta_y, pull, ratio)
    return jnp.mean(((y - mean) ** 2 / variance + jnp.log(variance)).sum(0) / (2 * ratio))


class Model(eqx.Module):
    """θ_x·φ(x) as a ReLU network, whose last layer is θ_x; and θ_y, as its eigenvalues and axes."""

    layers: list[Layer]
    theta_y: Float[Array, " m"]
    axes: Float[Array, "m m"]

    def pull(self, xs: Float[Array, "d n"]) -> Float[Array, "m n"]:
        for weight, bias in self.layers[:-1]:
            xs = jax.nn.relu(dot(weight, xs) + bias[:, None])
        weight, bias = self.layers[-1]
        return dot(weight, xs) + bias[:, None]


class _Parameters(NamedTuple):
    """What Optax moves. Any values give a positive definite θ_y."""

    layers: list[Layer]
    log_precision: Float[Array, " m"]
    turn: Float[Array, "m m"]

    @classmethod
    def initial(cls, sizes: tuple[int, ...], key: PRNGKeyArray) -> Self:
        layers = []
        for index, (fan_in, fan_out) in enumerate(itertools.pairwise(sizes[:-1])):
            draws = jax.random.normal(jax.random.fold_in(key, index), (fan_out, fan_in + 1))
            layers.append((draws[:, :-1] / math.sqrt(fan_in), 0.3 * draws[:, -1]))
        m = sizes[-1]
        layers.append((jnp.zeros((m, sizes[-2])), jnp.zeros(m)))
        return cls(layers, jnp.zeros(m), jnp.zeros((m, m)))


class Trainer(eqx.Module):
    """The settings of a fit."""

    key: PRNGKeyArray
    spectral_norm: Float[Array, ""]
    learning_rate: Float[Array, ""]
    hidden: tuple[int, ...] = eqx.field(static=True)
    steps: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)

    def blank(self, inputs: int, outputs: int) -> Model:
        layers = _Parameters.initial((inputs, *self.hidden, outputs), self.key).layers
        return Model(layers, jnp.ones(outputs), jnp.eye(outputs))

    def train(
        self,
        xs: Float[Array, "n d"],
        ys: Float[Array, "n m"],
        ratios: Float[Array, " n"],
        where: Bool[Array, " n"],
    ) -> Model:
        """Adam on random batches, as one loop."""
        d, m = xs.shape[1], ys.shape[1]
        centre, spread = spread_of(ys, where)
        spread = jnp.maximum(spread, 1e-4)
        typical = jnp.exp((jnp.log(ratios) * where).sum() / jnp.maximum(where.sum(), 1))

        def model(parameters: _Parameters, directions: list[Array]) -> Model:
            *hidden, (weight, bias) = parameters.layers
            layers = [
                (w * self.spectral_norm / jnp.linalg.norm(dot(w, direction)), b)
                for (w, b), direction in zip(hidden, directions, strict=True)
            ]
            axes = _rotation(parameters.turn)
            # Precision spans many orders of magnitude, so its log takes longer strides. Labels
            # without noise would drive it to overflow.
            log_precision = jnp.minimum(10 * parameters.log_precision, 16)
            theta_y = jnp.exp(log_precision) / (2 * typical * spread**2)
            # The last layer is scaled so that it gives the standardised label at a typical ratio.
            # The two then stay apart, and neither waits for the other.
            gain = -(theta_y + 1 / (2 * typical))[:, None] * axes.T
            layers.append((dot(gain, spread[:, None] * weight), dot(gain, centre + spread * bias)))
            return Model(layers, theta_y, axes)

        def loss(parameters: _Parameters, directions: list[Array], batch: Array) -> Array:
            now = model(parameters, directions)
            labels = dot(now.axes.T, batch[d:-1])
            return objective(now.theta_y[:, None], now.pull(batch[:d]), batch[-1], labels)

        def refined(parameters: _Parameters, directions: list[Array]) -> list[Array]:
            """One step of power iteration toward each layer's steepest direction."""
            layers = zip(parameters.layers, directions, strict=False)
            pushed = [dot(dot(w, direction), w) for (w, _), direction in layers]
            return [vector / jnp.linalg.norm(vector) for vector in pushed]

        optimiser = optax.adam(lambda step: self.learning_rate * decay(step), b2=0.99)
        decay = optax.cosine_decay_schedule(1.0, self.steps)
        table = jnp.column_stack([xs, ys, ratios])[jnp.flatnonzero(where, size=len(xs))]

        def step(state: tuple, rows: Array) -> tuple[tuple, None]:
            parameters, directions, moments = state
            directions = refined(parameters, directions)
            gradient = jax.grad(loss)(parameters, directions, table[rows].T)
            updates, moments = optimiser.update(gradient, moments)
            return (optax.apply_updates(parameters, updates), directions, moments), None

        start, draw = jax.random.split(self.key)
        parameters = _Parameters.initial((d, *self.hidden, m), start)
        directions = [jnp.ones(size) for size in (d, *self.hidden)[:-1]]
        picks = jax.random.uniform(draw, (self.steps, self.batch_size)) * where.sum()
        state = parameters, directions, optimiser.init(parameters)  # pyright: ignore
        (parameters, directions, _), _ = lax.scan(step, state, picks.astype(jnp.int32))
        return model(parameters, directions)


def _rotation(turn: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """The Cayley transform, which makes an orthogonal matrix of any other."""
    skew, eye = turn - turn.T, jnp.eye(len(turn))
    return eye if len(turn) == 1 else jnp.linalg.solve(eye + skew, eye - skew)

"""A plant's random inputs, drawn in chunks. One step at a time costs ten times as much."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot._inputs import per_axis
from surefoot._xla import rarely, runs_in_lockstep
from surefoot.plants.plant import Plant

_CHUNK = 256


class Draw(NamedTuple):
    """One step's noise. What the plant does not have is 0."""

    kick: Float[Array, " state"] | float
    disturbance: Float[Array, " m"] | float
    label_error: Float[Array, " m"] | float
    sensor_error: Float[Array, " state"] | float


class Noise(NamedTuple):
    """The current chunk of each kind of draw."""

    normal: Float[Array, " chunk*state"] | None
    uniform: Float[Array, " chunk*2*m"] | None
    sensing: Float[Array, " chunk*state"] | None

    @classmethod
    def blank(cls, plant: Plant, x: Array) -> Self:
        bounded = plant.disturbance is not None or plant.label_noise is not None
        return cls(
            None if plant.process_noise is None else jnp.zeros(_CHUNK * len(x)),
            jnp.zeros(_CHUNK * 2 * plant.model.residual_size(x)) if bounded else None,
            None if plant.sensor_noise is None else jnp.zeros(_CHUNK * len(x)),
        )

    def step(self, plant: Plant, key: PRNGKeyArray | None, k: Array) -> tuple["Noise", Draw]:
        if not plant.is_random:
            return self, Draw(0.0, 0.0, 0.0, 0.0)
        chunk, slot = lax.div(k, jnp.int32(_CHUNK)), k & (_CHUNK - 1)
        if runs_in_lockstep():
            # A GPU computes just the draws that are read, which costs less than a branch.
            kept, (noise, _, _) = self, _refill((self, key, chunk), jnp.array(True))
        else:
            kept = noise = rarely(slot == 0, _refill, (self, key, chunk))[0]

        def scaled(draws: Array | None, parts: int, part: int, name: str) -> Array | float:
            scale = getattr(plant, name)
            if draws is None or scale is None:
                return 0.0
            size = len(draws) // (_CHUNK * parts)
            unit = lax.dynamic_slice_in_dim(draws, (slot * parts + part) * size, size)
            return per_axis(scale, size, name, "component") * unit

        return kept, Draw(
            scaled(noise.normal, 1, 0, "process_noise"),
            scaled(noise.uniform, 2, 0, "disturbance"),
            scaled(noise.uniform, 2, 1, "label_noise"),
            scaled(noise.sensing, 1, 0, "sensor_noise"),
        )


def _refill(state: tuple, needed: Array) -> tuple:
    (normal, *bounded), key, chunk = state
    stream = jax.random.fold_in(key, chunk)
    if normal is not None:
        normal = jnp.where(needed, jax.random.normal(stream, normal.shape), normal)
    for index, old in enumerate(bounded):
        if old is not None:
            fresh = jax.random.uniform(jax.random.fold_in(stream, index + 1), old.shape, minval=-1)
            bounded[index] = jnp.where(needed, fresh, old)
    return Noise(normal, *bounded), key, chunk

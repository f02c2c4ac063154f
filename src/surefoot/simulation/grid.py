"""The instants at which a run is sampled."""

import math
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot._inputs import setting
from surefoot._trees import is_traced


class Grid(eqx.Module):
    """0, dt, …, steps × dt."""

    dt: float = eqx.field(static=True)
    steps: int = eqx.field(static=True)

    @classmethod
    def of(cls, dt: Any, duration: Any, *, round_up: bool = False) -> Self:
        if is_traced((dt, duration)):
            raise ValueError(
                "`dt` and `duration` fix the number of samples, so they cannot be "
                "traced. Bind them with a closure or `functools.partial`, not as arguments."
            )
        setting(dt, "dt", above=0)
        setting(duration, "duration", above=0)
        steps = round(periods := float(duration) / float(dt))
        if not math.isclose(periods, steps, rel_tol=1e-6):
            steps = math.ceil(periods)
            if not round_up:
                raise ValueError(
                    f"`duration` must be a whole number of periods, but {duration} / {dt} is "
                    f"{periods:.6g}. Use {steps * float(dt):.10g}."
                )
        if steps >= 2**31 - 1:
            raise ValueError(f"A run has at most 2³¹ − 2 steps, but this one has {steps:,}.")
        return cls(float(dt), steps)

    @property
    def times(self) -> Float[Array, " samples"]:
        return jnp.arange(self.steps + 1, dtype=float) * self.dt

"""What stands between a plant and its controller."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot._inputs import bound, setting
from surefoot._trees import is_traced

_LONGEST_DELAY = 1000


class Lags(NamedTuple):
    """The times of `Sensors`, in sampling periods."""

    label_period: int
    delay: int
    input_delay: int
    label_delay: int


class Sensors(eqx.Module):
    """Real sensing: the state is noisy and late, and labels must be estimated from it.

    Each time is in seconds, and a whole number of sampling periods.

    Args:
        label_period: the window over which each label is estimated. Longer ones are less noisy.
        noise: the bound on the uniform error of a measurement; one value, or one per state.
        delay: the age of a state when the controller gets it.
        input_delay: how long an input takes to reach the plant.
        label_delay: how long a label takes, once the controller has its window's last state.
    """

    noise: Float[Array, "*state"] | None
    label_period: float = eqx.field(static=True)
    delay: float = eqx.field(static=True)
    input_delay: float = eqx.field(static=True)
    label_delay: float = eqx.field(static=True)

    def __init__(
        self,
        label_period: float,
        *,
        noise: Any = None,
        delay: float = 0.0,
        input_delay: float = 0.0,
        label_delay: float = 0.0,
    ) -> None:
        if is_traced((label_period, delay, input_delay, label_delay)):
            raise ValueError("The times of `Sensors` fix shapes, so they cannot be traced.")
        setting(label_period, "label_period", above=0)
        for name, time in zip(Lags._fields[1:], (delay, input_delay, label_delay), strict=True):
            setting(time, name, at_least=0)
        self.noise = bound(noise, "noise")
        self.label_period, self.delay = float(label_period), float(delay)
        self.input_delay, self.label_delay = float(input_delay), float(label_delay)

    def lags(self, dt: float) -> Lags:
        counts = []
        for name in Lags._fields:
            periods = getattr(self, name) / dt
            if not math.isclose(periods, round(periods), rel_tol=1e-6):
                raise ValueError(
                    f"`{name}` must be a whole number of periods, but {getattr(self, name)} / {dt} "
                    f"is {periods:.6g}. Use {math.ceil(periods) * dt:.10g}."
                )
            if name != "label_period" and periods > _LONGEST_DELAY:
                raise ValueError(
                    f"`{name}` is at most {_LONGEST_DELAY:,} periods, but it is {periods:,.0f}. "
                    "Give it in seconds."
                )
            counts.append(round(periods))
        return Lags(*counts)


def queue(first: Float[Array, " k"], length: int) -> Float[Array, "length k"]:
    """A delay line, oldest first, that is full of `first`."""
    return jnp.broadcast_to(first, (length, len(first)))


def shift(line: Float[Array, "length k"], new: Float[Array, " k"]) -> tuple[Array, Array]:
    """The line once `new` has entered, and the entry that leaves it."""
    return (jnp.concatenate([line[1:], new[None]]), line[0]) if len(line) else (line, new)

"""Labels of the residual, estimated from measured states and the held input.

Over a window, the label is the residual that explains the gap between the state's mean rate of
change and the model's. It belongs to the window's mean state and input.
"""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from surefoot._inputs import check_resolution, exact_floats, floats, setting
from surefoot._trees import jit, replace
from surefoot.controllers.base import Window
from surefoot.plants.models import AbstractModel, AbstractSecondOrderModel, check_model
from surefoot.plants.sensors import Lags, queue, shift


def _period(model: AbstractModel, before: Array, after: Array, u: Array, dt: Any) -> tuple:
    """One period's part of a window: the integrals of the state, the input and the gap."""
    middle = (before + after) / 2
    nominal = model.vector_field(middle, u, jnp.zeros(model.residual_size(middle)))
    return dt * middle, dt * u, after - before - dt * nominal


class Labeller(eqx.Module):
    """Estimates labels as the samples come."""

    states: Float[Array, "lag state"]
    issued: Float[Array, "lag input+m"]
    """The latest inputs, each with the learner's prediction that went into it."""
    sums: tuple[Array, ...]
    due: Int[Array, ""]
    """How many more samples the next label needs."""
    lags: Lags = eqx.field(static=True)

    @classmethod
    def start(cls, model: AbstractModel, x0: Array, lags: Lags) -> Self:
        u, d = jnp.zeros(model.input_size(x0)), jnp.zeros(model.residual_size(x0))
        late = lags.delay + lags.label_delay
        issued = queue(jnp.concatenate([model.saturate(u), d]), late + lags.input_delay)
        sums, due = (0 * x0, u, 0 * x0, d), jnp.int32(late + lags.label_period + 1)
        return cls(queue(x0, lags.label_delay + 1), issued, sums, due, lags)

    def pending(self, inputs: int) -> Float[Array, "lag input"]:
        """The inputs that were issued, and have not yet acted on the latest state."""
        return self.issued[self.lags.label_delay :, :inputs]

    def step(
        self, model: AbstractModel, x: Array, held: Array, prediction: Array, dt: float
    ) -> tuple[Self, Float[Array, " m"], Bool[Array, ""], Window]:
        """Take a state, and the input held since the last. Gives a label, and whether it is due."""
        states, before = shift(self.states, x)
        issued, acted = shift(self.issued, jnp.concatenate([held, prediction]))
        u, expected = acted[: len(held)], acted[len(held) :]
        parts = *_period(model, before, states[0], u, dt), dt * expected
        length, due = self.lags.label_period, self.due - 1
        # A window starts afresh with its first period, which also drops all before time 0.
        sums = tuple(
            jnp.where(due >= length - 1, 0, total) + part
            for total, part in zip(self.sums, parts, strict=True)
        )
        x, u, gap, expected = (total / (length * dt) for total in sums)
        age = (self.lags.delay + self.lags.label_delay + length / 2) * dt
        left = jnp.where(due == 0, length, due)
        return (
            replace(self, states=states, issued=issued, sums=sums, due=left),
            model.residual_for(x, u, gap),
            due == 0,
            Window(x, u, expected, age, length * dt),
        )


class Labels(NamedTuple):
    """One row for each window of a log."""

    t: Float[np.ndarray, " n"]
    x: Float[Array, "n state"]
    u: Float[Array, "n input"]
    y: Float[Array, "n m"]
    spread: Float[Array, "n state"]
    """The mean distance of each state from `x`, which a sound noise bound needs."""


def labels_from_log(model: AbstractModel, t: Any, x: Any, u: Any, *, label_period: Any) -> Labels:
    """Labels from a recording, made as a controller with `Sensors` makes them.

    Args:
        model: the nominal dynamics.
        t: each row's time in seconds, which may be uneven, or the one period between rows.
        x: the measured states, one a row.
        u: the input that was asked for at each row, and held until the next.
        label_period: the length of a window, to the nearest row. A last, short one is left out.
    """
    check_model(model)
    x, u = (np.asarray(exact_floats(rows, name)) for rows, name in ((x, "x"), (u, "u")))
    if x.ndim not in (1, 2) or u.ndim not in (1, 2) or len(u) not in (len(x), len(x) - 1):
        raise ValueError(
            f"`x` and `u` must have one row a sample, but they are {x.shape} and {u.shape}."
        )
    if len(x) < 2:
        raise ValueError(f"A label needs at least two rows, but the log has {len(x)}.")
    x, u = x.reshape(len(x), -1), u.reshape(len(u), -1)[: len(x) - 1]
    if u.shape[1] != (inputs := model.input_size(jnp.zeros(x.shape[1]))):
        raise ValueError(f"`u` has {u.shape[1]} columns, but the model has {inputs} inputs.")
    floats(t, "t")
    t = np.asarray(exact_floats(t, "t"), np.float64)
    t = t * np.arange(len(x)) if t.ndim == 0 else t
    if t.shape != (len(x),) or (np.diff(t) <= 0).any():
        raise ValueError("`t` must be a positive period, or a rising time for each row of `x`.")
    period = float(setting(label_period, "label_period", above=0))
    length = round(period / float(np.median(np.diff(t))))
    _check_rows(model, t, x, period, length)
    if (used := (len(x) - 1) // length * length) == 0:
        raise ValueError(f"The log lasts {t[-1] - t[0]:.6g} s, which is less than `label_period`.")
    narrow = floats(x, "x")
    check_resolution(x, "x")
    rows = narrow[:-1], narrow[1:], floats(u, "u"), floats(np.diff(t), "t")
    windows = (part[:used].reshape(-1, length, *part.shape[1:]) for part in rows)
    edges = t[: used + 1 : length]
    return Labels((edges[:-1] + edges[1:]) / 2, *_windows(model, *windows))


def _check_rows(
    model: AbstractModel, t: np.ndarray, x: np.ndarray, period: float, length: int
) -> None:
    steps = np.diff(t)
    if length == 0:
        raise ValueError(
            f"The rows are {np.median(steps):.6g} s apart, which is more than `label_period`. "
            "Give both in seconds."
        )
    if steps.max() > max(period, 3 * np.median(steps)):
        raise ValueError(
            f"The log has a gap of {steps.max():.6g} s after row {steps.argmax()}. Make labels "
            "from each side of it separately."
        )
    if isinstance(model, AbstractSecondOrderModel):
        n = model.residual_size(jnp.zeros(x.shape[1]))
        jumps = np.abs(np.diff(x[:, :n], axis=0) - steps[:, None] * x[1:, n:])
        wraps = np.isclose(jumps, 2 * np.pi, 0.02) | np.isclose(jumps, 360, 0.02)
        if (wraps := wraps & (jumps > 50 * np.median(jumps, 0))).any():
            row, column = np.argwhere(wraps)[0]
            raise ValueError(f"Column {column} of `x` wraps after row {row}. Use `numpy.unwrap`.")


@jit
def _windows(model: AbstractModel, *windows: Array) -> tuple[Array, ...]:
    def label(before: Array, after: Array, u: Array, dt: Array) -> tuple[Array, ...]:
        parts = jax.vmap(_period, (None, 0, 0, 0, 0))(
            model, before, after, jax.vmap(model.saturate)(u), dt
        )
        x, u, gap = (part.sum(0) / dt.sum() for part in parts)
        spread = jnp.abs(parts[0] - dt[:, None] * x).sum(0) / dt.sum()
        return x, u, model.residual_for(x, u, gap), spread

    return jax.vmap(label)(*windows)

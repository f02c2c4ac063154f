"""The shapes of a learner's samples, and the checks on a training set."""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot._inputs import check_resolution, check_same_order, exact_floats, floats
from surefoot._trees import is_traced

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Layout:
    """All that is static about a learner's data."""

    input_shape: Shape
    output_shape: Shape
    capacity: int = 0
    room: int | None = None
    """How many samples `reserve` asked for, or None if the learner may grow."""
    columns: tuple[str, ...] | None = None
    """The names of the inputs, if they came in a table."""
    label_columns: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        for name, shape in (("input", self.input_shape), ("label", self.output_shape)):
            if len(shape) > 1 or 0 in shape:
                raise ValueError(
                    f"One {name} must be a number or a vector that is not empty, but it has shape "
                    f"{shape}. `update` takes one sample, and `fit` takes one sample a row."
                )

    @property
    def inputs(self) -> int:
        return math.prod(self.input_shape)

    @property
    def outputs(self) -> int:
        return math.prod(self.output_shape)

    @classmethod
    def agreed(
        cls, known: Self | None, input_shape: Shape | int | None, output_shape: Shape | int | None
    ) -> Self:
        """The known layout if these shapes fit it, or else a first one."""
        inputs, outputs = (
            shape if shape is None else tuple(np.atleast_1d(shape).astype(int).tolist())
            for shape in (input_shape, output_shape)
        )
        if known is None:
            if inputs is None:
                raise ValueError(
                    "An empty learner must be told its shapes: "
                    "`reserve(n, input_shape=(d,), output_shape=(m,))`, with `()` for a number."
                )
            return cls(inputs, outputs or ())
        for name, given, held in (
            ("inputs", inputs, known.input_shape),
            ("labels", outputs, known.output_shape),
        ):
            # A number and a vector of one are the same sample.
            if given is not None and (given or (1,)) != (held or (1,)):
                raise ValueError(
                    f"This learner's {name} have shape {held}, not {given}. Give one sample of "
                    "that shape, or `fit` it afresh."
                )
        return known

    def by_name(self, x: Any) -> Any:
        """`x` with its columns in the fitted order, if both have names."""
        return _ordered(x, self.columns, "x")

    def labels_by_name(self, y: Any) -> Any:
        return _ordered(y, self.label_columns, "y")

    def named_after(self, x: Any, y: Any) -> Self:
        """The layout with this sample's names, where it has none yet."""
        columns, labels = self.columns or _names(x), self.label_columns or _names(y)
        return dataclasses.replace(self, columns=columns, label_columns=labels)

    def batch_shape(self, shape: Shape) -> Shape:
        """The leading axes of an array of inputs."""
        if not self.input_shape:
            return shape
        if shape[-1:] != self.input_shape:
            raise ValueError(
                f"The learner has {self.inputs} features, so `x` must have shape "
                f"(..., {self.inputs}), not {shape}."
            )
        return shape[:-1]


def _names(table: Any) -> tuple[str, ...] | None:
    """The labels of a data frame's columns, or of one row's entries, if they are text."""
    names = tuple(table.keys()) if hasattr(table, "keys") and hasattr(table, "shape") else ()
    return names if names and all(isinstance(name, str) for name in names) else None


def _ordered(table: Any, columns: tuple[str, ...] | None, name: str) -> Any:
    names = _names(table)
    if columns is None or names is None or names == columns:
        return table
    if missing := [column for column in columns if column not in names]:
        raise ValueError(f"The learner was fitted on {columns}, but `{name}` lacks {missing}.")
    return table[list(columns)]


def training_data(
    xs: Any, ys: Any, where: Any
) -> tuple[Layout, Float[Array, "n d"], Float[Array, "n m"], Bool[Array, " n"]]:
    """A training set as two matrices and a mask, with the layout that it came in."""
    check_same_order(xs=xs, ys=ys)
    columns, labels = (_names(part) if hasattr(part, "columns") else None for part in (xs, ys))
    xs, ys = exact_floats(xs, "xs"), exact_floats(ys, "ys")
    if xs.ndim not in (1, 2) or ys.ndim not in (1, 2):
        raise ValueError(
            f"`xs` must be (n,) or (n, d), and `ys` (n,) or (n, m), but they are {xs.shape} and "
            f"{ys.shape}. Give one sample a row."
        )
    if len(xs) != len(ys):
        raise ValueError(f"`xs` has {len(xs)} rows but `ys` has {len(ys)}. Give one label a row.")
    if where is None:
        where = np.ones(len(xs), bool)
    where = jnp.asarray(where) if is_traced(where) else np.asarray(where)
    if where.shape != (len(xs),) or where.dtype != bool:
        raise ValueError(
            f"`where` must hold one boolean a row, {len(xs)} in all, but it is {where.dtype} of "
            f"shape {where.shape}."
        )
    layout = Layout(xs.shape[1:], ys.shape[1:], columns=columns, label_columns=labels)
    xs, ys = xs.reshape(len(xs), layout.inputs), ys.reshape(len(ys), layout.outputs)
    xs, ys = _checked(xs, where, "xs"), _checked(ys, where, "ys")
    if not is_traced((xs, ys, where)) and where.any():
        _check_slopes(xs[where], ys[where])
    return layout, xs, ys, where  # pyright: ignore


def _check_slopes(xs: np.ndarray, ys: np.ndarray) -> None:
    run, rise = (np.ptp(rows.astype(np.float64), axis=0) for rows in (xs, ys))
    orders = np.log10(rise[rise > 0, None]) - np.log10(run[run > 0])
    if (np.abs(orders) > np.log10(np.finfo(xs.dtype).max) - 6).any():
        raise ValueError(
            f"The scales of `xs` and `ys` differ by {np.abs(orders).max():.0f} orders of "
            f"magnitude, so {xs.dtype} cannot hold their slopes. Rescale one of them."
        )


def _checked(rows: Any, where: Any, name: str) -> Any:
    if is_traced((rows, where)):
        return jnp.asarray(rows)
    narrow = floats(np.where(where[:, None], rows, 0), name)
    check_resolution(rows[where], name)
    return narrow

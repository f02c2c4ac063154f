"""The interface of a learner that takes samples one at a time."""

import abc
import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from surefoot._inputs import RESOLUTION, check_size, exact_floats, floats, lost_resolution, whole
from surefoot._trees import is_staging, is_traced, jit, replace, select
from surefoot._xla import scan
from surefoot.learners.base import AbstractLearner, Prediction
from surefoot.learners.data import Layout, Shape
from surefoot.status import Status, keep_first

_MOST = 2**31 - 1


class AbstractOnlineLearner(AbstractLearner):
    """A learner that also takes samples one at a time.

    A subclass needs `_empty`, `_update` and `_predict`. One whose memory depends on its capacity
    also needs `_grow`.
    """

    @abc.abstractmethod
    def _update(self, x: Float[Array, " d"], y: Float[Array, " m"]) -> PyTree:
        """The memory after one more sample."""

    def _grow(self, capacity: int) -> PyTree:
        """The same memory, with room for `capacity` samples in all."""
        return self.memory

    def _roomier(self, count: int) -> int:
        """The capacity to grow to. Each new one costs a compilation."""
        return max(256, 4 * count)

    def _probe(self, x: Float[Array, " d"]) -> tuple[Prediction, PyTree]:
        """`_predict`, and anything found on the way that would speed up learning at `x`."""
        return self._predict(x), None

    def _absorb(self, x: Array, y: Array, wanted: Bool[Array, ""], hint: PyTree) -> PyTree:
        """`_update` if `wanted`. A large memory overrides this, to spare the copy."""
        return select(wanted, self._update(x, y), self.memory)

    def _input_range(self) -> tuple[Array, Array] | None:
        """The least and greatest inputs so far, or estimates of them, where the memory has them."""
        return None

    def _fit(self, xs: Array, ys: Array, where: Array) -> PyTree:
        def take(state: tuple[PyTree, Array], row: tuple[Array, Array, Array]) -> tuple[Any, None]:
            (memory, count), (x, y, wanted) = state, row
            memory = replace(self, memory=memory, _count=count)._absorb(x, y, wanted, None)
            return (memory, count + wanted), None

        return scan(take, (self.memory, jnp.int32(0)), (xs, ys, where), len(xs))[0][0]

    @property
    def endless(self) -> bool:
        """Whether its memory has a fixed size, so that it never fills up."""
        return False

    @property
    def reserved(self) -> bool:
        """Whether the shapes are fixed."""
        return self.layout is not None and self.layout.room is not None

    def fit(self, xs: Any, ys: Any, *, where: Any = None) -> Self:
        """A learner that has these samples and no others. A reservation is renewed."""
        fitted = super().fit(xs, ys, where=where)
        assert fitted.layout is not None
        room = fitted.layout.room
        return replace(fitted, _limit=None if room is None or self.endless else fitted.count + room)

    def reserve(
        self,
        n: int,
        input_shape: Shape | int | None = None,
        output_shape: Shape | int | None = None,
    ) -> Self:
        """Make room for `n` more samples and fix every shape, so that `update` can be traced.

        An empty learner also needs the shapes of one input and one label: `()` or `(d,)`, and `()`
        (the default) or `(m,)`.
        """
        n = whole(n, "n", at_least=0)
        layout = Layout.agreed(self.layout, input_shape, output_shape)
        held = layout.capacity if is_traced(self._count) else int(self._count or 0)
        capacity = layout.capacity if self.endless else max(layout.capacity, held + n)
        if capacity > _MOST:
            raise ValueError(f"A learner holds at most {_MOST:,} samples. Give it a `budget`.")
        roomy = dataclasses.replace(layout, capacity=capacity, room=n)
        learner = _resize(self, roomy)
        status = jnp.where(learner._status == Status.FULL, int(Status.OK), learner._status)
        limit = None if self.endless else learner.count + n
        return replace(learner, _limit=limit, _status=status if n else learner._status)

    def release(self) -> Self:
        """Undo `reserve`: the learner grows as it needs to again."""
        layout = self.layout and dataclasses.replace(self.layout, room=None)
        return replace(self, layout=layout, _limit=None)

    def probe(self, x: Any) -> tuple[Prediction, PyTree]:
        """`predict` at one input, and a hint that speeds up this learner's `update` there."""
        if self.layout is None:
            return self.predict(x), None
        return _probe(self, self.layout, floats(self._by_name(x), "x"))

    def update(self, x: Any, y: Any, *, where: Any = True, hint: PyTree = None) -> Self:
        """A learner that has also seen the sample (`x`, `y`), if `where`.

        A full learner or a sample that is not finite raises a `ValueError`. Under tracing the
        sample is left out, and `status` says why.
        """
        if np.ndim(where):
            raise ValueError(
                "`update` takes one sample, so `where` is one boolean. Use `fit` for many."
            )
        if not is_traced(where) and not where:
            return self
        known = self.layout
        given, label = (x, y) if known is None else (known.by_name(x), known.labels_by_name(y))
        x, y = floats(given, "x"), floats(label, "y")
        layout = Layout.agreed(known, x.shape, y.shape)
        learner = self
        if is_traced((self, x, y, where)) or is_staging():
            if not self.reserved:
                raise ValueError(
                    "A learner cannot grow under tracing. Fix its shapes first, with "
                    "`learner.reserve(n, input_shape, output_shape)`."
                )
        else:
            _check_resolution(self, exact_floats(given, "x").reshape(-1), x.reshape(-1))
            count = int(self.count)
            if self._limit is not None and count >= int(self._limit):
                raise ValueError(
                    f"The learner is full, with {count} samples. `reserve` more room, or `release` "
                    "it to let it grow."
                )
            if self.layout is None or (count >= layout.capacity and not self.endless):
                layout = dataclasses.replace(layout, capacity=self._roomier(count))
                learner = _resize(self, layout)
            if hasattr(given, "keys") or hasattr(label, "keys"):
                learner = replace(learner, layout=layout.named_after(given, label))
        return _update(learner, x, y, where if is_traced(where) else np.True_, hint)


def _check_resolution(
    learner: AbstractOnlineLearner, exact: np.ndarray, narrow: np.ndarray
) -> None:
    """Refuse an input that rounding moves by much of the inputs' range, like a time stamp."""
    error = np.abs(narrow - exact)
    seen = learner._input_range() if error.max() > RESOLUTION and learner.count else None
    if seen is not None:
        spread = np.maximum(np.asarray(seen[1]), exact) - np.minimum(np.asarray(seen[0]), exact)
        if (lost := error > RESOLUTION * np.maximum(spread, 1)).any():
            raise lost_resolution("x", int(lost.argmax()), exact[lost.argmax()])


@jit
def _probe(learner: AbstractOnlineLearner, layout: Layout, x: Array) -> tuple[Prediction, PyTree]:
    Layout.agreed(layout, x.shape, None)
    prediction, hint = learner._probe(x.reshape(layout.inputs))
    return jax.tree.map(lambda part: part.reshape(layout.output_shape), prediction), hint


@jit
def _resize(learner: Any, layout: Layout) -> Any:
    if learner.layout is None:
        resized = learner._blank(layout)
    else:
        resized = replace(learner, memory=learner._grow(layout.capacity), layout=layout)
    check_size(
        eqx.filter(resized, eqx.is_array),
        f"Room for {layout.capacity:,} samples",
        "Ask for fewer, or give the learner a `budget`.",
    )
    return resized


@jit
def _update(learner: Any, x: Array, y: Array, wanted: Any, hint: PyTree) -> Any:
    x, y = x.reshape(-1), y.reshape(-1)
    finite = jnp.isfinite(x).all() & jnp.isfinite(y).all()
    full = jnp.array(False) if learner._limit is None else learner.count >= learner._limit
    status = keep_first(learner._status, wanted & ~finite, Status.NOT_FINITE)
    status = keep_first(status, wanted & full, Status.FULL)
    taken = jnp.logical_and(wanted, finite & ~full)
    memory = learner._absorb(jnp.where(finite, x, 0), jnp.where(finite, y, 0), taken, hint)
    count = learner.count + (taken & (learner.count < _MOST))
    return replace(learner, memory=memory, _count=count, _status=status)

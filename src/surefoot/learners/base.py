"""The interface that every learner shares, and the handling of users' data behind it."""

import abc
import dataclasses
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from surefoot._inputs import floats
from surefoot._trees import jit, replace
from surefoot.learners.data import Layout, training_data
from surefoot.status import Status, keep_first


class Prediction(eqx.Module):
    """A learner's best guess and its bounds. `std` is None unless the learner has one."""

    mean: Float[Array, "..."]
    lower: Float[Array, "..."]
    upper: Float[Array, "..."]
    std: Float[Array, "..."] | None = None

    @classmethod
    def unbounded(cls, mean: Float[Array, "..."]) -> Self:
        """A guess that claims nothing."""
        return cls(mean, jnp.full_like(mean, -jnp.inf), jnp.full_like(mean, jnp.inf))

    @classmethod
    def gaussian(cls, mean: Float[Array, "..."], std: Float[Array, "..."], beta: Array) -> Self:
        """A guess with bounds at `beta` standard deviations."""
        std = jnp.broadcast_to(std, mean.shape)
        return cls(mean, mean - beta * std, mean + beta * std, std)


_STATE = "memory", "layout", "_count", "_status", "_limit"


class AbstractLearner(eqx.Module):
    """Regression with bounds.

    A subclass holds its settings as fields, and keeps what it learns in `memory`, a pytree of its
    choice. Its hooks see clean arrays: an input is always (d,) and a label (m,).
    """

    memory: PyTree = eqx.field(default=None, kw_only=True, repr=False)
    layout: Layout | None = eqx.field(default=None, kw_only=True, repr=False, static=True)
    _count: Any = eqx.field(default=None, kw_only=True, repr=False)
    _status: Any = eqx.field(default=None, kw_only=True, repr=False)
    _limit: Any = eqx.field(default=None, kw_only=True, repr=False)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Every learner starts blank, without each `__init__` having to say so.
        learner = super().__new__(cls)
        for name in _STATE:
            object.__setattr__(learner, name, None)
        return learner

    @abc.abstractmethod
    def _empty(self, inputs: int, outputs: int, capacity: int) -> PyTree:
        """The memory before any sample, with room for `capacity` of them."""

    @abc.abstractmethod
    def _fit(
        self, xs: Float[Array, "n d"], ys: Float[Array, "n m"], where: Bool[Array, " n"]
    ) -> PyTree:
        """The memory after these samples, given an empty one. Masked rows are zero."""

    @abc.abstractmethod
    def _predict(self, x: Float[Array, " d"]) -> Prediction:
        """The prediction at one input, with (m,) arrays."""

    def _predict_many(self, xs: Float[Array, "n d"]) -> Prediction:
        return lax.map(self._predict, xs, batch_size=1024)

    def _prior(self) -> Prediction:
        """The prediction while not even the shapes are known."""
        return Prediction.unbounded(jnp.zeros(()))

    def _stored(self) -> PyTree:
        """What `save` keeps of the memory: all that cannot be rebuilt."""
        return self.memory

    def _restored(self, stored: PyTree) -> PyTree:
        """The memory, from what `_stored` gave."""
        return stored

    @property
    def count(self) -> Int[Array, ""]:
        """How many samples the learner has taken."""
        return jnp.int32(0) if self._count is None else self._count

    @property
    def status(self) -> Int[Array, ""]:
        """The first thing that went wrong, as a `Status` code."""
        return jnp.int32(Status.OK) if self._status is None else self._status

    @property
    def guaranteed(self) -> Bool[Array, ""]:
        """Whether the bounds must hold, under assumptions that the data have not contradicted."""
        return jnp.array(False)

    @property
    def bound_kind(self) -> Literal["guaranteed", "probabilistic", "estimate"]:
        """What `lower` and `upper` mean. Traced code reads `guaranteed` instead."""
        return "guaranteed" if self.guaranteed else "estimate"

    def fit(self, xs: Any, ys: Any, *, where: Any = None) -> Self:
        """A learner that has these samples and no others.

        `xs` is (n,) or (n, d), `ys` is (n,) or (n, m), and `where` is an (n,) mask of the rows to
        use. Masked rows may hold anything, NaN included.
        """
        layout, xs, ys, where = training_data(xs, ys, where)
        room = self.layout.room if self.layout else None
        layout = dataclasses.replace(layout, capacity=len(xs) + (room or 0), room=room)
        return _fit(self._cleared(), layout, xs, ys, where)

    def predict(self, x: Any) -> Prediction:
        """The prediction at an input shaped like a row of `xs`, with any leading batch axes.

        Before `fit`, `update` or `reserve` the shapes are unknown, and the prior comes unbatched.
        """
        x = floats(self._by_name(x), "x")
        return self._prior() if self.layout is None else _predict(self, self.layout, x)

    @property
    def prior(self) -> Prediction:
        """The prediction without any sample, and with no batch axes."""
        return self._prior()

    def variation(self, offsets: Float[Array, " d"]) -> Float[Array, " m"] | None:
        """The most that the mean and each bound can change, if each input moves by its offset.

        Where the bounds are guaranteed, this bounds the function's change too. None claims nothing.
        """
        return None

    def tolerates(self, noise: Float[Array, "*m"]) -> Bool[Array, ""]:
        """Whether its guarantee allows for labels that are wrong by this much."""
        return jnp.array(True)

    def for_target(self, xs: Any) -> Self:
        """The learner aimed at the inputs that it will be used on. Most need no aiming."""
        return self

    def _by_name(self, x: Any) -> Any:
        return x if self.layout is None else self.layout.by_name(x)

    def _cleared(self) -> Self:
        return replace(self, **dict.fromkeys(_STATE))

    def _blank(self, layout: Layout) -> Self:
        learner = replace(self, layout=layout, _count=jnp.int32(0), _status=jnp.int32(Status.OK))
        memory = learner._empty(layout.inputs, layout.outputs, layout.capacity)
        return replace(learner, memory=memory)


@jit
def _fit(learner: Any, layout: Layout, xs: Array, ys: Array, where: Array) -> Any:
    usable = where & jnp.isfinite(xs).all(1) & jnp.isfinite(ys).all(1)
    xs, ys = jnp.where(usable[:, None], xs, 0), jnp.where(usable[:, None], ys, 0)
    learner = learner._blank(layout)
    return replace(
        learner,
        memory=learner._fit(xs, ys, usable) if len(xs) else learner.memory,
        _count=usable.sum(dtype=jnp.int32),
        _status=keep_first(Status.OK, (where & ~usable).any(), Status.NOT_FINITE),
    )


@jit
def _predict(learner: AbstractLearner, layout: Layout, x: Array) -> Prediction:
    if learner.count.ndim:
        raise ValueError(
            "This is a batch of learners. Use `jax.vmap`, or pick one by `jax.tree.map`."
        )
    batch = layout.batch_shape(x.shape)
    if batch:
        prediction = learner._predict_many(x.reshape(-1, layout.inputs))
    else:
        prediction = learner._predict(x.reshape(layout.inputs))
    return jax.tree.map(lambda part: part.reshape(batch + layout.output_shape), prediction)

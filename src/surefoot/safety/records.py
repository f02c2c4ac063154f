"""What an exploration has learned, in shapes that stay fixed from one episode to the next."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from surefoot._trees import replace
from surefoot._xla import scan
from surefoot.learners.base import AbstractLearner
from surefoot.learners.data import Layout, training_data
from surefoot.learners.online import AbstractOnlineLearner

Table = tuple[Float[Array, "rows state"], Float[Array, "rows n"], Bool[Array, " rows"]]


class Records(eqx.Module):
    """An online learner takes each flight's labels. Any other is fitted afresh on all of them."""

    learner: AbstractLearner
    table: Table | None
    filled: Array
    borrowed: bool = eqx.field(static=True)

    @classmethod
    def start(
        cls, learner: AbstractLearner, states: int, room: int, samples: Any, usable: Callable
    ) -> Self:
        n = states // 2
        known = jnp.zeros((0, states)), jnp.zeros((0, n)), jnp.zeros(0, bool)
        if samples is not None:
            layout, *rows = training_data(samples[0], samples[1], None)
            Layout.agreed(Layout((states,), (n,)), layout.input_shape, layout.output_shape)
            known = jnp.asarray(rows[0]), jnp.asarray(rows[1]), usable(jnp.asarray(rows[0]))
        count = len(known[0])
        if isinstance(learner, AbstractOnlineLearner):
            roomy = learner if learner.reserved else learner.reserve(room + count, states, n)
            records = cls(roomy, None, jnp.int32(0), not learner.reserved)
            return records.add(*known) if count else records
        if learner.layout is not None:
            raise ValueError(
                "This learner is fitted afresh after each flight, which would lose its samples. "
                "Pass it unfitted, with those as `samples=(xs, ys)`."
            )
        xs, ys, where = (jnp.pad(a, [(0, room)] + [(0, 0)] * (a.ndim - 1)) for a in known)
        return cls(learner.fit(xs, ys, where=where), (xs, ys, where), jnp.int32(count), False)

    def add(self, xs: Array, ys: Array, where: Array) -> Self:
        if self.table is not None:
            rows = zip(self.table, (xs, ys, where), strict=True)
            table = tuple(lax.dynamic_update_slice_in_dim(a, b, self.filled, 0) for a, b in rows)
            learner = self.learner.fit(table[0], table[1], where=table[2])
            return replace(self, learner=learner, table=table, filled=self.filled + len(xs))
        arrays, fixed = eqx.partition(self.learner, eqx.is_array)

        def take(arrays: Any, row: tuple[Array, Array, Array]) -> tuple[Any, None]:
            learner = eqx.combine(arrays, fixed).update(row[0], row[1], where=row[2])
            return eqx.filter(learner, eqx.is_array), None

        arrays = scan(take, arrays, (xs, ys, where), len(xs))[0]
        return replace(self, learner=eqx.combine(arrays, fixed))

    def finish(self) -> AbstractLearner:
        if self.borrowed:
            assert isinstance(self.learner, AbstractOnlineLearner)
            return self.learner.release()
        return self.learner

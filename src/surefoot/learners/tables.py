"""LACKI's samples in one table, all of which every step reads.

That suits an accelerator, where a search that branches would stall every lane. It also suits a
learner that forgets, whose time and memory then never change.
"""

import math
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from surefoot._trees import replace
from surefoot._xla import LANES, least, least_integer, least_of_each, over_prefix
from surefoot.learners.distance import Distance
from surefoot.learners.scores import Ceilings, Score, Slopes, rows_of, scores_of


def _blank(rows: int, size: int) -> Float[Array, "rows slots"]:
    return jnp.zeros((rows, LANES * math.ceil(size / LANES)))


def _least(scores: list[Array], among: Array) -> list[Array]:
    return least_of_each([jnp.where(among, values, jnp.inf) for values in scores])


class AbstractTable(eqx.Module):
    """A column of `data` is a sample: its d inputs, then its m labels."""

    data: Float[Array, "d+m slots"]
    filled: Int[Array, ""]
    inputs: int = eqx.field(static=True)

    @property
    def slots(self) -> Int[Array, " slots"]:
        return jnp.arange(self.data.shape[1], dtype=jnp.int32)

    @property
    def held(self) -> Bool[Array, " slots"]:
        return self.slots < self.filled

    def samples(self) -> tuple[Float[Array, "n d"], Float[Array, "n m"], Bool[Array, " n"]]:
        """Every slot's input and label, and which slots hold a sample."""
        return self.data[: self.inputs].T, self.data[self.inputs :].T, self.held

    def search(
        self, x: Array, distance: Distance, score: Score, start: list[Array], needed: Array
    ) -> tuple[list[Array], tuple[()]]:
        """The least of each score and its `start`, over all samples."""

        def read(n: int) -> list[Array]:
            if not n:
                return [jnp.full_like(value, jnp.inf) for value in start]
            return _least(
                scores_of(self.data[:, :n], x, distance, score), self.slots[:n] < self.filled
            )

        found = self._reading(read, needed)
        return [jnp.where(f < s, f, s) for f, s in zip(found, start, strict=True)], ()

    def _reading(self, read: Callable[[int], list[Array]], needed: Array) -> list[Array]:
        """`read` of as many of the first slots as can matter."""
        return read(len(self.slots))


class Flat(AbstractTable):
    """Keeps every sample."""

    @classmethod
    def empty(cls, inputs: int, outputs: int, capacity: int) -> Self:
        return cls(_blank(inputs + outputs, capacity + 1), jnp.int32(0), inputs)

    def padded(self, capacity: int) -> Self:
        more = max(0, _blank(0, capacity + 1).shape[1] - self.data.shape[1])
        return replace(self, data=jnp.pad(self.data, ((0, 0), (0, more))))

    def add(self, sample: Array, home: tuple[()], wanted: Array, distance: Distance) -> Self:
        # An unwanted sample is written too, past the count, where nothing reads it.
        data = lax.dynamic_update_index_in_dim(self.data, sample, self.filled, 1)
        return replace(self, data=data, filled=self.filled + wanted)

    def packed(self, samples: Float[Array, "n d+m"], where: Bool[Array, " n"]) -> Self:
        """The table with these samples and no others."""
        slots = jnp.where(where, jnp.cumsum(where) - 1, len(self.slots))
        data = self.data.at[:, slots].set(samples.T, mode="drop")
        return replace(self, data=data, filled=where.sum(dtype=jnp.int32))

    def _reading(self, read: Callable[[int], list[Array]], needed: Array) -> list[Array]:
        return over_prefix(jnp.where(needed, self.filled, 0), len(self.slots), read)


class Latest(AbstractTable):
    """Keeps the latest `size` samples."""

    notes: Float[Array, "m+1 slots"]
    """Each sample's worst `Slopes` against newer ones, so a pair is forgotten with the older."""
    oldest: Int[Array, ""]
    size: int = eqx.field(static=True)

    @classmethod
    def empty(cls, inputs: int, outputs: int, size: int) -> Self:
        data, notes = _blank(inputs + outputs, size), _blank(outputs + 1, size)
        return cls(data, jnp.int32(0), inputs, notes, jnp.int32(0), size)

    def slide(
        self, x: Array, slopes: Slopes, clash: Array, wanted: Array, distance: Distance
    ) -> tuple[Self, Array, Array, Array]:
        """Replace the oldest sample. Also gives the window's slope, largest label and clash."""
        m, here = len(slopes.y), wanted & (self.slots == self.oldest)
        scores = jnp.stack(scores_of(self.data, x, distance, slopes))
        notes = jnp.where(wanted & self.held & (scores < self.notes), scores, self.notes)
        notes = jnp.where(here, jnp.append(jnp.zeros(m), -clash.astype(x.dtype))[:, None], notes)
        table = replace(
            self,
            data=jnp.where(here, jnp.concatenate([x, slopes.y])[:, None], self.data),
            notes=notes,
            filled=jnp.minimum(self.filled + wanted, self.size),
            oldest=(self.oldest + wanted) % self.size,
        )
        worst = -jnp.stack([least(row) for row in rows_of(notes)])
        labels = lax.stop_gradient(table.data[self.inputs :])
        largest = -jnp.stack([least(-jnp.abs(row)) for row in rows_of(labels)])
        return table, worst[:m], largest, worst[m] > 0


class Best(AbstractTable):
    """Keeps the `size` samples that tighten the bounds most."""

    notes: Float[Array, "2*m slots"]
    """How far the others' bounds lie from each sample, above and below.

    These are lowered as samples arrive, so can only be too low, and the weakest is checked again.
    """
    size: int = eqx.field(static=True)

    @classmethod
    def empty(cls, inputs: int, outputs: int, size: int) -> Self:
        data, notes = _blank(inputs + outputs, size), _blank(2 * outputs, size)
        return cls(data, jnp.int32(0), inputs, notes, size)

    def offer(self, x: Array, y: Array, wanted: Array, distance: Distance, constant: Array) -> Self:
        """Keep the sample if there is room, or if it is worth more than the weakest."""
        frozen, at, label, constant = lax.stop_gradient((self, x, y, constant))
        held, ceilings, d = self.held, Ceilings(constant), self.inputs
        # Over L, the gaps of every output are distances, whatever its units.
        unit = jnp.tile(1 / jnp.where(constant > 0, constant, 1), 2)

        def worth(gaps: Array) -> Array:
            return sum(jnp.maximum(gaps[k], 0) * unit[k] for k in range(len(unit)))  # pyright: ignore

        def gaps(scores: list[Array], label: Array, among: Array) -> Array:
            return jnp.stack(_least(scores, among)) - jnp.concatenate([label, -label])

        worths = jnp.where(held, worth(frozen.notes), jnp.inf)
        worths = lax.optimization_barrier(worths)
        weakest = least_integer(jnp.where(worths == least(worths), self.slots, self.size - 1))
        rival = lax.dynamic_index_in_dim(frozen.data, weakest, 1, keepdims=False)
        others = held & (self.slots != weakest)
        theirs = gaps(scores_of(frozen.data, rival[:d], distance, ceilings), rival[d:], others)
        scores = scores_of(frozen.data, at, distance, ceilings)
        ours, room = gaps(scores, label, held), self.filled < self.size

        kept = wanted & (room | (worth(ours) > worth(theirs)))
        here = kept & (self.slots == jnp.where(room, self.filled, weakest))
        signed = jnp.concatenate([frozen.data[d:], -frozen.data[d:]])
        # yᵢ + L d, less twice yᵢ, plus y, is the new sample's bound at sample i, less yᵢ.
        nearer = jnp.stack(scores) - 2 * signed + jnp.concatenate([label, -label])[:, None]
        notes = jnp.where(wanted & (self.slots == weakest), theirs[:, None], frozen.notes)
        notes = jnp.where(kept, jnp.minimum(notes, nearer), notes)
        return replace(
            self,
            data=jnp.where(here, jnp.concatenate([x, y])[:, None], self.data),
            notes=lax.stop_gradient(jnp.where(here, ours[:, None], notes)),
            filled=self.filled + (kept & room),
        )

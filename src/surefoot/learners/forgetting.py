"""A fixed number of LACKI's samples, and two ways to choose the one that leaves.

Every step sweeps the whole table, so its time and memory never change.
"""

import math
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from surefoot._trees import replace
from surefoot._xla import LANES, least, least_integer
from surefoot.learners.distance import Distance
from surefoot.learners.scores import Ceilings, Score, Slopes, rows_of, scores_of


class Table(eqx.Module):
    """A column of `data` is a sample: its d inputs, then its m labels."""

    data: Float[Array, "d+m slots"]
    notes: Float[Array, "k slots"]
    """What the rule of forgetting keeps about each sample."""
    filled: Int[Array, ""]
    oldest: Int[Array, ""]
    inputs: int = eqx.field(static=True)
    size: int = eqx.field(static=True)

    @classmethod
    def empty(cls, inputs: int, outputs: int, size: int) -> Self:
        slots = LANES * math.ceil(size / LANES)
        data, notes = jnp.zeros((inputs + outputs, slots)), jnp.zeros((2 * outputs, slots))
        return cls(data, notes, jnp.int32(0), jnp.int32(0), inputs, size)

    @property
    def slots(self) -> Int[Array, " slots"]:
        return jnp.arange(self.data.shape[1], dtype=jnp.int32)

    def samples(self) -> tuple[Float[Array, "n d"], Float[Array, "n m"], Bool[Array, " n"]]:
        """Every slot's input and label, and which slots hold a sample."""
        return self.data[: self.inputs].T, self.data[self.inputs :].T, self.slots < self.filled

    def search(
        self, x: Array, distance: Distance, score: Score, start: list[Array], needed: Array
    ) -> tuple[list[Array], Int[Array, ""]]:
        """The least of each score and its `start`, over all samples."""
        found = self._least(scores_of(self.data, x, distance, score), self.slots < self.filled)
        return [jnp.where(f < s, f, s) for f, s in zip(found, start, strict=True)], jnp.int32(0)

    def _least(self, scores: list[Array], among: Array) -> list[Array]:
        return [least(jnp.where(among, values, jnp.inf)) for values in scores]

    def slide(
        self, x: Array, slopes: Slopes, clash: Array, wanted: Array, distance: Distance
    ) -> tuple[Self, Array, Array, Array]:
        """Replace the oldest sample. Also gives the window's slope, largest label and clash.

        A sample's notes are its worst scores against newer ones. So a pair is forgotten with the
        older of the two, and the result is that of a fit on the window.
        """
        m, here = len(slopes.y), wanted & (self.slots == self.oldest)
        scores = jnp.stack(scores_of(self.data, x, distance, slopes))
        worse = wanted & (self.slots < self.filled) & (scores < self.notes[: m + 1])
        own = jnp.append(jnp.zeros(m), -clash.astype(x.dtype))
        notes = jnp.where(here, own[:, None], jnp.where(worse, scores, self.notes[: m + 1]))
        table = replace(
            self,
            data=jnp.where(here, jnp.concatenate([x, slopes.y])[:, None], self.data),
            notes=jnp.concatenate([notes, self.notes[m + 1 :]]),
            filled=jnp.minimum(self.filled + wanted, self.size),
            oldest=(self.oldest + wanted) % self.size,
        )
        worst = -jnp.stack([least(row) for row in rows_of(notes)])
        labels = lax.stop_gradient(table.data[self.inputs :])
        largest = -jnp.stack([least(-jnp.abs(row)) for row in rows_of(labels)])
        return table, worst[:m], largest, worst[m] > 0

    def offer(self, x: Array, y: Array, wanted: Array, distance: Distance, constant: Array) -> Self:
        """Keep the sample if there is room, or if it tightens the bounds more than another does.

        A sample's notes are how far the others' bounds lie from it, above and below. They are
        lowered as samples arrive, so can only be too low, and the weakest is checked again.
        """
        frozen, at, label, constant = lax.stop_gradient((self, x, y, constant))
        held, ceilings, d = self.slots < self.filled, Ceilings(constant), self.inputs
        # Over L, the gaps of every output are distances, whatever its units.
        unit = jnp.tile(1 / jnp.where(constant > 0, constant, 1), 2)

        def worth(gaps: Array) -> Array:
            return sum(jnp.maximum(gaps[k], 0) * unit[k] for k in range(len(unit)))  # pyright: ignore

        def gaps(scores: list[Array], label: Array, among: Array) -> Array:
            return jnp.stack(self._least(scores, among)) - jnp.concatenate([label, -label])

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

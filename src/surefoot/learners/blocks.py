"""Samples kept in blocks of neighbours, so that a search can skip most of them, exactly.

Each block has a box around its inputs and labels. A score that never falls as the distance or the
label grows has a lower bound over a box, and a block whose bound cannot beat the best score so far
is not read. A new sample joins the nearest block, and a full block splits across its widest side.
With blocks of about √n samples, a search costs about √n.
"""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from surefoot._trees import replace
from surefoot._xla import LANES, fetch, least, least_integer, rarely
from surefoot.learners.distance import Distance
from surefoot.learners.scores import Score, rows_of, scores_of

_NONE = jnp.iinfo(jnp.int32).max


def _at(array: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


def _put(array: Array, value: Array, *start: Array | int) -> Array:
    indices = [jnp.asarray(index, jnp.int32) for index in start]
    return lax.dynamic_update_slice(array, value, indices, allow_negative_indices=False)


def block_size(capacity: int) -> int:
    return LANES * max(1, round(math.sqrt(capacity / 2) / LANES))


def _block_count(capacity: int, size: int) -> int:
    # A split leaves two blocks half full, and nothing ever leaves a block otherwise.
    return LANES * math.ceil((2 * capacity // size + 1) / LANES)


class Blocks(eqx.Module):
    """A column of `data` is a sample: its d inputs, then its m labels."""

    data: Float[Array, "blocks d+m size"]
    boxes: Float[Array, "2*(d+m) blocks"]
    """The least of each row of a block, and then the least of its negative."""
    counts: Int[Array, " blocks"]
    used: Int[Array, ""]
    inputs: int = eqx.field(static=True)

    @classmethod
    def empty(cls, inputs: int, outputs: int, capacity: int) -> Self:
        rows, size = inputs + outputs, block_size(capacity)
        blocks = _block_count(capacity, size)
        return cls(
            jnp.zeros((blocks, rows, size)),
            jnp.full((2 * rows, blocks), jnp.inf, float),
            jnp.zeros(blocks, jnp.int32),
            jnp.int32(1),
            inputs,
        )

    @property
    def size(self) -> int:
        return self.data.shape[2]

    def padded(self, capacity: int) -> Self:
        """The same blocks, and enough empty ones for `capacity` samples in all."""
        more = (0, max(0, _block_count(capacity, self.size) - len(self.counts)))
        return replace(
            self,
            data=jnp.pad(self.data, (more, (0, 0), (0, 0))),
            boxes=jnp.pad(self.boxes, ((0, 0), more), constant_values=jnp.inf),
            counts=jnp.pad(self.counts, more),
        )

    def samples(self) -> tuple[Float[Array, "n d"], Float[Array, "n m"], Bool[Array, " n"]]:
        """Every slot's input and label, and which slots hold a sample."""
        table = self.data.transpose(0, 2, 1).reshape(-1, self.data.shape[1])
        held = jnp.arange(self.size) < self.counts[:, None]
        return table[:, : self.inputs], table[:, self.inputs :], held.reshape(-1)

    def add(self, sample: Array, home: Array, wanted: Array, distance: Distance) -> Self:
        """Put a sample in the block `home`, if `wanted`."""
        # An unwanted sample is written too, past the block's count, where nothing reads it.
        count = _at(self.counts, home)
        corner = jnp.where(wanted, jnp.concatenate([sample, -sample]), jnp.inf)
        box = jnp.minimum(_at(self.boxes, home, 1), lax.stop_gradient(corner))
        state = (
            _put(self.data, sample[None, :, None], home, 0, count),
            _put(self.boxes, box[:, None], 0, home),
            _put(self.counts, (count + wanted)[None], home),
            self.used,
        )
        weights = jnp.stack(distance.weighted([jnp.ones(())] * self.inputs))
        full = count + wanted == self.size
        data, boxes, counts, used, *_ = rarely(
            full, _split, (*state, home, lax.stop_gradient(weights))
        )
        return replace(self, data=data, boxes=boxes, counts=counts, used=used)

    def search(
        self, x: Array, distance: Distance, score: Score, start: list[Array], needed: Array
    ) -> tuple[list[Array], Int[Array, ""]]:
        """The least of each score and its `start`, over all samples, and the block nearest to `x`.

        If not `needed`, no block is read.
        """
        return _search((self, x, distance, score, start, needed))


def _split(state: tuple[Array, ...], full: Array) -> tuple[Array, ...]:
    """Move the upper half of the block `home`, along its widest side, to a new block."""
    data, boxes, counts, used, home, weights = state
    _, rows, size = data.shape
    block, box, slots = _at(data, home), _at(boxes, home, 1), jnp.arange(size, dtype=jnp.int32)
    widths = -(box[: len(weights)] + box[rows : rows + len(weights)])
    along = _at(block, jnp.argmax(weights * widths))
    # Ranking by comparison stands in for a sort, which XLA cannot put inside a kernel.
    before = (along[:, None] > along) | ((along[:, None] == along) & (slots[:, None] > slots))
    rank = jnp.where(full, before.sum(1, dtype=jnp.int32), slots)
    block = block[:, jnp.where(slots[:, None] == rank, slots, 0).max(1)]
    count = jnp.where(full, size // 2, _at(counts, home))
    # Lanes of a `vmap` that have no need to split rewrite their home block as it is.
    moved = jnp.where(full, jnp.roll(block, size // 2, axis=1), block)
    for index, part in (home, block), (jnp.where(full, used, home), moved):
        signed = lax.stop_gradient(jnp.concatenate([part, -part]))
        box = jax.vmap(least)(jnp.where(slots < count, signed, jnp.inf))
        data = _put(data, part[None], index, 0, 0)
        boxes = _put(boxes, box[:, None], 0, index)
        counts = _put(counts, count[None], index)
    return data, boxes, counts, used + full, home, weights


def _visit(
    blocks: Blocks, x: Array, distance: Distance, score: Score, start: list[Array], needed: Array
) -> tuple[list[Array], list[Array], Array]:
    """Read the blocks that can matter, nearest first. Also returns the block of each winner."""
    d, rows, sides = len(x), blocks.data.shape[1], rows_of(blocks.boxes)
    gap = distance.to_boxes(x, sides[:d], [-side for side in sides[rows : rows + d]])
    bounds = score(gap, sides[d:rows] + sides[rows + d :], box=True)
    # One integer a block orders them by gap, with the block's index in the low bits.
    index = jnp.arange(len(gap), dtype=jnp.int32)
    mask = 2 ** (len(gap) - 1).bit_length() - 1
    keys = jnp.where(
        index < blocks.used, gap.astype(jnp.float32).view(jnp.int32) & ~mask | index, _NONE
    )
    slots = jnp.arange(blocks.size, dtype=jnp.int32)

    def read(
        carry: tuple[Array, list[Array], list[Array]],
    ) -> tuple[Array, list[Array], list[Array]]:
        key, best, winners = carry
        block = key & mask
        held = slots < _at(blocks.counts, block)
        scores = scores_of(fetch(blocks.data, block), x, distance, score)
        found = [least(jnp.where(held, values, jnp.inf)) for values in scores]
        winners = [jnp.where(f < b, block, w) for f, b, w in zip(found, best, winners, strict=True)]
        best = [jnp.where(f < b, f, b) for f, b in zip(found, best, strict=True)]
        matters = jnp.zeros(len(gap), bool)
        for bound, value in zip(bounds, best, strict=True):
            matters |= bound < value
        return least_integer(jnp.where(matters & (keys > key), keys, _NONE)), best, winners

    nearest = least_integer(keys)
    first = jnp.where(needed, nearest, _NONE), start, [jnp.int32(-1)] * len(start)
    _, best, winners = lax.while_loop(lambda carry: carry[0] < _NONE, read, first)
    return best, winners, nearest & mask


@eqx.filter_custom_jvp
def _search(args: tuple) -> tuple[list[Array], Array]:
    best, _, nearest = _visit(*args)
    return best, nearest


@_search.def_jvp
def _search_jvp(primals: tuple, tangents: tuple) -> tuple:
    """A loop of unknown length has no reverse mode, so find the winners and score them again."""
    arrays, rest = eqx.partition(primals[0], eqx.is_array)
    _, winners, nearest = _visit(*eqx.combine(lax.stop_gradient(arrays), rest))

    def rescore(args: tuple) -> tuple[list[Array], Array]:
        blocks, x, distance, score, start, _ = args
        best = []
        for k, winner in enumerate(winners):
            block = jnp.maximum(winner, 0)
            values = scores_of(_at(blocks.data, block), x, distance, score)[k]
            held = jnp.arange(blocks.size) < _at(blocks.counts, block)
            value = values[jnp.argmin(jnp.where(held, values, jnp.inf))]
            best.append(jnp.where(winner < 0, start[k], value))
        return best, nearest

    return eqx.filter_jvp(rescore, primals, tangents)

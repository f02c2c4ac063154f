"""Samples kept in a tree of boxes, so that a search can skip most of them, exactly.

A block of the lowest level holds neighbouring samples. A block of each level above holds a box
around the inputs and labels of each of its children. A score that never falls as the distance or
the label grows has a lower bound over a box, and a child whose bound cannot beat the best score so
far is not read. A new sample joins the nearest block, and a full block splits across its widest
side, as in an R-tree. In few dimensions a search then costs about log n.
"""

import functools
import math
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from surefoot._trees import replace, select
from surefoot._xla import LANES, fetch, least, least_integer, rarely
from surefoot.learners.distance import Distance
from surefoot.learners.scores import Score, rows_of, scores_of

_NONE = jnp.iinfo(jnp.int32).max
_CHILD, _COUNT = -2, -1
_BIAS = 2**23
_FAN = 32
_WIDEST_ROOT = 192

Path = tuple[Int[Array, ""], ...]
"""The column to follow at each level, from the root down to a block of samples."""


def _at(array: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


def _put(array: Array, value: Array, *start: Array | int) -> Array:
    indices = [jnp.asarray(index, jnp.int32) for index in start]
    return lax.dynamic_update_slice(array, value, indices, allow_negative_indices=False)


def _column(level: Array, block: Array, slot: Array) -> Array:
    start, size = (block, jnp.int32(0), slot), (1, level.shape[1], 1)
    return lax.dynamic_slice(level, start, size, allow_negative_indices=False).reshape(-1)


def _written(number: Array | int) -> Float[Array, ""]:
    """An index or a count as a float whose low bits hold it, which is quicker to read back."""
    return jnp.asarray(number + _BIAS, float)


def _read(entry: Array) -> Array:
    return lax.stop_gradient(entry).astype(jnp.float32).view(jnp.int32) & (_BIAS - 1)


def _block(level: Array, block: Array) -> Float[Array, "rows size"]:
    return fetch(level, (block, 0, 0), (1, *level.shape[1:]))[0]


def _child(level: Array, block: Array, slot: Array) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """The index of the child in a slot, and its count."""
    entries = fetch(level, (block, level.shape[1] + _CHILD, slot), (1, 2, 1))
    return _read(entries[0, 0, 0]), _read(entries[0, 1, 0])


def _shapes(inputs: int, outputs: int, capacity: int) -> list[tuple[int, int, int]]:
    # A split leaves two blocks half full, and nothing ever leaves a block otherwise.
    size = 32 if capacity < 1000 else 64 if capacity < 4000 else 128
    shapes = [(2 * capacity // size + 1, inputs + outputs, size)]
    rows = 2 * (inputs + outputs) + 2
    while shapes[0][0] > _WIDEST_ROOT:
        shapes.insert(0, (2 * shapes[0][0] // _FAN + 1, rows, _FAN))
    return [(1, rows, LANES * math.ceil(shapes[0][0] / LANES)), *shapes]


class Blocks(eqx.Module):
    """Levels of blocks, with the root first.

    In the last level, a column is a sample: its d inputs, then its m labels. In the others it is a
    child: the least of each of those rows, the least of each one's negative, its index, and how
    many columns it has.
    """

    levels: tuple[Float[Array, "blocks rows size"], ...]
    used: tuple[Int[Array, ""], ...]
    """How many blocks each level below the root has."""
    inputs: int = eqx.field(static=True)

    @classmethod
    def empty(cls, inputs: int, outputs: int, capacity: int) -> Self:
        levels = [jnp.zeros(shape) for shape in _shapes(inputs, outputs, capacity)]
        for depth in range(len(levels) - 1):
            first = jnp.full(levels[depth].shape[1], jnp.inf, float)
            first = (
                first.at[_CHILD].set(_written(0)).at[_COUNT].set(_written(depth < len(levels) - 2))
            )
            levels[depth] = _put(levels[depth], first[None, :, None], 0, 0, 0)
        return cls(tuple(levels), (jnp.int32(1),) * (len(levels) - 1), inputs)

    def padded(self, capacity: int) -> Self | None:
        """The same blocks with room for `capacity` samples, unless the tree must change shape."""
        shapes = _shapes(self.inputs, self.levels[-1].shape[1] - self.inputs, capacity)
        if len(shapes) != len(self.levels) or shapes[-1][2] != self.levels[-1].shape[2]:
            return None
        levels = tuple(
            jnp.pad(
                level, [(0, max(0, new - old)) for new, old in zip(shape, level.shape, strict=True)]
            )
            for level, shape in zip(self.levels, shapes, strict=True)
        )
        return replace(self, levels=levels)

    def samples(self) -> tuple[Float[Array, "n d"], Float[Array, "n m"], Bool[Array, " n"]]:
        """Every slot's input and label, and which slots hold a sample."""
        counts = self.used[0][None]
        for level, below in zip(self.levels, self.levels[1:], strict=False):
            held = jnp.arange(level.shape[2]) < counts[:, None]
            children, sizes = (_read(level[:, row]) for row in (_CHILD, _COUNT))
            counts = jnp.zeros(len(below), jnp.int32).at[children].add(held * sizes)
        data = self.levels[-1]
        table = data.transpose(0, 2, 1).reshape(-1, data.shape[1])
        held = jnp.arange(data.shape[2]) < counts[:, None]
        return table[:, : self.inputs], table[:, self.inputs :], held.reshape(-1)

    def add(self, sample: Array, home: Path, wanted: Array, distance: Distance) -> Self:
        """Put a sample in the block at `home`, if `wanted`."""
        corner = jnp.where(wanted, lax.stop_gradient(jnp.concatenate([sample, -sample])), jnp.inf)
        levels, blocks, counts = list(self.levels), [jnp.int32(0)], [self.used[0]]
        for depth, slot in enumerate(home):
            old = lax.optimization_barrier(_column(levels[depth], blocks[-1], slot))
            more = wanted & (depth == len(home) - 1)
            new = jnp.concatenate(
                [jnp.minimum(old[:_CHILD], corner), old[_CHILD:_COUNT], old[_COUNT:] + more]
            )
            levels[depth] = _put(levels[depth], new[None, :, None], blocks[-1], 0, slot)
            blocks.append(_read(old[_CHILD]))
            counts.append(_read(old[_COUNT]))
        # An unwanted sample is written too, past the block's count, where nothing reads it.
        levels[-1] = _put(levels[-1], sample[None, :, None], blocks[-1], 0, counts[-1])
        weights = lax.stop_gradient(jnp.stack(distance.weighted([jnp.ones(())] * self.inputs)))
        state = _Splitting(levels, list(self.used), blocks, counts, home, weights)
        full = counts[-1] + wanted == levels[-1].shape[2]
        state = rarely(full, functools.partial(_split, len(home)), state)
        return replace(self, levels=tuple(state.levels), used=tuple(state.used))

    def search(
        self, x: Array, distance: Distance, score: Score, start: list[Array], needed: Array
    ) -> tuple[list[Array], Path]:
        """The least of each score and its `start`, over all samples, and the block nearest to `x`.

        If not `needed`, no block is read.
        """
        return _search((self, x, distance, score, start, needed))


class _Splitting(NamedTuple):
    levels: list[Array]
    used: list[Array]
    blocks: list[Array]
    """The index of each block on the way to `home`."""
    counts: list[Array]
    home: Path
    weights: Float[Array, " d"]


def _split(depth: int, state: _Splitting, full: Array) -> _Splitting:
    """Move the upper half of a block, along its widest side, to a new one, and so on upward."""
    levels, used, blocks, counts, home, weights = state
    levels, used, d = list(levels), list(used), len(weights)
    is_leaf, rows, size = depth == len(home), levels[-1].shape[1], levels[depth].shape[2]
    parent, slot, siblings = blocks[depth - 1], home[depth - 1], counts[depth - 1]
    block, old = _at(levels[depth], blocks[depth]), _column(levels[depth - 1], parent, slot)
    block, old = lax.optimization_barrier((block, old))
    axis = jnp.argmax(weights * -(old[:d] + old[rows : rows + d]))
    along = _at(block, axis) if is_leaf else _at(block, axis) / 2 - _at(block, rows + axis) / 2
    block = jnp.where(full, _sorted(block, along), block)
    # Lanes of a `vmap` that have no need to split rewrite what they have, as it is.
    moved = jnp.where(full, jnp.roll(block, size // 2, axis=1), block)
    fresh = select(full, (used[depth - 1], siblings), (blocks[depth], slot))
    for (index, place), part in ((blocks[depth], slot), block), (fresh, moved):
        sides = lax.stop_gradient(jnp.concatenate([part, -part]) if is_leaf else part[:_CHILD])
        box = lax.map(
            lambda side: least(jnp.where(jnp.arange(size) < size // 2, side, jnp.inf)), sides
        )
        column = jnp.where(
            full, jnp.append(box, jnp.stack([_written(index), _written(size // 2)])), old
        )
        levels[depth] = _put(levels[depth], part[None], index, 0, 0)
        levels[depth - 1] = _put(levels[depth - 1], column[None, :, None], parent, 0, place)
    used[depth - 1] += full
    if depth == 1:
        return state._replace(levels=levels, used=used)
    count = _written(siblings + full).reshape(1, 1, 1)
    above = levels[depth - 2]
    count = jnp.where(full, count, _column(above, blocks[depth - 2], home[depth - 2])[_COUNT])
    levels[depth - 2] = _put(above, count, blocks[depth - 2], above.shape[1] - 1, home[depth - 2])
    overflows = full & (siblings + 1 == levels[depth - 1].shape[2])
    return rarely(
        overflows, functools.partial(_split, depth - 1), state._replace(levels=levels, used=used)
    )


def _sorted(block: Float[Array, "rows size"], keys: Float[Array, " size"]) -> Array:
    """The columns in the order of their keys. XLA cannot put its own sort inside a kernel."""
    slots = jnp.arange(len(keys), dtype=jnp.int32)

    def count(other: Array, ranks: Array) -> Array:
        key = _at(keys, other)
        return ranks + ((key < keys) | ((key == keys) & (other < slots)))

    ranks = lax.fori_loop(0, len(keys), count, 0 * slots)

    def place(slot: Array, ordered: Array) -> Array:
        return _put(ordered, _at(block, slot, 1)[:, None], 0, _at(ranks, slot))

    return lax.fori_loop(0, len(keys), place, jnp.zeros_like(block))


class _Found(NamedTuple):
    best: list[Array]
    winners: list[tuple[Array, Array]]
    """The index and the count of the block in which each best score lies."""
    nearest: Int[Array, ""]
    home: Path


def _visit(
    blocks: Blocks, x: Array, distance: Distance, score: Score, start: list[Array], needed: Array
) -> _Found:
    """Read the blocks that can matter, nearest first."""
    levels, d, rows = blocks.levels, len(x), blocks.levels[-1].shape[1]

    def read(block: Array, count: Array, found: _Found) -> _Found:
        held = jnp.arange(levels[-1].shape[2], dtype=jnp.int32) < count
        scores = scores_of(_block(levels[-1], block), x, distance, score)
        lows = [least(jnp.where(held, values, jnp.inf)) for values in scores]
        both = zip(lows, found.best, found.winners, strict=True)
        pairs = [
            select(low < best, (low, (block, count)), (best, winner)) for low, best, winner in both
        ]
        return found._replace(best=[p[0] for p in pairs], winners=[p[1] for p in pairs])

    def descend(block: Array, count: Array, path: Path, found: _Found) -> _Found:
        level = levels[len(path)]
        children = _block(level, block)
        sides, index = rows_of(children), jnp.arange(children.shape[1], dtype=jnp.int32)
        gap = distance.to_boxes(x, sides[:d], [-side for side in sides[rows : rows + d]])
        bounds = score(gap, sides[d:rows] + sides[rows + d : 2 * rows], box=True)
        # One integer a child orders them by gap, with its slot in the low bits.
        mask = 2 ** (len(gap) - 1).bit_length() - 1
        keys = gap.astype(jnp.float32).view(jnp.int32) & ~mask | index
        keys = jnp.where(index < count, keys, _NONE)

        def after(key: Array, best: list[Array]) -> Array:
            matters = functools.reduce(jnp.logical_or, map(jnp.less, bounds, best))
            return least_integer(jnp.where(matters & (keys > key), keys, _NONE))

        def enter(carry: tuple[Array, _Found]) -> tuple[Array, _Found]:
            key, found = carry
            slot, depth = key & mask, len(path) + 1
            child, count = _child(level, block, slot)
            if depth < len(levels) - 1:
                found = descend(child, count, (*path, slot), found)
            else:
                nearest, home = select(key < found.nearest, (key, (*path, slot)), found[2:])
                found = read(child, count, found._replace(nearest=nearest, home=home))
            return after(key, found.best), found

        first = after(jnp.int32(-1), found.best)
        return lax.while_loop(lambda carry: carry[0] < _NONE, enter, (first, found))[1]

    zero = jnp.int32(0)
    nothing = _Found(
        start, [(zero, zero)] * len(start), jnp.int32(_NONE), (zero,) * len(blocks.used)
    )
    return descend(zero, jnp.where(needed, blocks.used[0], 0), (), nothing)


@eqx.filter_custom_jvp
def _search(args: tuple) -> tuple[list[Array], Path]:
    found = _visit(*args)
    return found.best, found.home


@_search.def_jvp
def _search_jvp(primals: tuple, tangents: tuple) -> tuple:
    """A loop of unknown length has no reverse mode, so find the winners and score them again."""
    arrays, rest = eqx.partition(primals[0], eqx.is_array)
    found = _visit(*eqx.combine(lax.stop_gradient(arrays), rest))

    def rescore(args: tuple) -> tuple[list[Array], Path]:
        blocks, x, distance, score, start, _ = args
        best = []
        for k, (block, count) in enumerate(found.winners):
            values = scores_of(_at(blocks.levels[-1], block), x, distance, score)[k]
            value = least(jnp.where(jnp.arange(len(values)) < count, values, jnp.inf))
            best.append(jnp.where(count == 0, start[k], value))
        return best, found.home

    return eqx.filter_jvp(rescore, primals, tangents)

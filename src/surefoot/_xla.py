"""What it takes to make sequential code fast in XLA. Nothing here changes a result."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.core import eval_jaxpr
from jax.custom_batching import custom_vmap, sequential_vmap
from jaxtyping import Array, Bool, Float, Int, Shaped

from surefoot._kernel import as_one_kernel, as_one_step, may_be_declined

T = TypeVar("T")

LANES = 32
"""XLA's CPU backend splits a longer reduction into a tree, which it does not vectorise."""
_PARTS, _SHORTEST_PART = 8, 32
_CHEAP_TO_COPY = 2**13
_GROUPS = 12


def runs_in_lockstep() -> bool:
    """Whether new arrays go to an accelerator."""
    chosen = jax.config.jax_default_device  # pyright: ignore
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) != "cpu"


def least_integer(values: Int[Array, " n"]) -> Int[Array, ""]:
    """The minimum, for a length that is a multiple of `LANES`."""
    if len(values) > 12 * LANES and runs_in_lockstep():
        return values.min()
    if len(values) > 12 * LANES:
        # Fused into every slice, the work that makes `values` would swamp the compiler.
        values = lax.optimization_barrier(values)
    slices = [values[start : start + LANES] for start in range(0, len(values), LANES)]
    return functools.reduce(jnp.minimum, slices).min()


@jax.custom_jvp
def least(values: Float[Array, " n"]) -> Float[Array, ""]:
    """The minimum of values that are not NaN.

    It is taken over integers in the same order, since LLVM vectorises that reduction only.
    """
    integer = jnp.dtype(f"int{8 * values.itemsize}")
    info = jnp.iinfo(integer)

    def flip(bits: Array) -> Array:
        return bits ^ ((bits >> (info.bits - 1)) & info.max)

    return flip(least_integer(flip(values.view(integer)))).view(values.dtype)


@least.defjvp
def _least_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return least(primals[0]), tangents[0][jnp.argmin(primals[0])]


@jax.custom_jvp
def least_of_each(rows: list[Array]) -> list[Array]:
    """`least` of each row. A GPU takes them in one pass, or it would store what they share."""
    if not runs_in_lockstep():
        return [least(row) for row in rows]
    top = [jnp.asarray(jnp.inf, row.dtype) for row in rows]
    return lax.reduce(rows, top, lambda a, b: list(map(lax.min, a, b)), (0,))


@least_of_each.defjvp
def _least_of_each_jvp(primals: tuple, tangents: tuple) -> tuple[list[Array], list[Array]]:
    return jax.jvp(lambda rows: [least(row) for row in rows], primals, tangents)


def fetch(array: Array, start: Sequence[Array | int], size: Sequence[int]) -> Array:
    """A dynamic slice, for several readers.

    From JAX 0.12, a loop in which two operations each read 256 KiB is refused one kernel, however
    little of it they use. So the slice of a large array is copied out first.
    """
    indices = [jnp.asarray(index, jnp.int32) for index in start]
    part = lax.dynamic_slice(array, indices, size, allow_negative_indices=False)
    return lax.optimization_barrier(part) if array.nbytes > 250_000 else part


def _differentiated_as(plain: Callable[..., T], fast: Callable[..., T]) -> Callable[..., T]:
    """Run `fast`, except under differentiation, where `plain` stands in for it.

    Under `vmap` the two must batch the same outputs, or `grad` of that `vmap` fails.
    """
    function = eqx.filter_custom_jvp(lambda args: fast(*args))
    function.def_jvp(
        lambda primals, tangents: eqx.filter_jvp(lambda args: plain(*args), primals, tangents)
    )
    return lambda *args: function(args)


@custom_vmap
def _most_in_any_lane(value: Shaped[Array, "*lanes"]) -> Shaped[Array, ""]:
    return value.max()


_most_in_any_lane.def_vmap(lambda size, batched, value: (_most_in_any_lane(value), False))


@custom_vmap
def _true_in_each_lane(*arrays: Array) -> Bool[Array, ""]:
    return jnp.array(True)


_true_in_each_lane.def_vmap(
    lambda size, batched, *arrays: (jnp.broadcast_to(_true_in_each_lane(*arrays), size), True)
)


def _in_every_lane(outputs: T, inputs: Any) -> T:
    """The outputs, batched by each `vmap` that batches any of the inputs."""
    batched = _true_in_each_lane(*lax.stop_gradient(jax.tree.leaves(inputs)))
    return jax.tree.map(lambda output: lax.select(batched, output, output), outputs)


def rarely(needed: Bool[Array, ""], change: Callable[[T, Array], T], state: T) -> T:
    """`change(state, needed)`, skipped at no cost when not `needed`.

    `change` must leave the state alone if told that it is not needed, and close over no array.
    XLA copies the buffers that pass through a `cond`, but not those of a loop that runs once or
    never. A GPU, though, asks the host whether to go on with a loop, and takes a branch by itself.
    Under `vmap` the change runs for all lanes if any needs it, which saves a second copy.
    """

    def loop(state: T, needed: Array) -> T:
        body = as_one_step(change) if may_be_declined(state) else change

        def once(carry: tuple[Array, T]) -> tuple[Array, T]:
            return jnp.array(False), body(carry[1], needed)

        return lax.while_loop(lambda carry: carry[0], once, (_most_in_any_lane(needed), state))[1]

    def branch(state: T, needed: Array) -> T:
        def once(state: T, _: None) -> tuple[T, None]:
            return lax.cond(_most_in_any_lane(needed), change, lambda s, _: s, state, needed), None

        return lax.scan(once, state, length=1)[0]

    is_small = sum(leaf.size for leaf in jax.tree.leaves(state)) <= _CHEAP_TO_COPY
    fast = branch if runs_in_lockstep() and is_small else loop
    return _differentiated_as(branch, fast)(state, needed)


def in_few_lanes(needed: Bool[Array, ""], change: Callable[[T, Array], T], state: T) -> T:
    """`rarely`, for a costly change. On a GPU, only groups of the lanes that need it run it."""

    def together(state: T, needed: Array) -> T:
        return _in_every_lane(rarely(needed, change, state), (state, needed))

    def in_groups(lanes: int, batched: Any, *args: Any) -> tuple[T, Any]:
        def widened(leaf: Array, has_lanes: bool) -> Array:
            return leaf if has_lanes else lax.broadcast(leaf, [lanes])

        state, needed = jax.tree.map(widened, args, tuple(batched))
        size = math.ceil(lanes / _GROUPS)
        (queue,) = jnp.nonzero(needed, size=size * _GROUPS, fill_value=lanes)

        def run(index: Array, state: T) -> T:
            group = lax.dynamic_slice_in_dim(queue, index * size, size)
            part = jax.tree.map(lambda leaf: leaf.at[group].get(mode="clip"), (state, needed))
            part = jax.vmap(change)(*part)
            return jax.tree.map(lambda old, new: old.at[group].set(new, mode="drop"), state, part)

        groups = _most_in_any_lane((needed.sum() + size - 1) // size)
        return lax.fori_loop(0, groups, run, state), jax.tree.map(lambda _: True, state)

    if not runs_in_lockstep():
        return rarely(needed, change, state)
    grouped = custom_vmap(together)
    grouped.def_vmap(in_groups)
    return _differentiated_as(together, grouped)(state, needed)


def over_prefix(count: Int[Array, ""], size: int, read: Callable[[int], T]) -> T:
    """`read(n)`, for a fixed n from `count` to `size`, of which few are compiled.

    n is a multiple of `LANES`, as `size` must be. Lanes share the largest `count`.
    """
    part = LANES * max(_SHORTEST_PART, math.ceil(size / LANES / _PARTS))
    sizes = [*range(0, size, part), size]
    index = lax.div(_most_in_any_lane(count) + (part - 1), jnp.asarray(part, count.dtype))
    return lax.switch(index, [functools.partial(read, n) for n in sizes])


def skipping(start: Int[Array, ""], loop: Callable[..., T], *args: Any) -> T:
    """`loop(0, *args)`, where the steps before `start` change nothing. It closes over no array.

    A derivative needs a fixed number of steps, and lanes must share theirs or each step copies.
    """
    return _differentiated_as(
        lambda _, *args: loop(0, *args),
        lambda start, *args: loop(-_most_in_any_lane(-start), *args),
    )(start, *args)


def sequential(loop: Callable[[], T], on_cpu: Callable[[], T] | None = None) -> T:
    """`loop()`, for a long loop of small steps that returns arrays. `on_cpu` must give the same.

    On a CPU, XLA spends about a microsecond a step on dispatch unless the whole loop is one kernel,
    and lanes that take turns beat lanes in lockstep. So there the loop is compiled whole, and
    `vmap` runs it lane by lane. Other backends and derivatives get the loop as it was written.
    """
    written, shapes = jax.make_jaxpr(loop, return_shape=True)()
    tuned = written if on_cpu is None else jax.make_jaxpr(on_cpu)()
    captured = [*written.consts, *([] if on_cpu is None else tuned.consts)]
    # The functions below outlive this call, so they must not hold on to its tracers.
    plain_jaxpr, tuned_jaxpr = written.jaxpr, tuned.jaxpr
    first, last = slice(len(written.consts)), slice(len(captured) - len(tuned.consts), None)

    def plain(*captured: Array) -> list[Array]:
        return eval_jaxpr(plain_jaxpr, captured[first])

    kernel = as_one_kernel(lambda *consts: eval_jaxpr(tuned_jaxpr, consts), tuned_jaxpr)
    in_turn = sequential_vmap(lambda *captured: kernel(*captured[last]))

    def fast(*captured: Array) -> list[Array]:
        return lax.platform_dependent(*captured, cpu=in_turn, default=plain)

    def differentiable(*captured: Array) -> list[Array]:
        return _in_every_lane(plain(*captured), captured)

    outputs = _differentiated_as(differentiable, fast)(*map(jnp.asarray, captured))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def scan(step: Callable[[T, Any], tuple[T, Any]], first: T, xs: Any, length: int) -> tuple[T, Any]:
    """`lax.scan`, run by `sequential`."""
    step = jax.jit(step)
    first = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), first)
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), xs)
    one = step.eval_shape(first, row)[1]
    rows = jax.tree.map(lambda y: jax.ShapeDtypeStruct((length, *y.shape), y.dtype), one)

    def body(index: Array, state: tuple[T, Any]) -> tuple[T, Any]:
        where = {"index": index, "axis": 0, "allow_negative_indices": False}
        take = functools.partial(lax.dynamic_index_in_dim, keepdims=False, **where)
        carry, y = step(state[0], jax.tree.map(take, xs))
        put = functools.partial(lax.dynamic_update_index_in_dim, **where)
        return carry, jax.tree.map(put, state[1], y)

    def in_whole_steps() -> tuple[T, Any]:
        return lax.fori_loop(
            0, length, as_one_step(body), (first, jax.tree.map(jnp.zeros_like, rows))
        )

    large = length > 0 and may_be_declined(first, xs, rows)
    return sequential(lambda: lax.scan(step, first, xs, length), in_whole_steps if large else None)

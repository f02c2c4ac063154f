"""What it takes to make sequential code fast in XLA. Nothing here changes a result."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.core import eval_jaxpr
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array, Bool, Float, Int

T = TypeVar("T")

LANES = 32
"""XLA's CPU backend splits a longer reduction into a tree, which it does not vectorise."""


def least_integer(values: Int[Array, " n"]) -> Int[Array, ""]:
    """The minimum, for a length that is a multiple of `LANES`."""
    if len(values) > 12 * LANES:
        # Fused into every slice, the work that makes `values` would swamp the compiler.
        values = lax.optimization_barrier(values)
    slices = [values[start : start + LANES] for start in range(0, len(values), LANES)]
    return functools.reduce(jnp.minimum, slices).min()


def least(values: Float[Array, " n"]) -> Float[Array, ""]:
    """The minimum of values that are not NaN.

    It is taken over integers in the same order, since LLVM vectorises that reduction only.
    """
    integer = jnp.dtype(f"int{8 * values.itemsize}")
    info = jnp.iinfo(integer)

    def flip(bits: Array) -> Array:
        return bits ^ ((bits >> (info.bits - 1)) & info.max)

    return flip(least_integer(flip(values.view(integer)))).view(values.dtype)


def fetch(array: Array, index: Int[Array, ""]) -> Array:
    """`array[index]`, for several readers.

    From JAX 0.12, a loop in which two operations each read 256 KiB is refused one kernel, however
    little of it they use. So the slice of a large array is copied out first.
    """
    part = lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)
    return lax.optimization_barrier(part) if array.nbytes > 250_000 else part


def _differentiated_as(plain: Callable[..., T], fast: Callable[..., T]) -> Callable[..., T]:
    """Run `fast`, except under differentiation, where `plain` stands in for it."""
    function = eqx.filter_custom_jvp(lambda args: fast(*args))
    function.def_jvp(
        lambda primals, tangents: eqx.filter_jvp(lambda args: plain(*args), primals, tangents)
    )
    return lambda *args: function(args)


@custom_vmap
def _in_any_lane(flag: Bool[Array, "*lanes"]) -> Bool[Array, ""]:
    return flag.any()


_in_any_lane.def_vmap(lambda size, batched, flag: (_in_any_lane(flag), False))


def rarely(needed: Bool[Array, ""], change: Callable[[T, Array], T], state: T) -> T:
    """`change(state, needed)`, skipped at no cost when not `needed`.

    `change` must leave the state alone if told that it is not needed, and close over no array.
    XLA copies the buffers that pass through a `cond`, but not those of a loop that runs once or
    never. Under `vmap` the loop runs for all lanes if any needs it, which saves a second copy.
    """

    def loop(state: T, needed: Array) -> T:
        def once(carry: tuple[Array, T]) -> tuple[Array, T]:
            return jnp.array(False), change(carry[1], needed)

        return lax.while_loop(lambda carry: carry[0], once, (_in_any_lane(needed), state))[1]

    def branch(state: T, needed: Array) -> T:
        return lax.cond(_in_any_lane(needed), change, lambda state, _: state, state, needed)

    return _differentiated_as(branch, loop)(state, needed)


# XLA's single-kernel emitter aborts on an operation that it lacks, so only these are given to it.
_INLINE = frozenset(
    """abs acos add and argmax argmin asin atan atan2 bitcast_convert_type broadcast_in_dim ceil
    clamp closed_call concatenate cond convert_element_type copy cos cosh custom_jvp_call
    custom_vmap_call div dynamic_slice dynamic_update_slice eq erf erf_inv exp expm1 floor
    gather ge gt integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg
    nonbatchable not optimization_barrier or pad platform_index pow random_bits random_fold_in
    random_split random_unwrap random_wrap reduce_and reduce_or rem reshape rev round rsqrt scan
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh slice split
    sqrt square squeeze stack stop_gradient sub tan tanh tile transpose unstack unvmap_any while
    xla_metadata_value xor
    """.split()  # noqa: SIM905
)
# On large float arrays, XLA hands these to a library, which that emitter cannot call.
_INLINE_IF_SMALL = frozenset({"dot_general", "reduce_max", "reduce_min", "reduce_sum"})
_SMALL = 1024
# A write to one place becomes a slice. The second is how diffrax stores a solver's stages.
_INLINE_IF_ONE_INDEX = frozenset({"scatter", "scatter-add", "maybe_set"})
_CHECKED_UP_TO = (0, 12)
"""Newer versions of JAX are left to choose their own kernels, until they have been tested."""


def _fits_one_kernel(jaxpr: Any) -> bool:
    def fits(equation: Any) -> bool:
        name = equation.primitive.name
        arrays = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        if name in _INLINE_IF_ONE_INDEX:
            return all(a.ndim <= (name != "maybe_set") for a in arrays if a.dtype.kind == "i")
        if name in _INLINE_IF_SMALL:
            return all(a.size <= _SMALL or a.dtype.kind == "i" for a in arrays)
        return name in _INLINE and all(map(_fits_one_kernel, jaxprs_in_params(equation.params)))

    return all(map(fits, jaxpr.eqns))


def _as_one_kernel(function: Callable[..., list[Array]], *args: Array) -> list[Array]:
    # The emitter also aborts on a parameter that nothing uses, so each is returned and kept alive.
    outputs, echo = jax.jit(lambda *args: lax.optimization_barrier((function(*args), args)))(*args)
    outputs = set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")
    return [lax.optimization_barrier((output, echo))[0] for output in outputs]  # pyright: ignore


def sequential(loop: Callable[[], T]) -> T:
    """`loop()`, for a long loop of small steps that returns arrays.

    On a CPU, XLA spends about a microsecond a step on dispatch unless the whole loop is one kernel,
    and lanes that take turns beat lanes in lockstep. So there the loop is compiled whole, and
    `vmap` runs it lane by lane. Other backends and derivatives get the loop as it was written.
    """
    closed, shapes = jax.make_jaxpr(loop, return_shape=True)()
    jaxpr = closed.jaxpr

    def plain(*captured: Array) -> list[Array]:
        return eval_jaxpr(jaxpr, captured)

    whole = jax.__version_info__[:2] <= _CHECKED_UP_TO and _fits_one_kernel(jaxpr)
    on_cpu = sequential_vmap(functools.partial(_as_one_kernel, plain) if whole else plain)

    def fast(*captured: Array) -> list[Array]:
        return lax.platform_dependent(*captured, cpu=on_cpu, default=plain)

    outputs = _differentiated_as(plain, fast)(*map(jnp.asarray, closed.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

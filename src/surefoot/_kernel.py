"""Ask XLA's CPU backend to compile a whole loop as one kernel.

From JAX 0.12 that is a request, which XLA declines if it must. Before, it is an order, and a loop
that XLA cannot compile so is an error or an abort. Most of this file guards against that.
`SUREFOOT_ONE_KERNEL=0` in the environment switches it all off.
"""

import os
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array

Function = Callable[..., list[Array]]


def as_one_kernel(function: Function, jaxpr: Any) -> Function:
    """`function`, which evaluates `jaxpr`, marked for one kernel if that is safe."""
    if _is_a_request():
        return _requested(function)
    if _is_off() or not _is_supported(jaxpr):
        return function

    def guarded(*args: Array) -> list[Array]:
        # A parameter that nothing uses aborts XLA. So none may be a constant, which it would fold
        # in, and each is returned and kept alive.
        args = lax.optimization_barrier(args)
        outputs, echo = _marked(lambda *a: lax.optimization_barrier((function(*a), a)), args)
        return [lax.optimization_barrier((output, echo))[0] for output in outputs]

    return guarded


def may_be_declined(*trees: Any) -> bool:
    """Whether a loop over these arrays needs `as_one_step`.

    XLA declines a loop whose body has two independent operations that each touch 256 KiB, however
    little of it they use, in the hope of running them side by side.
    """
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(trees))
    return _is_a_request() and size > 2**17


def as_one_step(body: Callable[..., Any]) -> Callable[..., Any]:
    """A loop's body as one operation, on a CPU."""
    body = jax.jit(body)
    return lambda *args: lax.platform_dependent(*args, cpu=_requested(body), default=body)


def _is_off() -> bool:
    return os.environ.get("SUREFOOT_ONE_KERNEL") == "0"


def _is_a_request() -> bool:
    return jax.__version_info__ >= (0, 12) and not _is_off()


def _requested(function: Callable[..., Any]) -> Callable[..., Any]:
    # The barrier keeps JAX from handing back an input, which the mark would then land on.
    return lambda *args: _marked(lambda *args: lax.optimization_barrier(function(*args)), args)


def _marked(function: Callable[..., Any], args: tuple[Array, ...]) -> Any:
    return set_xla_metadata(jax.jit(function)(*args), xla_cpu_small_call="true", inlineable="false")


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
_INLINE_IF_SMALL = frozenset({"reduce_max", "reduce_min", "reduce_sum"})
_SMALL = 1024
# A write to one place becomes a slice. The second is how diffrax stores a solver's stages.
_INLINE_IF_ONE_INDEX = frozenset({"scatter", "scatter-add", "maybe_set"})


def _is_supported(jaxpr: Any) -> bool:
    def supported(equation: Any) -> bool:
        name = equation.primitive.name
        arrays = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        if name == "dot_general":
            if sum(side > 1 for side in arrays[-1].shape) > 1:
                return all(side <= 4 for a in arrays for side in a.shape)
            return all(a.size <= _SMALL for a in arrays)
        if name in _INLINE_IF_ONE_INDEX:
            return all(a.ndim <= (name != "maybe_set") for a in arrays if a.dtype.kind == "i")
        if name in _INLINE_IF_SMALL:
            return all(a.size <= _SMALL or a.dtype.kind == "i" for a in arrays)
        return name in _INLINE and all(map(_is_supported, jaxprs_in_params(equation.params)))

    return all(map(supported, jaxpr.eqns))

"""A learner's memory to and from what is stored of it, for one learner or a batch."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from surefoot._trees import replace
from surefoot.learners.base import AbstractLearner


def stored(learner: AbstractLearner) -> PyTree:
    if learner.layout is None or type(learner)._stored is AbstractLearner._stored:
        return learner.memory
    return _call(learner, "_stored")


def restored(learner: AbstractLearner) -> AbstractLearner:
    """The learner whose `memory` so far holds only what was stored."""
    if learner.layout is None or type(learner)._restored is AbstractLearner._restored:
        return learner
    return replace(
        learner, memory=_call(replace(learner, memory=None), "_restored", learner.memory)
    )


def is_single_precision(tree: PyTree) -> bool:
    dtypes = {leaf.dtype for leaf in jax.tree.leaves(tree) if eqx.is_array(leaf)}
    return jnp.dtype("float32") in dtypes and jnp.dtype("float64") not in dtypes


def _call(learner: AbstractLearner, hook: str, *args: Any) -> PyTree:
    # In the learner's own precision, whichever JAX is set to now.
    with jax.enable_x64(not is_single_precision(args or learner.memory)):
        return _batched(learner, hook, *args)


@eqx.filter_jit
def _batched(learner: AbstractLearner, hook: str, *args: Any) -> PyTree:
    def call(learner: AbstractLearner, *args: Any) -> PyTree:
        return getattr(learner, hook)(*args)

    for _ in learner.count.shape:
        call = eqx.filter_vmap(call)
    return call(learner, *args)

"""Many independent trials, on every core or on the GPU."""

import functools
import inspect
import math
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot._inputs import random_key, whole
from surefoot._trees import is_staging, is_traced

_BATCHES_A_CORE = 32
"""Enough for smooth progress and an even finish, and few enough to cost nothing."""
_BATCH_BYTES = 2**20
_LARGEST_BATCH = 4096
_NO_ARGS = object()


def monte_carlo(
    trial: Callable[..., PyTree],
    n: int,
    *,
    key: PRNGKeyArray,
    args: PyTree = _NO_ARGS,
    memory: int = 4 * 2**30,
    progress: Callable[[int], object] | bool = False,
) -> PyTree:
    """Stack `trial(fold_in(key, i))` for i below `n`, so that trial i depends on nothing else.

    As with `jax.jit`, a trial is compiled once, with the values that it captured then. Pass what
    changes through `args`.

    Args:
        trial: `key -> pytree`, or `(key, args) -> pytree`.
        n: the number of trials.
        key: gives the same trials to every study that shares it.
        args: any pytree. New numbers of the same shapes do not recompile.
        memory: the most bytes that the results and the running trials may take together.
        progress: True prints a count to standard error. A function is called with the number of
            trials that have finished.
    """
    n, key = whole(n, "n", at_least=1), random_key(key)
    study, numbers = _split(trial, args)
    program, out = jax.make_jaxpr(study.one, return_shape=True)(key, numbers, np.int32(0))
    if is_traced((key, numbers, program.consts)) or is_staging():
        indices = jnp.arange(n, dtype=jnp.int32)
        return _unpack(jax.vmap(study.one, (None, None, 0))(key, numbers, indices))

    shapes, tree = jax.tree.flatten(out)
    each = sum(math.prod(shape.shape) * shape.dtype.itemsize for shape in shapes)
    # The results stand twice for a moment, as they go from the host to the device.
    spare = memory - 2 * n * each
    if spare < 0:
        raise _over_budget(f"The results of {n:,} trials need", 2 * n * each, memory)
    plan = _in_turn if jax.default_backend() == "cpu" else _in_lockstep
    run, size, workers = plan(study, key, numbers, n, each, spare)
    results = [np.empty((n, *shape.shape), shape.dtype) for shape in shapes]

    def batch(start: int) -> int:
        count = min(size, n - start)
        outputs = run(key, numbers, np.int32(start), np.int32(count))
        for result, output in zip(results, jax.tree.leaves(outputs), strict=True):
            result[start : start + count] = np.asarray(output)[:count]
        return start + count

    report = functools.partial(_print_progress, n) if progress is True else progress
    pool = ThreadPoolExecutor(workers)
    try:
        for finished in pool.map(batch, range(0, n, size)):
            if report:
                report(finished)
    finally:
        pool.shutdown(cancel_futures=True)
    return _unpack(jax.tree.unflatten(tree, jax.device_put(results)))


def replay(
    trial: Callable[..., PyTree],
    i: int,
    *,
    key: PRNGKeyArray,
    args: PyTree = _NO_ARGS,
    **options: Any,
) -> PyTree:
    """Run trial `i` of a study alone. `options` go to the trial, so that it can record more."""
    i, key = whole(i, "i", at_least=0), random_key(key)
    study, numbers = _split(functools.partial(trial, **options) if options else trial, args)
    return _unpack(study.one(key, numbers, np.int32(i)))


def _split(trial: Any, args: PyTree) -> tuple["_Study", PyTree]:
    if not callable(trial):
        raise ValueError(f"`trial` must be a function of a key, not {type(trial).__name__}.")
    if inspect.ismethod(trial):
        # Its object may have changed since the last study, so it counts as a new function.
        trial = functools.partial(trial)
    numbers, rest = eqx.partition((trial, args), (eqx.is_array, eqx.is_array_like))
    leaves, structure = jax.tree.flatten(rest)
    study = _study(tuple(leaves), structure)
    return study, numbers


class _Key(eqx.Module):
    """A PRNG key as plain integers, which NumPy can hold."""

    data: Array
    kind: Any = eqx.field(static=True)


def _pack(leaf: Any) -> Any:
    if not eqx.is_array_like(leaf):
        raise ValueError(f"A trial must return arrays and numbers, but it returned {leaf!r}.")
    array = jnp.asarray(leaf)
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return _Key(jax.random.key_data(array), jax.random.key_impl(array))
    return array


def _unpack(tree: PyTree) -> PyTree:
    def unpack(leaf: Any) -> Any:
        is_key = isinstance(leaf, _Key)
        return jax.random.wrap_key_data(leaf.data, impl=leaf.kind) if is_key else leaf

    return jax.tree.map(unpack, tree, is_leaf=lambda leaf: isinstance(leaf, _Key))


class _Study(NamedTuple):
    """A trial, compiled alone and in two kinds of batch."""

    one: Any
    in_turn: Any
    in_lockstep: Any


@functools.lru_cache(maxsize=64)
def _study(leaves: tuple[Any, ...], structure: Any) -> _Study:
    @jax.jit
    def one(key: Array, numbers: PyTree, index: Array) -> PyTree:
        trial, args = eqx.combine(numbers, jax.tree.unflatten(structure, leaves))
        key = jax.random.fold_in(key, index)
        return jax.tree.map(_pack, trial(key) if args is _NO_ARGS else trial(key, args))

    def in_turn(size: int, key: Array, numbers: PyTree, start: Array, count: Array) -> PyTree:
        def fill(i: Array, results: PyTree) -> PyTree:
            put = functools.partial(lax.dynamic_update_index_in_dim, index=i, axis=0)
            return jax.tree.map(put, results, one(key, numbers, start + i))

        shapes = one.eval_shape(key, numbers, start)
        blank = jax.tree.map(lambda shape: jnp.zeros((size, *shape.shape), shape.dtype), shapes)
        return lax.fori_loop(jnp.int32(0), count, fill, blank)

    def in_lockstep(size: int, key: Array, numbers: PyTree, start: Array, count: Array) -> PyTree:
        indices = start + jnp.arange(size, dtype=jnp.int32)
        return jax.vmap(one, (None, None, 0))(key, numbers, indices)

    return _Study(one, jax.jit(in_turn, static_argnums=0), jax.jit(in_lockstep, static_argnums=0))


def _compile(batch: Any, size: int, key: Array, numbers: PyTree) -> tuple[Any, int]:
    """A batch of `size` trials, and the bytes that it takes to run."""
    compiled = batch.lower(size, key, numbers, np.int32(0), np.int32(0)).compile()
    usage = compiled.memory_analysis()
    return compiled, usage.temp_size_in_bytes + usage.output_size_in_bytes


def _in_turn(
    study: _Study, key: Array, numbers: PyTree, n: int, each: int, spare: int
) -> tuple[Any, int, int]:
    """Each core runs its trials one after another. The program does not depend on `n`."""
    slots = max(1, min(_LARGEST_BATCH, _BATCH_BYTES // max(each, 1)))
    run, needed = _compile(study.in_turn, slots, key, numbers)
    if needed > spare:
        raise _over_budget("After the results, running a trial needs", needed, spare)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, spare // max(needed, 1))
    return run, min(slots, math.ceil(n / (workers * _BATCHES_A_CORE))), workers


def _in_lockstep(
    study: _Study, key: Array, numbers: PyTree, n: int, each: int, spare: int
) -> tuple[Any, int, int]:
    """An accelerator runs as many trials side by side as fit."""
    size = min(n, _LARGEST_BATCH)
    while True:
        size = math.ceil(n / math.ceil(n / size))
        run, needed = _compile(study.in_lockstep, size, key, numbers)
        if needed <= spare:
            return run, size, 1
        if size == 1:
            raise _over_budget("After the results, running a trial needs", needed, spare)
        size = max(1, size * spare // needed)


def _over_budget(what: str, needed: int, allowed: int) -> ValueError:
    return ValueError(
        f"{what} {needed / 2**20:,.1f} MiB, but `memory` leaves {allowed / 2**20:,.1f} MiB. "
        "Return less from each trial (try `record=None`), or raise `memory`."
    )


def _print_progress(n: int, finished: int) -> None:
    print(
        f"\r{finished:,} of {n:,} trials", end="\n" * (finished == n), file=sys.stderr, flush=True
    )

"""Many independent trials, on every core, device and host."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from surefoot._inputs import random_key, whole
from surefoot._trees import is_staging, is_traced
from surefoot.simulation import processes
from surefoot.simulation.batches import Results, Runner, over_budget, where
from surefoot.simulation.checkpoint import resumed
from surefoot.simulation.fingerprint import digest
from surefoot.simulation.program import NO_ARGS, Axes, Study, unpack

MEMORY = 4 * 2**30
_MOST_JOBS = 2**31 - 1

Progress = Callable[[int], object] | bool
Folder = str | os.PathLike[str] | None


def monte_carlo(
    trial: Callable[..., PyTree],
    n: int,
    *,
    key: PRNGKeyArray,
    args: PyTree = NO_ARGS,
    checkpoint: Folder = None,
    memory: int = MEMORY,
    progress: Progress = False,
) -> PyTree:
    """Stack `trial(fold_in(key, i))` for i below `n`, so that trial i depends on nothing else.

    The trials are shared among all devices, and among the processes of a `jax.distributed` job.
    Each process must make the same call, and gets the whole result.

    A trial is compiled again if a value that it names has changed. Pass what changes through
    `args`, which spares that.

    Args:
        trial: `key -> pytree`, or `(key, args) -> pytree`.
        n: the number of trials.
        key: gives the same trials to every study that shares it.
        args: any pytree. New numbers of the same shapes do not recompile.
        checkpoint: a folder that keeps trials as they finish. Only those that it lacks are run.
            It is refused if it holds a different study, or if another is writing to it.
        memory: the most bytes that the results and the running trials may take together.
        progress: True prints a count to standard error. A function is called with the number of
            trials that have finished.
    """
    return run_study(trial, n, key, args, [], checkpoint, memory, progress)


def replay(
    trial: Callable[..., PyTree],
    i: int,
    *,
    key: PRNGKeyArray,
    args: PyTree = NO_ARGS,
    **options: Any,
) -> PyTree:
    """Run trial `i` of a study alone. `options` go to the trial, so that it can record more."""
    i, key = whole(i, "i", at_least=0), random_key(key)
    if i >= _MOST_JOBS:
        raise ValueError(f"`i` must be below {_MOST_JOBS:,}, but it is {i:,}.")
    if options and callable(trial):
        trial = functools.partial(trial, **options)
    return unpack(Study(trial, key, args, []).job(i))


def run_study(
    trial: Callable[..., PyTree],
    n: int,
    key: PRNGKeyArray,
    args: PyTree,
    grid: Axes,
    folder: Folder,
    memory: int,
    progress: Progress,
) -> PyTree:
    """`n` trials at each point of `grid`. An empty grid has one point."""
    if jax.sharding.get_abstract_mesh().axis_names and not (is_staging() or is_traced(args)):
        with jax.set_mesh(None):  # the caller's mesh would clash with the study's own
            return run_study(trial, n, key, args, grid, folder, memory, progress)
    n, key = whole(n, "n", at_least=1), random_key(key)
    study = Study(trial, key, args, grid)
    n *= math.prod(study.sizes)
    if n > _MOST_JOBS:
        raise ValueError(f"A study has at most {_MOST_JOBS:,} trials, not {n:,}. Split it by key.")
    if study.is_traced:
        if folder is not None:
            raise ValueError(
                "A study under `jit`, `vmap` or `grad` has no values to keep. Call it outside "
                "them, or drop `checkpoint`."
            )
        return study.arranged(jax.tree.leaves(jax.vmap(study.job)(jnp.arange(n, dtype=jnp.int32))))
    # The results stand twice for a moment, as they go from the host to the device.
    needed = 2 * n * study.program.each
    if needed > memory:
        raise over_budget(f"The results of {n:,} trials need", needed, memory)
    if progress is True:
        progress = functools.partial(_print_progress, n) if jax.process_index() == 0 else False
    results = Results(study.program, n)
    _fill(study, results, folder, int(min(memory - needed, sys.maxsize)), progress or None)
    return study.arranged(results.leaves)


def _fill(
    study: Study,
    results: Results,
    folder: Folder,
    spare: int,
    report: Callable[[int], object] | None,
) -> None:
    n, count, checkpoint = len(results.done), jax.process_count(), None
    with contextlib.ExitStack() as stack:
        if count > 1:
            processes.agree(digest([str(study.identity()), n]))
        with processes.together():
            if folder is not None and jax.process_index() == 0:
                checkpoint = stack.enter_context(resumed(folder, study.identity(), results))
        if count > 1:
            processes.hand_out(results)
        jobs = where(~results.done)
        total = n - len(jobs)

        def finished(more: int) -> None:
            nonlocal total
            total += more
            if checkpoint:
                checkpoint.save_if_due()
            if report:
                report(total)

        with processes.together():
            if total:
                finished(0)
            if not len(jobs):
                return
            runner = Runner(study.program, study.inputs, math.ceil(len(jobs) / count), spare)
        run = runner.run if count == 1 else functools.partial(processes.run_in_rounds, runner)
        run(jobs, results, finished)
        with processes.together():
            stack.close()


def _print_progress(n: int, finished: int) -> None:
    print(
        f"\r{finished:,} of {n:,} trials", end="\n" * (finished == n), file=sys.stderr, flush=True
    )

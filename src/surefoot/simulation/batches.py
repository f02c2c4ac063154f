"""Running jobs on the devices of this process: in turn on each core, or in lockstep on a GPU."""

import functools
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from surefoot.simulation.program import Program

Jobs = Int[np.ndarray, " jobs"]

_BATCHES_A_CORE = 32
"""Enough for smooth progress and an even finish, and few enough to cost nothing."""
_BATCH_SECONDS = 0.1
"""A batch on a CPU stops growing here, so that Ctrl-C is prompt and a kill loses little."""
_BATCH_BYTES = 2**20
_LARGEST_BATCH = 4096
_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


class Results:
    """The results so far, on the host."""

    def __init__(self, program: Program, n: int) -> None:
        self.leaves = [np.empty((n, *shape.shape), shape.dtype) for shape in program.shapes]
        self.done = np.zeros(n, bool)
        self.each = program.each

    def put(self, jobs: Jobs, rows: list[np.ndarray]) -> None:
        for leaf, part in zip(self.leaves, rows, strict=True):
            leaf[jobs] = part
        self.done[jobs] = True  # last, since another thread may be saving what is done

    def pieces(self, jobs: Jobs, size: int) -> list[Jobs]:
        """`jobs`, in parts whose results take about `size` bytes."""
        step = max(1, size // (self.each + jobs.itemsize))
        return [jobs[start : start + step] for start in range(0, len(jobs), step)]


def where(mask: np.ndarray) -> Jobs:
    return np.arange(len(mask), dtype=np.int32)[mask]


def in_turn(program: Program, inputs: list[Array], jobs: Array, count: Array) -> list[Array]:
    def fill(i: Array, results: list[Array]) -> list[Array]:
        put = functools.partial(lax.dynamic_update_index_in_dim, index=i, axis=0)
        return jax.tree.map(put, results, program(inputs, jobs[i]))

    blank = [jnp.zeros((len(jobs), *shape.shape), shape.dtype) for shape in program.shapes]
    return lax.fori_loop(jnp.int32(0), count[0], fill, blank)


def in_lockstep(program: Program, inputs: list[Array], jobs: Array, count: Array) -> list[Array]:
    return jax.vmap(program, (None, 0))(inputs, jobs)


class Batch(NamedTuple):
    """A compiled program that runs up to `slots` jobs on each of `devices`."""

    compiled: Any
    inputs: list[Array]
    slots: int
    devices: int
    needed: int
    """The bytes that it takes on each device."""

    @classmethod
    def of(
        cls, route: Callable, program: Program, inputs: Any, slots: int, devices: Any
    ) -> "Batch":
        batch, everywhere = functools.partial(route, program), devices[0]
        if len(devices) > 1:
            mesh = Mesh(np.array(devices), ("jobs",), axis_types=(AxisType.Auto,))
            whole, split = PartitionSpec(), PartitionSpec("jobs")
            specs = {"in_specs": (whole, split, split), "out_specs": split}
            batch = jax.shard_map(batch, mesh=mesh, check_vma=False, **specs)
            everywhere = NamedSharding(mesh, whole)
        inputs, name = jax.device_put(inputs, everywhere), (route, slots, tuple(devices))
        if name not in program.compiled:
            jobs, counts = (
                np.zeros(slots * len(devices), np.int32),
                np.zeros(len(devices), np.int32),
            )
            jitted = jax.jit(batch, keep_unused=True)
            program.compiled[name] = jitted.lower(inputs, jobs, counts).compile(_OPTIONS)
        usage = program.compiled[name].memory_analysis()
        needed = usage.temp_size_in_bytes + usage.output_size_in_bytes
        return cls(program.compiled[name], inputs, slots, len(devices), needed)

    def __call__(self, jobs: Jobs) -> list[np.ndarray]:
        """Deal the jobs out to the devices. A slot that is left over names a real job."""
        slot, device = np.divmod(np.arange(len(jobs)), self.devices)
        places = device * self.slots + slot
        padded = np.full(self.devices * self.slots, jobs[0], np.int32)
        padded[places] = jobs
        counts = np.bincount(device, minlength=self.devices).astype(np.int32)
        rows = slice(len(jobs)) if self.devices == 1 else places
        return [np.asarray(leaf)[rows] for leaf in self.compiled(self.inputs, padded, counts)]


class Runner:
    """Threads that share out jobs. `n` is about how many this process will run in all."""

    def __init__(self, program: Program, inputs: list[Any], n: int, spare: int) -> None:
        chosen = jax.config.jax_default_device  # pyright: ignore
        if isinstance(chosen, jax.Device):
            devices, backend = [chosen], chosen.platform
        else:
            devices, backend = jax.local_devices(backend=chosen), chosen or jax.default_backend()
        if backend == "cpu":
            self.batch, self.workers = _plan_turns(program, inputs, devices, spare)
            share = math.ceil(n / (self.workers * len(devices) * _BATCHES_A_CORE))
            self.slots, self.most = 1, min(self.batch.slots, share)
        else:
            self.batch, self.workers = _plan_lockstep(program, inputs, devices, spare, n), 1
            self.slots = self.most = self.batch.slots
        self.width = self.workers * self.batch.devices * self.slots
        """The fewest jobs that keep every device busy."""

    def run(self, jobs: Jobs, results: Results, finished: Callable[[int], object]) -> None:
        """Fill in `results`, and call `finished` with the size of each batch as it ends."""

        def batch(part: Jobs) -> int:
            began = time.perf_counter()
            results.put(part, self.batch(part))
            if time.perf_counter() - began < _BATCH_SECONDS:
                self.slots = min(self.most, max(self.slots, 2 * len(part) // self.batch.devices))
            return len(part)

        pool, running, start = ThreadPoolExecutor(self.workers), set(), 0
        try:
            while running or start < len(jobs):
                # The queue keeps the cores busy while this thread writes a checkpoint.
                while start < len(jobs) and len(running) < 3 * self.workers:
                    stop = start + self.slots * self.batch.devices
                    running.add(pool.submit(batch, jobs[start:stop]))
                    start = stop
                ended, running = wait(running, return_when=FIRST_COMPLETED)
                for future in ended:
                    finished(future.result())
        finally:
            pool.shutdown(cancel_futures=True)


def _plan_turns(program: Program, inputs: Any, devices: Any, spare: int) -> tuple[Batch, int]:
    """Each core runs its trials one after another. The program does not depend on their number."""
    slots = max(1, min(_LARGEST_BATCH, _BATCH_BYTES // max(program.each, 1)))
    batch = Batch.of(in_turn, program, inputs, slots, devices)
    room = spare // max(batch.needed, 1)
    if not room:
        raise over_budget("After the results, running a trial needs", batch.needed, spare)
    if room < len(devices):
        return _plan_turns(program, inputs, devices[:room], spare)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return batch, min(math.ceil((cores or 1) / len(devices)), room // len(devices))


def _plan_lockstep(program: Program, inputs: Any, devices: Any, spare: int, n: int) -> Batch:
    """Each accelerator runs as many trials side by side as fit."""
    share = math.ceil(n / len(devices))
    slots = min(share, _LARGEST_BATCH)
    while True:
        slots = math.ceil(share / math.ceil(share / slots))
        batch = Batch.of(in_lockstep, program, inputs, slots, devices)
        if batch.needed <= spare:
            return batch
        if slots == 1:
            raise over_budget("After the results, running a trial needs", batch.needed, spare)
        slots = max(1, slots * spare // batch.needed)


def over_budget(what: str, needed: int, allowed: int) -> ValueError:
    return ValueError(
        f"{what} {needed / 2**20:,.1f} MiB, but `memory` leaves {allowed / 2**20:,.1f} MiB. "
        "Return less from each trial (of a rollout, its `metrics` without its `trace` and "
        "`learner`), or raise `memory`."
    )

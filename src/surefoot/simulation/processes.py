"""Sharing a study among the processes of a `jax.distributed` job.

Every process must reach each exchange, so a failure in one is passed to all rather than raised.
"""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from surefoot.simulation.batches import Jobs, Results, Runner, where

_ROUND_SECONDS = 10.0
"""Rounds grow to this length, so that little of one is spent waiting for the slowest process."""
_EXCHANGE_BYTES = 2**24
_NOTE_BYTES = 2**14


def _gathered(data: bytes, size: int) -> np.ndarray:
    """Each process's bytes, as a row. Sizes are rounded up so that few need compiling."""
    padded = np.frombuffer(data.ljust(1 << size.bit_length()), np.uint8)
    return np.asarray(multihost_utils.process_allgather(padded))


def notes(note: Any) -> list[Any]:
    """Each process's small piece of JSON."""
    rows = _gathered(json.dumps(note).encode(), _NOTE_BYTES - 1)
    return [json.loads(row.tobytes()) for row in rows]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """If the block fails in any process, it fails in all."""
    if jax.process_count() == 1:
        yield
        return
    kinds = KeyboardInterrupt, ValueError, OSError, RuntimeError
    try:
        yield
    except BaseException as error:
        kind = next((i for i, kind in enumerate(kinds) if isinstance(error, kind)), -1)
        notes([kind, str(error)[:1000]])
        raise
    for process, failure in enumerate(notes(None)):
        if failure:
            raise kinds[failure[0]](f"Process {process} stopped: {failure[1]}")


def agree(study: str) -> None:
    """Refuse to mix the trials of processes that were given different studies."""
    if len(set(notes(study))) > 1:
        raise ValueError(
            "The processes of this job were given different studies. Each must pass the same "
            "trial, count, key and `args`, and run the same version of JAX."
        )


def _packed(results: Results, jobs: Jobs) -> bytes:
    return b"".join(leaf[jobs].tobytes() for leaf in results.leaves)


def _unpack(results: Results, jobs: Jobs, data: np.ndarray) -> None:
    rows, start = [], 0
    for leaf in results.leaves:
        stop = start + len(jobs) * leaf[:1].nbytes
        rows.append(data[start:stop].view(leaf.dtype).reshape(len(jobs), *leaf.shape[1:]))
        start = stop
    results.put(jobs, rows)


def hand_out(results: Results) -> None:
    """Give every process the results that process 0 read from its checkpoint."""

    def from_first(data: bytes, size: int) -> np.ndarray:
        padded = np.frombuffer(data.ljust(1 << size.bit_length()), np.uint8)
        return np.asarray(multihost_utils.broadcast_one_to_all(padded))

    if not notes(bool(results.done.any()))[0]:
        return
    n = len(results.done)
    done = from_first(results.done.tobytes(), n)[:n].view(bool)
    for jobs in results.pieces(where(done), _EXCHANGE_BYTES):
        _unpack(results, jobs, from_first(_packed(results, jobs), len(jobs) * results.each))


def run_in_rounds(
    runner: Runner, jobs: Jobs, results: Results, finished: Callable[[int], object]
) -> None:
    """Like `runner.run`, but each process runs a share of each round and is sent the rest."""
    count, start = jax.process_count(), 0
    share = max(notes(runner.width))
    most = max(share, _EXCHANGE_BYTES // (count * max(results.each, 1)))
    while start < len(jobs):
        whole, began = jobs[start : start + count * share], time.perf_counter()
        parts = [whole[process::count] for process in range(count)]
        mine = parts[jax.process_index()]
        with together():
            runner.run(mine, results, lambda _: None)
        rows = _gathered(_packed(results, mine), len(parts[0]) * results.each)
        with together():
            for part, data in zip(parts, rows, strict=True):
                _unpack(results, part, data)
            finished(len(whole))
        if max(notes(time.perf_counter() - began)) < _ROUND_SECONDS and 2 * share <= most:
            share *= 2
        start += len(whole)

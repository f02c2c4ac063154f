"""How long one prediction and one update take, each compiled and called from Python."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

import surefoot as sf


class Latency(NamedTuple):
    """Seconds, for each step of a flight."""

    prediction: Float[np.ndarray, " steps"]
    update: Float[np.ndarray, " steps"]


def stopwatch(
    elements: Sequence[Any], traces: Sequence[sf.Sample], dt: float
) -> Callable[[], list[Latency]]:
    """A compiled function that feeds each recorded flight to its fresh element, a step at a time.

    The elements differ only in their numbers, so they share their compilation.
    """
    steps, inputs = traces[0].x.shape
    outputs = traces[0].residual.shape[1]
    is_law = isinstance(elements[0], sf.AbstractAdaptiveLaw)
    ready = [
        e.init(inputs, outputs) if is_law else e.reserve(steps, inputs, outputs) for e in elements
    ]
    tree = jax.tree.structure(ready[0])

    # Bare leaves keep the cost of walking the pytree out of the times.
    @jax.jit
    def predict(leaves: list[Array], x: Array) -> Array:
        prediction = jax.tree.unflatten(tree, leaves).predict(x)
        return prediction if is_law else prediction.mean

    @jax.jit(donate_argnums=0)
    def update(leaves: list[Array], x: Array, y: Array) -> list[Array]:
        element = jax.tree.unflatten(tree, leaves)
        # A law takes as long over one error as over another, so the label stands in for it.
        return jax.tree.leaves(element.adapt(x, y, dt) if is_law else element.update(x, y))

    def time_flight(element: Any, trace: sf.Sample, steps: int) -> Latency:
        leaves = [jax.device_put(np.array(leaf)) for leaf in jax.tree.leaves(element)]
        seconds = []
        for x, y in zip(np.asarray(trace.x)[:steps], np.asarray(trace.residual), strict=False):
            start = time.perf_counter()
            predict(leaves, x).block_until_ready()
            middle = time.perf_counter()
            leaves = update(leaves, x, y)
            leaves[-1].block_until_ready()
            seconds.append((middle - start, time.perf_counter() - middle))
        return Latency(*np.array(seconds).T)

    time_flight(ready[0], traces[0], 3)  # compiles
    return lambda: [time_flight(e, trace, steps) for e, trace in zip(ready, traces, strict=True)]

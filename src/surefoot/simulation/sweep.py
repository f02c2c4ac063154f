"""A grid of parameters times trials, compiled once."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from surefoot._inputs import check_integers, check_resolution, floats
from surefoot._trees import is_traced
from surefoot.simulation.monte_carlo import MEMORY, Folder, Progress, run_study
from surefoot.simulation.program import NO_ARGS


class Sweep(eqx.Module):
    """The result of a sweep."""

    results: PyTree
    """Each leaf has one leading axis for each of `names`, and then the axis of trials."""
    grid: dict[str, Any]
    """The values of each parameter."""
    names: tuple[str, ...] = eqx.field(static=True)
    """The parameters, in the order of their axes."""


def sweep(
    trial: Callable[..., PyTree],
    grid: Mapping[str, Any],
    n: int,
    *,
    key: PRNGKeyArray,
    args: PyTree = NO_ARGS,
    checkpoint: Folder = None,
    memory: int = MEMORY,
    progress: Progress = False,
) -> Sweep:
    """Run the same `n` random trials at every combination of the values in `grid`.

    The other arguments are those of `monte_carlo`. Progress counts the trials of all points.

    Args:
        trial: is called as `trial(key, **point)`, or as `trial(key, args, **point)`.
        grid: the values of each parameter, by name. Each is a number, or an array of one shape.
    """
    if not isinstance(grid, Mapping) or not grid or not all(isinstance(name, str) for name in grid):
        raise ValueError(
            f"`grid` must give values by name, such as `{{'gain': [1.0, 2.0]}}`, not {grid!r}."
        )
    grid = {name: _values(values, f"grid[{name!r}]") for name, values in grid.items()}
    axes = [{name: values} for name, values in grid.items()]
    results = run_study(trial, n, key, args, axes, checkpoint, memory, progress)
    return Sweep(results, grid, tuple(grid))


def _values(values: Any, name: str) -> Any:
    """Known values stay as they were given, so that a table shows 0.1 and not its float32."""
    try:
        array = jnp.asarray(values) if is_traced(values) else np.array(values)
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind not in "biuf" or not array.ndim or not len(array):
        raise ValueError(
            f"`{name}` must be a list of numbers, or of arrays of one shape, not {values!r}. Text "
            "and functions change the program, so run a study for each of those."
        )
    floats(array, name, infinite=True)
    if isinstance(array, np.ndarray):
        check_integers(array, name)
        if array.dtype == np.float64 and np.isfinite(array).all():
            check_resolution(array.reshape(len(array), -1), name)
    return array

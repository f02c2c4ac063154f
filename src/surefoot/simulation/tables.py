"""Results as a tidy table: one row a trial, and one column a quantity."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from surefoot._trees import replace
from surefoot.simulation.sweep import Sweep
from surefoot.status import Status

Columns = dict[str, np.ndarray]

_WIDEST = 10_000


def table(
    results: PyTree, *, by: str | bool | None = None, names: Sequence[str] | None = None
) -> Columns:
    """A dict of columns, which `pandas.DataFrame` takes as it is.

    A column has the name of its leaf, with as much of the path as tells it from the others. A
    vector `x` becomes `x_0`, `x_1`, …, and a leaf named `status` or `…_status` becomes text. The
    learner of a result, and an exploration's tubes and flights, are left out.

    Args:
        results: of one study, of one sweep, or a dict of either by name.
        by: the column for the names in such a dict, by default "study". Without it, a dict is of
            studies if its values are not bare arrays and all give the same columns. False says
            that the dict is what one trial returned.
        names: for the items of a tuple that the trial returned, such as `("metrics", "status")`.
    """
    if not (by or (by is None and _are_studies(results, names))):
        return _study(results, names)
    if not isinstance(results, Mapping) or not results:
        raise ValueError(
            "`by` needs a dict of studies, such as `{'lacki': results, 'pd': others}`."
        )
    parts = {name: _study(part, names) for name, part in results.items()}
    first = next(iter(parts.values()))
    for name, part in parts.items():
        if odd := part.keys() ^ first.keys():
            raise ValueError(
                f"Study {name!r} and the first differ in the columns {sorted(odd)[:5]}. Return the "
                "same quantities from both, or make a table of each."
            )
    labels = np.fromiter(parts, object).repeat([len(part["trial"]) for part in parts.values()])
    stacked = [(name, np.concatenate([part[name] for part in parts.values()])) for name in first]
    return _distinct([(by if isinstance(by, str) else "study", labels), *stacked])


def _are_studies(results: PyTree, names: Sequence[str] | None) -> bool:
    if not isinstance(results, Mapping) or not results:
        return False
    if names is not None or any(isinstance(part, Sweep) for part in results.values()):
        return True
    paths = {frozenset(_leaves(part)) for part in results.values()}
    return len(paths) == 1 and () not in paths.pop()


def _study(results: PyTree, names: Sequence[str] | None) -> Columns:
    grid = {}
    if isinstance(results, Sweep):
        grid = {name: np.asarray(results.grid[name]) for name in results.names}
        results = results.results
    leaves = {path: _on_host(leaf) for path, leaf in _leaves(_named(results, names)).items()}
    axes = len(grid) + 1
    shapes = {leaf.shape[:axes] for leaf in leaves.values()}
    if len(shapes) != 1 or len(shape := next(iter(shapes))) != axes:
        raise ValueError(
            f"Every leaf must start with the axis of trials, but they start with {sorted(shapes)}. "
            "Pass what `monte_carlo` or `sweep` returned, and `by=` for a dict of studies."
        )
    *places, trial = np.indices(shape).reshape(axes, -1)
    wide = [
        (name, values[place]) for (name, values), place in zip(grid.items(), places, strict=True)
    ]
    wide.append(("trial", trial))
    for name, leaf in zip(_shortest(list(leaves)), leaves.values(), strict=True):
        wide.append((name, _spelt(name, leaf.reshape(len(trial), *leaf.shape[axes:]))))
    return _distinct(column for item in wide for column in _spread(*item))


def _named(results: PyTree, names: Sequence[str] | None) -> PyTree:
    if names is None:
        return results
    names = [names] if isinstance(names, str) else list(names)
    items = results if isinstance(results, tuple | list) else [results]
    if not len(items) == len(names) == len(set(names)):
        raise ValueError(
            f"The trial returned {len(items)} items, so `names` needs as many distinct names, "
            f"not {names}."
        )
    return [{name: item} for name, item in zip(names, items, strict=True)]


def _leaves(results: PyTree) -> dict[tuple[str | int, ...], Any]:
    """Each leaf by its path, in which an integer is a place in a sequence."""

    def part(key: Any) -> str | int:
        is_place = isinstance(key, jax.tree_util.SequenceKey)
        return key.idx if is_place else jax.tree_util.keystr((key,), simple=True)

    results = jax.tree.map(_without_state, results, is_leaf=lambda node: bool(_state(node)))
    return {tuple(map(part, path)): leaf for path, leaf in jax.tree.leaves_with_path(results)}


def _state(node: Any) -> list[str]:
    """The fields of a result that are no scores."""
    fields = dataclasses.fields(node) if dataclasses.is_dataclass(node) else ()
    return [field.name for field in fields if not field.metadata.get("tabled", True)]


def _without_state(node: Any) -> Any:
    return replace(node, **dict.fromkeys(_state(node))) if _state(node) else node


def _shortest(paths: list[tuple[str | int, ...]]) -> list[str]:
    """For each path, the shortest ending that no other has."""

    def endings(path: tuple[str | int, ...]) -> list[str]:
        parts: list[str] = []
        for part in path:
            if isinstance(part, str):
                parts.append(part)
            else:
                parts.append(f"{parts.pop() if parts else 'value'}_{part}")
        return [".".join(parts[i:]) for i in reversed(range(len(parts)))] or ["value"]

    options = [endings(path) for path in paths]
    uses = Counter(name for names in options for name in names)
    return [next((name for name in names if uses[name] == 1), names[-1]) for names in options]


def _on_host(leaf: Any) -> np.ndarray:
    if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    array = np.asarray(leaf)
    # NumPy knows bfloat16 and its kin only as raw bytes, and pandas not at all.
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def _spelt(name: str, values: np.ndarray) -> np.ndarray:
    is_status = name.replace(".", "_").split("_")[-1] == "status" and values.dtype.kind in "iu"
    if not (is_status and np.isin(values, list(Status)).all()):
        return values
    return np.array([Status(code).reason for code in range(len(Status))], object)[values]


def _spread(name: str, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if values.size > _WIDEST * len(values):
        raise ValueError(
            f"`{name}` has shape {values.shape[1:]} in each trial, which is too many columns. "
            "Leave it out, or return a summary of it."
        )
    for index in np.ndindex(values.shape[1:]):
        yield "_".join([name, *map(str, index)]), values[:, *index]


def _distinct(columns: Iterable[tuple[str, np.ndarray]]) -> Columns:
    found = {}
    for name, values in columns:
        if name in found:
            raise ValueError(f"Two columns would be named {name!r}. Rename one of them.")
        found[name] = values
    return found

"""A trial as a program: traced once, and kept for the next study."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_jaxpr
from jaxtyping import Array, PRNGKeyArray, PyTree

from surefoot._inputs import check_integers, check_resolution
from surefoot._snapshot import Snapshot
from surefoot._trees import is_staging, is_traced, tracing_users_code
from surefoot.simulation.fingerprint import digest, fingerprint

NO_ARGS = object()
Axes = list[dict[str, Any]]
"""One `{name: values}` an axis, since JAX would sort the names of a single dict."""


class Program:
    """One trace of a trial. All that is compiled or hashed comes from it, so they cannot differ."""

    def __init__(self, closed: Any) -> None:
        self.closed = closed
        self.shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in closed.out_avals]
        self.each = sum(math.prod(s.shape) * s.dtype.itemsize for s in self.shapes)
        """The bytes of one result."""
        self.compiled: dict[Any, Any] = {}

    def __call__(self, inputs: list[Array], index: Array) -> list[Array]:
        return eval_jaxpr(self.closed.jaxpr, self.closed.consts, *inputs, index)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.closed)


_program = functools.lru_cache(maxsize=64)(Program)


class Study:
    """A trial with its key and arguments. Job j is trial j // points, at point j % points."""

    def __init__(self, trial: Any, key: PRNGKeyArray, args: PyTree, grid: Axes) -> None:
        if not callable(trial):
            raise ValueError(f"`trial` must be a function of a key, not {type(trial).__name__}.")
        args = jax.tree.map(_checked, args)
        numbers, rest = eqx.partition((trial, args, grid), (eqx.is_array, *[eqx.is_array_like] * 2))
        key, numbers = jax.tree.map(_off_mesh, (key, numbers))
        self.key, self.numbers, self.sizes = key, numbers, _sizes(grid)
        self.texts = [leaf for leaf in jax.tree.leaves(rest) if isinstance(leaf, str)]
        self.function = _job(Snapshot(rest), jax.tree.structure(rest))
        with tracing_users_code():
            closed, self.out = jax.make_jaxpr(self.function, return_shape=True)(*self._at(0))
        self.is_traced = is_traced((key, numbers, closed.consts)) or is_staging()

    def _at(self, index: Any) -> tuple[Array, PyTree, Any]:
        return self.key, self.numbers, np.int32(index) if isinstance(index, int) else index

    def job(self, index: Any) -> PyTree:
        return self.function(*self._at(index))

    @functools.cached_property
    def program(self) -> Program:
        return _program(self.function.trace(*self._at(0)).jaxpr)

    @property
    def inputs(self) -> list[Any]:
        return jax.tree.leaves((self.key, self.numbers))

    def identity(self) -> dict[str, Any]:
        """All that decides the results, in parts that a message can name."""
        *arguments, grid = self.numbers
        return {
            "key": digest([self.key]),
            "args": digest([*jax.tree.leaves(arguments), *self.texts]),
            "grid": digest([part for axis in grid for item in axis.items() for part in item]),
            "results": [
                [jax.tree_util.keystr(path), leaf.dtype.name, list(leaf.shape)]
                for path, leaf in jax.tree.leaves_with_path(self.out)
            ],
            "program": self.program.fingerprint,
        }

    def arranged(self, leaves: list[Any]) -> PyTree:
        """The results of all jobs, with the axes of the grid before the axis of trials."""

        def arrange(leaf: Any) -> Any:
            shaped = leaf.reshape(len(leaf) // math.prod(self.sizes), *self.sizes, *leaf.shape[1:])
            axes = len(self.sizes) + 1
            return shaped.transpose(*range(1, axes), 0, *range(axes, shaped.ndim))

        leaves = [arrange(leaf) for leaf in leaves] if self.sizes else leaves
        leaves = leaves if self.is_traced else jax.device_put(leaves)
        return unpack(jax.tree.unflatten(jax.tree.structure(self.out), leaves))


def _off_mesh(leaf: Any) -> Any:
    """An array's mesh is part of its type, and would clash with the mesh that the study runs on."""
    is_known = isinstance(leaf, jax.Array) and not is_traced(leaf)
    if is_known and isinstance(leaf.sharding, jax.sharding.NamedSharding) and not is_staging():
        return jax.device_put(leaf, jax.local_devices()[0])
    return leaf


def _checked(leaf: Any) -> Any:
    """A table as an array, which JAX's precision must be able to hold."""
    if isinstance(leaf, int):
        check_integers(np.asarray(leaf), "args")
    if isinstance(leaf, jax.Array) or not hasattr(leaf, "__array__"):
        return leaf
    array = np.array(leaf)  # JAX may remember what it made of this very array before it changed
    check_integers(array, "args")
    if array.dtype == np.float64 and array.ndim and array.size and np.isfinite(array).all():
        check_resolution(array.reshape(len(array), -1), "args")
    return array


def _sizes(grid: Axes) -> tuple[int, ...]:
    return tuple(len(values) for axis in grid for values in axis.values())


@functools.lru_cache(maxsize=64)
def _job(rest: Snapshot, structure: Any) -> Any:
    """The jitted trial, whose own cache holds a trace for each set of shapes and settings."""
    leaves = jax.tree.leaves(rest.value)

    @jax.jit
    def job(key: Array, numbers: PyTree, index: Array) -> PyTree:
        trial, args, grid = eqx.combine(numbers, jax.tree.unflatten(structure, leaves))
        point = {}
        for axis in reversed(grid):
            ((name, values),) = axis.items()
            index, place = jnp.divmod(index, len(values))
            point = {name: values[place], **point}
        given = () if args is NO_ARGS else (args,)
        return jax.tree.map(_pack, trial(jax.random.fold_in(key, index), *given, **point))

    return job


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


def unpack(tree: PyTree) -> PyTree:
    def one(leaf: Any) -> Any:
        is_key = isinstance(leaf, _Key)
        return jax.random.wrap_key_data(leaf.data, impl=leaf.kind) if is_key else leaf

    return jax.tree.map(one, tree, is_leaf=lambda leaf: isinstance(leaf, _Key))

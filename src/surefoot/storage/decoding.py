"""The object that a tree of JSON values stands for.

No constructor runs. Every class and function comes from the registry, or from the caller's hand.
"""

import contextlib
import dataclasses
import enum
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from surefoot._inputs import float_dtype
from surefoot.learners.base import AbstractLearner
from surefoot.storage import memories, registry
from surefoot.storage.archive import damaged, too_new
from surefoot.storage.encoding import Node, is_method, is_partial


class _MismatchError(ValueError):
    """A sound file that does not suit this process."""


@dataclasses.dataclass(frozen=True)
class Decoder:
    path: Path
    arrays: list[np.ndarray]
    yours: dict[str, Any]
    cast: bool

    def load(self, manifest: dict[str, Any]) -> Any:
        with self._sound():
            self._check_needs(manifest["needs"])
            tree = self._value(manifest["tree"])
        if not self.cast and manifest.get("x64") is False and float_dtype() == np.float64:
            self._warn_of_narrow_learners(tree)
        return tree

    @contextlib.contextmanager
    def _sound(self) -> Iterator[None]:
        """The checksums have held, so what fails here was edited or written by something else."""
        try:
            yield
        except _MismatchError as error:
            raise ValueError(*error.args) from error.__cause__
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise damaged(self.path, f"its manifest makes no sense: {error!r}") from error

    def _check_needs(self, needs: dict[str, dict[str, str]]) -> None:
        call = ", ".join([repr(str(self.path)), *(f"{name}=..." for name in needs)])
        if missing := [name for name in needs if name not in self.yours]:
            lines = (
                "\n  {}: the {kind} `{was}`, at {place}".format(name, **needs[name])
                for name in missing
            )
            raise _MismatchError(
                f"A file holds no code, so pass your own again, as in `sf.load({call})`. "
                f"Missing:{''.join(lines)}"
            )
        if spare := [name for name in self.yours if name not in needs]:
            raise _MismatchError(f"The file has no use for {spare}. Call `sf.load({call})`.")
        for name, need in needs.items():
            given = self.yours[name]
            if not (isinstance(given, type) if need["kind"] == "class" else callable(given)):
                raise _MismatchError(
                    f"`{name}` must be the {need['kind']} `{need['was']}` itself, not {given!r}."
                )

    def _value(self, node: Node) -> Any:
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["value"])
            case "jax" | "numpy" | "scalar":
                return self._array(node)
            case "key":
                return jax.random.wrap_key_data(self._array(node["data"]), impl=node["impl"])
            case "tuple":
                return tuple(map(self._value, node["items"]))
            case "list":
                return list(map(self._value, node["items"]))
            case "dict":
                return {self._value(key): self._value(item) for key, item in node["items"]}
            case "yours":
                return self.yours[node["name"]]
            case "ours":
                known = registry.classes() | registry.functions()
                if node["name"] not in known:
                    raise self._newer(f"it holds a `{node['name']}`, which this release lacks")
                return known[node["name"]]
            case "partial":
                return self._partial(node)
            case "enum":
                return self._member(self._value(node["class"]), self._value(node["value"]))
            case "pytree":
                return self._value(node["class"]).tree_unflatten(*self._value(node["parts"]))
            case "object":
                return self._object(node)
        raise self._newer(f"it holds a value of the type `{node['type']}`")

    def _newer(self, sign: str) -> ValueError:
        return _MismatchError(*too_new(self.path, sign).args)

    def _array(self, node: Node) -> Any:
        array = self.arrays[node["array"]]
        if "dtype" in node:
            array = array.view(jnp.dtype(node["dtype"]))
        if node["type"] != "jax":
            return array[()] if node["type"] == "scalar" else array
        widen = self.cast and array.dtype == np.float32
        dtype = float_dtype() if widen else jax.dtypes.canonicalize_dtype(array.dtype)
        if dtype == array.dtype:
            return jax.device_put(array)
        with np.errstate(over="ignore"):
            changed = array.astype(dtype)
        whole = array.dtype.kind in "iu"
        ruined = changed != array if whole else np.isinf(changed) & np.isfinite(array)
        if ruined.any() or not self.cast:
            other = (
                f"Some are too large for {dtype}." if ruined.any() else "`cast=True` rounds them."
            )
            raise _MismatchError(
                f"{self.path} holds {array.dtype} values, but JAX is set to 32 bits. Call "
                f"`jax.config.update('jax_enable_x64', True)` before loading. {other}"
            )
        return jax.device_put(changed)

    def _partial(self, node: Node) -> Any:
        function, args = self._value(node["function"]), list(map(self._value, node["args"]))
        keywords = {name: self._value(value) for name, value in node["keywords"].items()}
        if (args or keywords) and node["function"]["type"] == "yours":
            # The caller may pass what they first gave, but the numbers come from the file.
            if is_method(function):
                function = function.__func__
            elif is_partial(function):
                function = function.func
        binder = {"jax": Partial, "functools": functools.partial}[node["binder"]]
        return binder(function, *args, **keywords)

    def _member(self, cls: Any, value: Any) -> enum.Enum:
        for member in cls.__members__.values():
            if member.value == value:
                return member
        if registry.name_of(cls):
            raise self._newer(f"it holds the {cls.__name__} {value}")
        raise _MismatchError(f"`{cls.__name__}` has no value {value!r}. Pass it as it was saved.")

    def _object(self, node: Node) -> Any:
        cls = self._value(node["class"])
        fields = {name: self._value(value) for name, value in node["fields"].items()}
        then, now = node.get("revisions", {}), registry.revisions(cls)
        for name, count in then.items():
            if count > len(registry.MIGRATIONS.get(name, ())):
                raise self._newer(f"its `{name}` has fields that this release does not know")
        for name in now:
            for step in registry.MIGRATIONS[name][then.get(name, 0) :]:
                fields = step(fields)
        names = registry.field_names(cls) or ()
        if differ := sorted(set(fields) ^ set(names)):
            if registry.name_of(cls):
                raise KeyError(f"{cls.__name__} differs in the fields {differ}")
            raise _MismatchError(
                f"The class `{cls.__name__}` differs from the saved one in the fields {differ}. "
                "Pass the class as it was when the file was saved."
            )
        if issubclass(cls, tuple):
            return tuple.__new__(cls, [fields[name] for name in names])
        value = object.__new__(cls)
        for name in names:
            object.__setattr__(value, name, fields[name])
        return self._learner(value) if isinstance(value, AbstractLearner) else value

    def _learner(self, learner: AbstractLearner) -> AbstractLearner:
        try:
            return memories.restored(learner)
        except (TypeError, ValueError) as error:
            if not self.yours:
                raise
            raise _MismatchError(
                f"The {type(learner).__name__} cannot be rebuilt ({error}). Check that "
                f"{list(self.yours)} are what they were when the file was saved."
            ) from error

    def _warn_of_narrow_learners(self, tree: Any) -> None:
        def is_learner(node: Any) -> bool:
            return isinstance(node, AbstractLearner)

        learners = filter(is_learner, jax.tree.leaves(tree, is_leaf=is_learner))
        if any(map(memories.is_single_precision, learners)):
            warnings.warn(
                f"{self.path} holds a float32 learner, and JAX is set to float64. To use it in "
                "this process, load it with `cast=True`.",
                stacklevel=4,
            )

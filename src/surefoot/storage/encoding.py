"""An object as a tree of JSON values and a list of arrays. docs/storage.md gives the format."""

import enum
import functools
import inspect
import keyword
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from surefoot._trees import is_traced
from surefoot.learners.base import AbstractLearner
from surefoot.storage import memories, registry

Node = Any


def is_method(value: Any) -> bool:
    """Whether this is a bound method of a module, which carries the module's numbers."""
    return callable(value) and isinstance(getattr(value, "__self__", None), eqx.Module)


def is_partial(value: Any) -> bool:
    return isinstance(value, functools.partial | eqx.Partial)


class Encoder:
    """Collects the arrays, and the user's own functions and classes, as it meets them."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.needs: dict[str, dict[str, str]] = {}
        self._met: list[tuple[Any, str]] = []

    def node(self, value: Any, place: str = "obj", label: str = "function") -> Node:
        """`place` leads to the value from the root, and `label` is the nearest name on the way."""
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
        if kind is np.ndarray or isinstance(value, jax.Array | np.generic):
            return self._array(value, place)
        if kind in (tuple, list):
            items = [self.node(item, f"{place}[{i}]", label) for i, item in enumerate(value)]
            return {"type": kind.__name__, "items": items}
        if kind is dict:
            items = [
                [self.node(key, place), self.node(item, f"{place}[{key!r}]", _label(key, label))]
                for key, item in value.items()
            ]
            return {"type": "dict", "items": items}
        if isinstance(value, enum.Enum):
            code = self.node(value.value, place)
            return {"type": "enum", "class": self._class(kind, place), "value": code}
        if is_partial(value):
            binder = "functools" if kind is functools.partial else "jax"
            return self._partial(binder, value.func, value.args, value.keywords, place, label)
        if is_method(value):
            return self._partial("jax", value.__func__, (value.__self__,), {}, place, label)
        if callable(value) and (jax.tree_util.all_leaves([value]) or hasattr(value, "__wrapped__")):
            return self._named(value, "function", place, label)
        return self._instance(value, place, label)

    def _array(self, value: Any, place: str) -> Node:
        if is_traced(value):
            raise ValueError(f"`{place}` is traced. Return it from `jit` or `vmap`, and then save.")
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            data = self._array(jax.random.key_data(value), place)
            return {"type": "key", "impl": str(jax.random.key_impl(value)), "data": data}
        array = np.asarray(value)
        if array.dtype.hasobject:
            raise ValueError(f"`{place}` is an array of Python objects. Make it a list or numbers.")
        kind = "jax" if isinstance(value, jax.Array) else "numpy" if array is value else "scalar"
        node = {"type": kind, "array": len(self.arrays)}
        if array.dtype.isbuiltin == 2:  # Such as bfloat16, for which .npy has no name.
            node["dtype"], array = array.dtype.name, array.view(f"u{array.itemsize}")
        self.arrays.append(array)
        return node

    def _partial(
        self, binder: str, function: Any, args: tuple, keywords: dict, place: str, label: str
    ) -> Node:
        if jax.tree_util.all_leaves([function]) and hasattr(function, "keywords"):
            # `Partial` hides a partial that it is given behind a wrapper, numbers and all.
            function = functools.partial(function.func, *function.args, **function.keywords)
        labels = [label] * len(args)
        if registry.name_of(function):
            # What the user gave is then an argument, and is best known by that argument's name.
            labels = list(inspect.signature(function).parameters)
        return {
            "type": "partial",
            "binder": binder,
            "function": self.node(function, place, label),
            "args": [self.node(arg, f"{place}.args[{i}]", labels[i]) for i, arg in enumerate(args)],
            "keywords": self._fields(keywords, f"{place}.keywords"),
        }

    def _instance(self, value: Any, place: str, label: str) -> Node:
        kind = type(value)
        if hasattr(kind, "tree_flatten") and hasattr(kind, "tree_unflatten"):
            children, static = value.tree_flatten()
            parts = self.node((static, tuple(children)), place, label)
            return {"type": "pytree", "class": self._class(kind, place), "parts": parts}
        names = registry.field_names(kind)
        if names is None or set(getattr(value, "__dict__", ())) - set(names):
            raise ValueError(
                f"Cannot save `{place}`, a {kind.__name__}. Convert it to arrays, numbers, text, "
                "tuples, lists or dicts, or to a dataclass or Equinox module that has only fields."
            )
        fields = {name: getattr(value, name) for name in names}
        if isinstance(value, AbstractLearner) and not is_traced(value):
            fields["memory"] = memories.stored(value)
        node = {"type": "object", "class": self._class(kind, place)}
        if revisions := registry.revisions(kind):
            node["revisions"] = revisions
        return node | {"fields": self._fields(fields, place)}

    def _fields(self, fields: dict[str, Any], place: str) -> dict[str, Node]:
        return {
            name: self.node(value, f"{place}.{name}", name.removesuffix("_function"))
            for name, value in fields.items()
        }

    def _class(self, kind: type, place: str) -> Node:
        return self._named(kind, "class", place, _label(kind.__name__, "cls"))

    def _named(self, thing: Any, kind: str, place: str, label: str) -> Node:
        """A name from the registry, or else the keyword by which `load` will be given it."""
        if name := registry.name_of(thing):
            return {"type": "ours", "name": name}
        name = next((name for other, name in self._met if other is thing), None)
        if name is None:
            name, number = label, 1
            while name in self.needs or name == "cast":
                number += 1
                name = f"{label}_{number}"
            source = thing if hasattr(thing, "__qualname__") else type(thing)
            was = f"{getattr(source, '__module__', None)}.{source.__qualname__}"
            self.needs[name] = {"kind": kind, "was": was, "place": place}
            self._met.append((thing, name))
        return {"type": "yours", "name": name}


def _label(name: Any, otherwise: str) -> str:
    usable = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
    return name if usable else otherwise

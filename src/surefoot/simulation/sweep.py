"""A grid of parameters times trials."""

from typing import Any

import equinox as eqx
from jaxtyping import PyTree


class Sweep(eqx.Module):
    """The result of a sweep."""

    results: PyTree
    """Each leaf has one leading axis for each of `names`, and then the axis of trials."""
    grid: dict[str, Any]
    """The values of each parameter."""
    names: tuple[str, ...] = eqx.field(static=True)
    """The parameters, in the order of their axes."""


sweep = None

"""The candidates that an exploration chooses among."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from surefoot._inputs import exact_floats, floats, per_axis, setting
from surefoot._trees import as_pytree, is_traced
from surefoot.controllers.references import Trajectory


class Pool(eqx.Module):
    """A family of desired paths.

    Args:
        path: `(parameter, t) -> q`, smooth in t.
        parameters: an array with one candidate a row, a dict or tuple of those, or a table.
        reward: `parameter -> number`, or one value a candidate. The greatest is the best.
        duration: of each flight; one value, or one a candidate. It cannot be traced.
    """

    path: Callable[[PyTree, Array], Any]
    parameters: PyTree
    rewards: Float[Array, " candidates"]
    durations: Float[Array, " candidates"]
    longest: float = eqx.field(static=True)

    def __init__(
        self, path: Callable[[PyTree, Array], Any], parameters: Any, *, reward: Any, duration: Any
    ) -> None:
        if is_traced(duration):
            raise ValueError("`duration` fixes the number of samples, so it cannot be traced.")
        self.path = as_pytree(path, "path")
        if hasattr(parameters, "columns"):
            parameters = {name: parameters[name] for name in parameters.columns}
        self.parameters = jax.tree.map(
            lambda rows: jnp.asarray(floats(rows, "parameters")),
            parameters,
            is_leaf=lambda node: isinstance(node, list),
        )
        sizes = {rows.shape[:1] for rows in jax.tree.leaves(self.parameters)}
        if len(sizes) != 1 or sizes & {(), (0,)}:
            raise ValueError("`parameters` must be a list or an array with one candidate a row.")
        ((size,),) = sizes
        rewards = jax.vmap(reward)(self.parameters) if callable(reward) else reward
        self.rewards = per_axis(setting(rewards, "reward", ndim=1), size, "reward", "candidate")
        durations = setting(duration, "duration", above=0, ndim=1)
        self.durations = per_axis(durations, size, "duration", "candidate")
        self.longest = float(np.max(exact_floats(duration, "duration")))

    def reference(self, index: Array | int) -> Trajectory:
        """One candidate, to give to `rollout`."""
        if not is_traced(index) and not 0 <= index < len(self.rewards):
            raise ValueError(f"The pool has no candidate {index}. A choice of −1 means none flew.")
        parameter = jax.tree.map(lambda rows: rows[index], self.parameters)
        return Trajectory(jax.tree_util.Partial(_follow, self.path, parameter))

    def first_state(self, index: Array | int) -> Float[Array, " state"]:
        """The state that starts on a candidate's path."""
        position = self.reference(index).position
        pair = jax.jvp(lambda t: jnp.asarray(position(t), float), (jnp.zeros(()),), (jnp.ones(()),))
        return jnp.stack(pair).reshape(-1)


def _follow(path: Callable[[PyTree, Array], Any], parameter: PyTree, t: Array) -> Any:
    return path(parameter, t)

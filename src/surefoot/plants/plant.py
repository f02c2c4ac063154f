"""The true system: a nominal model, and all that it misses."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from surefoot._inputs import setting
from surefoot._linalg import vector
from surefoot._trees import as_pytree
from surefoot.plants.models import AbstractModel


class Plant(eqx.Module):
    """A system to control. A controller is given its `model` and nothing else.

    Args:
        model: the nominal dynamics.
        residual: `(t, x, u) -> d`, what the model misses. None means nothing.
        process_noise: the standard deviation of the Gaussian noise that is added to the state after
            each step; one value, or one per entry of the state.
    """

    model: AbstractModel
    residual_function: Callable[[Array, Array, Array], Any] | None
    process_noise: Float[Array, "*state"] | None

    def __init__(
        self,
        model: AbstractModel,
        residual: Callable[[Array, Array, Array], Any] | None = None,
        *,
        process_noise: Any = None,
    ) -> None:
        if not isinstance(model, AbstractModel):
            raise ValueError(
                f"`model` must be a model such as `ControlAffine(drift, gain)`, not {model!r}."
            )
        self.model = model
        self.residual_function = None if residual is None else as_pytree(residual, "residual")
        self.process_noise = (
            None
            if process_noise is None
            else setting(process_noise, "process_noise", at_least=0, ndim=1)
        )

    def residual(
        self, t: Float[Array, ""], x: Float[Array, " state"], u: Float[Array, " input"]
    ) -> Float[Array, " m"]:
        """The true residual."""
        value = 0.0 if self.residual_function is None else self.residual_function(t, x, u)
        return vector(value, self.model.residual_size(x), "residual")

    def vector_field(
        self, t: Float[Array, ""], x: Float[Array, " state"], u: Float[Array, " input"]
    ) -> Float[Array, " state"]:
        """The true ẋ."""
        return self.model.vector_field(x, u, self.residual(t, x, u))

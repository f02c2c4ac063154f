"""The true system: a nominal model, and all that it misses."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot._inputs import bound
from surefoot._linalg import vector
from surefoot._trees import as_pytree
from surefoot.plants.models import AbstractModel, check_model, of_time_state_input
from surefoot.plants.sensors import Sensors


class Plant(eqx.Module):
    """A system to control. A controller is given its `model` and nothing else.

    Args:
        model: the nominal dynamics.
        residual: `(t, x, u) -> d`, what the model misses. None means nothing.
        process_noise: the standard deviation of the Gaussian noise that is added to the state after
            each step; one value, or one per entry of the state.
        disturbance: the bound on a uniform random term that joins the residual for each period.
        label_noise: the bound on the uniform error with which that sum is measured.
        until: `x -> number`. A run ends at the instant when this reaches 0, as at a touchdown.
        sensors: real sensing. None gives the controller the exact state, and every label.
    """

    model: AbstractModel
    residual_function: Callable[[Array, Array, Array], Any] | None
    process_noise: Float[Array, "*state"] | None
    disturbance: Float[Array, "*m"] | None
    label_noise: Float[Array, "*m"] | None
    until: Callable[[Array], Any] | None
    sensors: Sensors | None

    def __init__(
        self,
        model: AbstractModel,
        residual: Callable[[Array, Array, Array], Any] | None = None,
        *,
        process_noise: Any = None,
        disturbance: Any = None,
        label_noise: Any = None,
        until: Callable[[Array], Any] | None = None,
        sensors: Sensors | None = None,
    ) -> None:
        check_model(model)
        if not isinstance(sensors, Sensors | None):
            raise ValueError(f"`sensors` must be a `Sensors` or None, not {sensors!r}.")
        if sensors is not None and label_noise is not None:
            raise ValueError("With `sensors`, labels come from the states. Drop `label_noise`.")
        self.sensors = sensors
        self.model = model
        self.residual_function = (
            None if residual is None else of_time_state_input(residual, "residual")
        )
        self.process_noise = bound(process_noise, "process_noise")
        self.disturbance = bound(disturbance, "disturbance")
        self.label_noise = bound(label_noise, "label_noise")
        self.until = None if until is None else as_pytree(until, "until")

    @property
    def sensor_noise(self) -> Float[Array, "*state"] | None:
        return None if self.sensors is None else self.sensors.noise

    @property
    def is_random(self) -> bool:
        sizes = self.process_noise, self.disturbance, self.label_noise, self.sensor_noise
        return any(size is not None for size in sizes)

    def residual(
        self, t: Float[Array, ""], x: Float[Array, " state"], u: Float[Array, " input"]
    ) -> Float[Array, " m"]:
        """The true residual."""
        value = 0.0 if self.residual_function is None else self.residual_function(t, x, u)
        return vector(value, self.model.residual_size(x), "residual")

    def clearance(self, x: Float[Array, " state"]) -> Float[Array, ""]:
        """`until`, which is infinite if nothing ends a run."""
        return vector(jnp.inf if self.until is None else self.until(x), 1, "until")[0]

    def vector_field(
        self,
        t: Float[Array, ""],
        x: Float[Array, " state"],
        u: Float[Array, " input"],
        disturbance: Float[Array, " m"] | float = 0.0,
    ) -> Float[Array, " state"]:
        """The true ẋ."""
        return self.model.vector_field(x, u, self.residual(t, x, u) + disturbance)

"""Two learners that learn nothing, for honest comparisons."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from surefoot._inputs import floats
from surefoot._trees import as_pytree
from surefoot.learners.base import Prediction
from surefoot.learners.online import AbstractOnlineLearner


class LastLabel(AbstractOnlineLearner):
    """Predicts the latest label, wherever it is asked. A learner has to beat this."""

    @property
    def endless(self) -> bool:
        return True

    def _empty(self, inputs: int, outputs: int, capacity: int) -> Float[Array, " m"]:
        return jnp.zeros(outputs)

    def _update(self, x: Array, y: Array) -> Float[Array, " m"]:
        return y

    def _predict(self, x: Array) -> Prediction:
        return Prediction.unbounded(self.memory)


class KnownFunction(AbstractOnlineLearner):
    """Predicts `function(x)` and ignores its samples. Given the truth, no learner can beat this."""

    function: Callable[[Array], Any]

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self.function = as_pytree(function, "function")

    @property
    def guaranteed(self) -> Bool[Array, ""]:
        """True, on the assumption that the function is the true one."""
        return jnp.array(True)

    @property
    def endless(self) -> bool:
        return True

    def predict(self, x: Any) -> Prediction:
        if self.layout is None:
            # With no shapes to go by, a last axis is taken to be the features.
            function, x = self.function, jnp.asarray(floats(x, "x"))
            for _ in x.shape[:-1]:
                function = jax.vmap(function)
            value = jnp.asarray(function(x), float)
            return Prediction(value, value, value)
        return super().predict(x)

    def _empty(self, inputs: int, outputs: int, capacity: int) -> None:
        return None

    def _update(self, x: Array, y: Array) -> None:
        return None

    def _predict(self, x: Array) -> Prediction:
        assert self.layout is not None
        value = jnp.asarray(self.function(x.reshape(self.layout.input_shape)), x.dtype)
        value = jnp.broadcast_to(value, (self.layout.outputs,))
        return Prediction(value, value, value)

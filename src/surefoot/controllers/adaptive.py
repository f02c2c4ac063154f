"""What the adaptive controllers share."""

from typing import Any

import equinox as eqx
from jaxtyping import Array, Int

from surefoot.controllers.adaptation import AbstractAdaptiveLaw, Element, Estimator, Features
from surefoot.controllers.base import AbstractController
from surefoot.controllers.observer import Observer
from surefoot.learners.base import AbstractLearner
from surefoot.plants.models import AbstractModel, of_time_state_input


class AbstractAdaptiveController(AbstractController):
    """A controller that cancels an estimate of the residual. Its state has an `estimator`."""

    element: Element
    observer: Observer | None
    features: Features | None
    learn: bool = eqx.field(static=True)

    def _adapt_by(self, element: Any, observer: Any, features: Any, learn: bool) -> None:
        if isinstance(element, Observer):
            raise ValueError("An `Observer` is not a learner. Pass it as `observer=`.")
        if not isinstance(element, AbstractLearner | AbstractAdaptiveLaw | None):
            raise ValueError(
                f"`learner` must be a learner, an adaptive law or None, not {element!r}. To use a "
                "function of the state, wrap it in `KnownFunction`."
            )
        if not isinstance(observer, Observer | None):
            raise ValueError(f"`observer` must be an `Observer()` or None, not {observer!r}.")
        self.element, self.observer, self.learn = element, observer, learn
        self.features = None if features is None else of_time_state_input(features, "features")

    def _estimator(self, model: AbstractModel, x0: Array, dt: float, n: int) -> Estimator:
        return Estimator.start(
            self.element,
            model,
            x0,
            dt,
            n,
            learn=self.learn,
            observer=self.observer,
            features=self.features,
        )

    def status(self, state: Any) -> Int[Array, ""]:
        return state.estimator.status

    def learner(self, state: Any) -> Element:
        return state.estimator.finish()

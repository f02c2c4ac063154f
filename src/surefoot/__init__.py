"""Learning-based control in JAX: any learner, in any controller, on any plant."""

from surefoot import theory
from surefoot.controllers.adaptation import AbstractAdaptiveLaw
from surefoot.controllers.base import AbstractController, Action, Observation
from surefoot.controllers.composite import CompositeController
from surefoot.controllers.mrac import MRAC
from surefoot.controllers.rbf import RBFNetwork
from surefoot.controllers.references import AbstractReference, ReferenceModel, Target, Trajectory
from surefoot.learners.base import AbstractLearner, AbstractOnlineLearner, Prediction
from surefoot.learners.baselines import KnownFunction, LastLabel
from surefoot.learners.gp import GaussianProcess
from surefoot.learners.lacki import LACKI
from surefoot.learners.linear import LinearModel
from surefoot.learners.robust import RobustRegression
from surefoot.learners.sparse_gp import SparseGaussianProcess
from surefoot.plants.mechanical import Mechanical
from surefoot.plants.models import AbstractModel, AbstractSecondOrderModel, ControlAffine
from surefoot.plants.plant import Plant
from surefoot.safety.exploration import Exploration, explore
from surefoot.safety.planning import tube
from surefoot.safety.pool import Pool
from surefoot.safety.sets import AbstractSafeSet, Box, ConvexSet, Region, Touchdown
from surefoot.safety.tube import Assumptions, Tube
from surefoot.simulation.monte_carlo import monte_carlo
from surefoot.simulation.rollout import Metrics, Rollout, Sample, rollout
from surefoot.simulation.statistics import Estimate, quantile, rate
from surefoot.status import Status

__all__ = [
    "LACKI",
    "MRAC",
    "AbstractAdaptiveLaw",
    "AbstractController",
    "AbstractLearner",
    "AbstractModel",
    "AbstractOnlineLearner",
    "AbstractReference",
    "AbstractSafeSet",
    "AbstractSecondOrderModel",
    "Action",
    "Assumptions",
    "Box",
    "CompositeController",
    "ControlAffine",
    "ConvexSet",
    "Estimate",
    "Exploration",
    "GaussianProcess",
    "KnownFunction",
    "LastLabel",
    "LinearModel",
    "Mechanical",
    "Metrics",
    "Observation",
    "Plant",
    "Pool",
    "Prediction",
    "RBFNetwork",
    "ReferenceModel",
    "Region",
    "RobustRegression",
    "Rollout",
    "Sample",
    "SparseGaussianProcess",
    "Status",
    "Target",
    "Touchdown",
    "Trajectory",
    "Tube",
    "explore",
    "monte_carlo",
    "quantile",
    "rate",
    "rollout",
    "theory",
    "tube",
]

"""Learning-based control in JAX: any learner, in any controller, on any plant."""

from surefoot import theory
from surefoot.controllers.adaptation import AbstractAdaptiveLaw
from surefoot.controllers.base import AbstractController, Action, Observation
from surefoot.controllers.composite import CompositeController
from surefoot.controllers.deployment import Deployment, deploy
from surefoot.controllers.labels import Labels, labels_from_log
from surefoot.controllers.mrac import MRAC
from surefoot.controllers.observer import Observer
from surefoot.controllers.rbf import RBFNetwork
from surefoot.controllers.references import AbstractReference, ReferenceModel, Target, Trajectory
from surefoot.learners.base import AbstractLearner, Prediction
from surefoot.learners.baselines import KnownFunction, LastLabel
from surefoot.learners.gp import GaussianProcess
from surefoot.learners.lacki import LACKI
from surefoot.learners.linear import LinearModel
from surefoot.learners.online import AbstractOnlineLearner
from surefoot.learners.robust import RobustRegression
from surefoot.learners.sparse_gp import SparseGaussianProcess
from surefoot.learners.tuning import tune_lacki
from surefoot.plants.mechanical import Mechanical
from surefoot.plants.models import AbstractModel, AbstractSecondOrderModel, ControlAffine
from surefoot.plants.plant import Plant
from surefoot.plants.sensors import Sensors
from surefoot.safety.exploration import Exploration, explore
from surefoot.safety.filter import FilterReport, SafetyFilter
from surefoot.safety.planning import tube
from surefoot.safety.pool import Pool
from surefoot.safety.sets import AbstractSafeSet, Box, ConvexSet, Region, Touchdown
from surefoot.safety.tube import Assumptions, Tube
from surefoot.simulation.monte_carlo import monte_carlo, replay
from surefoot.simulation.rollout import Metrics, Rollout, Sample, rollout
from surefoot.simulation.statistics import Estimate, difference, quantile, rate
from surefoot.simulation.sweep import Sweep, sweep
from surefoot.simulation.tables import table
from surefoot.status import Status
from surefoot.storage import load, save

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
    "Deployment",
    "Estimate",
    "Exploration",
    "FilterReport",
    "GaussianProcess",
    "KnownFunction",
    "Labels",
    "LastLabel",
    "LinearModel",
    "Mechanical",
    "Metrics",
    "Observation",
    "Observer",
    "Plant",
    "Pool",
    "Prediction",
    "RBFNetwork",
    "ReferenceModel",
    "Region",
    "RobustRegression",
    "Rollout",
    "SafetyFilter",
    "Sample",
    "Sensors",
    "SparseGaussianProcess",
    "Status",
    "Sweep",
    "Target",
    "Touchdown",
    "Trajectory",
    "Tube",
    "deploy",
    "difference",
    "explore",
    "labels_from_log",
    "load",
    "monte_carlo",
    "quantile",
    "rate",
    "replay",
    "rollout",
    "save",
    "sweep",
    "table",
    "theory",
    "tube",
    "tune_lacki",
]

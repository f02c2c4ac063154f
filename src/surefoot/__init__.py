"""Learning-based control in JAX: any learner, in any controller, on any plant."""

from surefoot.controllers.adaptation import AbstractAdaptiveLaw
from surefoot.controllers.base import AbstractController, Action, Observation
from surefoot.controllers.mrac import MRAC
from surefoot.controllers.rbf import RBFNetwork
from surefoot.controllers.references import AbstractReference, ReferenceModel, Target, Trajectory
from surefoot.learners.base import AbstractLearner, AbstractOnlineLearner, Prediction
from surefoot.learners.baselines import KnownFunction, LastLabel
from surefoot.learners.lacki import LACKI
from surefoot.plants.models import AbstractModel, AbstractSecondOrderModel, ControlAffine
from surefoot.plants.plant import Plant
from surefoot.simulation.monte_carlo import monte_carlo
from surefoot.simulation.rollout import Metrics, Rollout, Sample, rollout
from surefoot.status import Status
from surefoot.learners.gp import GaussianProcess
from surefoot.learners.linear import LinearModel
from surefoot.learners.sparse_gp import SparseGaussianProcess

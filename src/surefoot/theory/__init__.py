"""The papers' guarantees, as numbers. These run on the host, in float64."""

from surefoot.theory.lacki import online_error_limit, sample_complexity, tracking_bound
from surefoot.theory.robust import (
    Complexity,
    ball_gain,
    generalization_bound,
    linear_complexity,
    network_complexity,
    perturbation_bound,
)

__all__ = [
    "Complexity",
    "ball_gain",
    "generalization_bound",
    "linear_complexity",
    "network_complexity",
    "online_error_limit",
    "perturbation_bound",
    "sample_complexity",
    "tracking_bound",
]

"""All that a file can name. A name here is for ever, wherever its class moves."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import surefoot as sf
from surefoot.controllers import base, references
from surefoot.learners import data, density, distance, gp, linear, robust, robust_training
from surefoot.learners import sparse_gp as sparse
from surefoot.plants import mechanical
from surefoot.safety import pool
from surefoot.simulation.sweep import Sweep

Fields = dict[str, Any]

MIGRATIONS: dict[str, list[Callable[[Fields], Fields]]] = {}
"""For each class whose fields have changed since a release, the steps from the old to the new.

A file records how many steps each class had when it was written, and `load` takes the rest. A base
class's steps apply to its subclasses, the user's included. A learner's `memory` is as stored.
"""

_PUBLIC = """
    AbstractLearner GaussianProcess KnownFunction LACKI LastLabel LinearModel Prediction
    RobustRegression SparseGaussianProcess
    Action CompositeController Labels MRAC Observation Observer RBFNetwork ReferenceModel Target
    Trajectory
    ControlAffine Mechanical Plant Sensors
    Estimate Metrics Rollout Sample Status
    Assumptions Box ConvexSet Exploration FilterReport Pool Region SafetyFilter Touchdown Tube
"""


@functools.cache
def classes() -> dict[str, type]:
    return {name: getattr(sf, name) for name in _PUBLIC.split()} | {
        "Density": density.Density,
        "Distance": distance.Distance,
        "GaussianProcess.Memory": gp._Memory,
        "Layout": data.Layout,
        "LinearModel.Memory": linear._Memory,
        "RobustRegression.Memory": robust._Memory,
        "RobustRegression.Model": robust_training.Model,
        "RobustRegression.Trainer": robust_training.Trainer,
        "SparseGaussianProcess.Memory": sparse._Memory,
        "Sweep": Sweep,
        "Window": base.Window,
    }


@functools.cache
def functions() -> dict[str, Callable[..., Any]]:
    """Those that Surefoot itself puts in a field, with some arguments bound."""
    return {
        "Mechanical.coriolis": mechanical._coriolis,
        "Mechanical.gravity": mechanical._gravity,
        "Mechanical.mass": mechanical._mass,
        "Pool.follow": pool._follow,
        "Trajectory.constant": references._constant,
    }


def name_of(thing: Any) -> str | None:
    known = classes() | functions()
    return next((name for name, other in known.items() if other is thing), None)


def field_names(cls: type) -> tuple[str, ...] | None:
    """The fields of a dataclass, which every Equinox module is, or of a named tuple."""
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None


def revisions(cls: type) -> dict[str, int]:
    """How many migrations there are for a class and for its bases, bases first."""
    names = (name_of(each) for each in reversed(cls.__mro__)) if MIGRATIONS else ()
    return {name: len(MIGRATIONS[name]) for name in names if name in MIGRATIONS}

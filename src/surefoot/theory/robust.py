"""The bounds of the safe-exploration paper, as we rebuilt them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from surefoot._inputs import exact_floats, setting, whole


class Complexity(NamedTuple):
    """What Theorem 1 needs to know about a class of functions."""

    rademacher: float
    lipschitz: float


def _positive(**values: float) -> None:
    for name, value in values.items():
        setting(value, name, at_least=0)


def _variance(least_ratio: float, least_theta: float, base_std: float) -> float:
    _positive(least_ratio=least_ratio, least_theta=least_theta)
    setting(base_std, "base_std", above=0)
    return 1 / (2 * least_ratio * least_theta + base_std**-2)


def generalization_bound(
    n: int,
    *,
    rademacher: float,
    diameter: float,
    most_weight: float,
    least_ratio: float,
    least_theta: float,
    base_std: float,
    risk: float,
    slack: float = 0.0,
) -> float:
    """Theorem 1: a bound on the target's mean squared error, which fails with probability `risk`.

    It is W [(2RB + σ₀⁻²)⁻¹ + λ + 4 M Rad + 3 M² √(ln(2/δ) / 2n)], where the true p_target/p_source
    is at most W, the estimated ratio at least R, θ_y at least B, and the class's diameter M.
    """
    n = whole(n, "n", at_least=1)
    _positive(rademacher=rademacher, diameter=diameter, most_weight=most_weight, slack=slack)
    setting(risk, "risk", above=0, at_most=1)
    sampling = 4 * diameter * rademacher + 3 * diameter**2 * math.sqrt(math.log(2 / risk) / (2 * n))
    return most_weight * (_variance(least_ratio, least_theta, base_std) + slack + sampling)


def perturbation_bound(
    distance: float,
    *,
    lipschitz: float,
    model_lipschitz: float,
    least_ratio: float,
    least_theta: float,
    base_std: float,
    slack: float = 0.0,
) -> float:
    """Theorem 1: the squared error within ε of the data, ((2RB + σ₀⁻²)^−½ + √λ + (L + L̂) ε)².

    It treats a mean error as if it held at every point, so it is no certificate.
    """
    _positive(distance=distance, lipschitz=lipschitz, model_lipschitz=model_lipschitz, slack=slack)
    at_data = math.sqrt(_variance(least_ratio, least_theta, base_std)) + math.sqrt(slack)
    return (at_data + (lipschitz + model_lipschitz) * distance) ** 2


def linear_complexity(n: int, *, weight_norm: float, input_norm: float) -> Complexity:
    """Corollary 1: linear functions with ‖w‖ ≤ `weight_norm`, on inputs within `input_norm`."""
    _positive(weight_norm=weight_norm, input_norm=input_norm)
    return Complexity(weight_norm * input_norm / math.sqrt(whole(n, "n", at_least=1)), weight_norm)


def network_complexity(
    n: int, weights: Sequence[Any], *, input_norm: float, diameter: float
) -> Complexity:
    """Corollary 2: ReLU networks whose norms are at most those of these (out, in) `weights`.

    After Bartlett, Foster and Telgarsky (2017).
    """
    n = whole(n, "n", at_least=1)
    _positive(input_norm=input_norm, diameter=diameter)
    layers = [np.atleast_2d(exact_floats(layer, "weights")).astype(float) for layer in weights]
    spectral = np.array([np.linalg.norm(layer, 2) for layer in layers])
    if not layers or not (spectral > 0).all():
        raise ValueError("`weights` must be a list of matrices, none of them zero.")
    grouped = np.array([np.linalg.norm(layer, axis=1).sum() for layer in layers])
    width, lipschitz = max(max(layer.shape) for layer in layers), float(spectral.prod())
    spread = lipschitz * ((grouped / spectral) ** (2 / 3)).sum() ** 1.5
    covering = 18 * math.log(n) * input_norm * math.sqrt(math.log(2 * width**2) / n) * spread
    return Complexity(float(4 * diameter / n**1.5 + covering), lipschitz)


def ball_gain(*, inertia: Any, k: Any, slope: Any) -> float:
    """Theorem 2's γ: under `CompositeController`, ‖(e, ė)‖ ends within γ times ‖d − d̂‖.

    `inertia` is the least and the greatest eigenvalue of M, or just M if it is a number.
    """
    spectra = []
    for name, value in ("inertia", inertia), ("k", k), ("slope", slope):
        array = np.asarray(setting(value, name, ndim=2), float)
        values = np.linalg.eigvalsh((array + array.T) / 2) if array.ndim == 2 else array
        if values.min() <= 0:
            raise ValueError(f"`{name}` must be positive definite, but it is {value}.")
        spectra.append((values.min(), values.max()))
    (light, heavy), (gain, _), (slow, fast) = spectra
    return float(heavy / (gain * light) * math.hypot(1 / slow, 1 + fast / slow))

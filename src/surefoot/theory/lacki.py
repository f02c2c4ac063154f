"""The LACKI paper's guarantees."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from surefoot._inputs import exact_floats, setting, whole


def sample_complexity(lipschitz: float, dimension: int, *, error: float, risk: float) -> int:
    """Theorem III.1: how many samples bring LACKI's worst error within `error`, but for `risk`.

    The samples are exact and uniform on the unit cube, and `lipschitz` is in the max-norm. With
    noise, the same number brings the error within `error + online_error_limit(...)`.
    """
    setting(lipschitz, "lipschitz", at_least=0)
    setting(error, "error", above=0)
    setting(risk, "risk", above=0, at_most=1)
    dimension = whole(dimension, "dimension", at_least=1)
    if error >= 2 * lipschitz:
        return 1
    # The cube is cut into 2^bits cells, and every cell must receive a sample.
    bits = dimension * math.ceil(math.log2(2 * lipschitz / error))
    if bits > 1000:
        raise ValueError(f"That takes over 2^{bits} samples. Allow a larger `error`.")
    return math.ceil((math.log(risk) - bits * math.log(2)) / math.log1p(-(2.0**-bits)))


def online_error_limit(noise_bound: float, slack: float = 0.0, roughness: float = 0.0) -> float:
    """Theorem III.3: the limit of LACKI's one-step error along any bounded path, q/2 + 2ē + 2Ē.

    `roughness` is Ē: how far the function may be from one that is Hölder continuous.
    """
    for name, value in ("noise_bound", noise_bound), ("slack", slack), ("roughness", roughness):
        setting(value, name, at_least=0)
    if slack < 2 * roughness:
        raise ValueError(
            "The constant can grow without limit unless `slack` is at least twice `roughness`. "
            f"Raise it from {slack} to {2 * roughness}."
        )
    return float(slack / 2 + 2 * noise_bound + 2 * roughness)


def tracking_bound(error: float, *, k1: Any, k2: Any, dt: float) -> Float[np.ndarray, " 2*n"]:
    """The limit of MRAC's |e| and |ė|, if each prediction is eventually within `error`.

    It is dt Σ|AⁱB| × `error`, for the Euler loop eₖ₊₁ = A eₖ + dt B (prediction error) without
    process noise. Some sequence of errors attains it. The gains are as in `MRAC`.
    """
    setting(error, "error", at_least=0)
    setting(dt, "dt", above=0)
    setting(k1, "k1", ndim=2)
    setting(k2, "k2", ndim=2)
    gains = [np.atleast_1d(exact_floats(k, "gain")) for k in (k1, k2)]
    n = max(map(len, gains))
    eye = np.eye(n)
    k1, k2 = (k if k.ndim == 2 else k * eye for k in gains)
    a = np.eye(2 * n) + dt * np.block([[0 * eye, eye], [-k1, -k2]])
    radius = np.abs(np.linalg.eigvals(a)).max()
    if radius > 1 - 1e-7:
        raise ValueError(
            f"The sampled loop does not decay: its spectral radius is {radius:.8g}. Use positive "
            "gains, and a `dt` that suits them."
        )
    # Sum the impulse response in runs that double in length, to a limit, until it has died away.
    run, leap = np.vstack([0 * eye, eye]), a
    while run.shape[1] < 4096:
        run, leap = np.hstack([run, leap @ run]), leap @ leap
    total = np.zeros(2 * n)
    while np.abs(run).sum() > 1e-14 * total.min():
        total, run = total + np.abs(run).sum(1), leap @ run
    return dt * total * error

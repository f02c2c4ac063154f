"""Adaptive control of an F-4's roll under wing rock: the LACKI paper's Monte Carlo study."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

import surefoot as sf
from surefoot.experiments.latency import Latency, stopwatch

DT = 0.005
DURATION = 50.0
TRIALS = 555
TIMED_TRIALS = 3
Sensing = Literal["ideal", "real"]
_RECORDED = "t", "x", "target", "residual", "prediction"
_COMMANDS = ((15.0, 2.0), (25.0, -3.0), (35.0, 3.0), (45.0, -2.0))
"""When each two-second roll command starts, and its size."""


class Conditions(NamedTuple):
    """What a trial draws at random."""

    x0: Float[Array, " 2"]
    scale: Float[Array, ""]
    length_scale: Float[Array, ""]

    @classmethod
    def draw(cls, key: PRNGKeyArray) -> "Conditions":
        unit = jax.random.uniform(jax.random.fold_in(key, 0), (4,))
        return cls(7 * unit[:2], 2 * unit[2], 0.05 + 1.95 * unit[3])


def wing_rock(scale: Float[Array, ""], x: Float[Array, " 2"]) -> Float[Array, ""]:
    """The roll acceleration that the nominal model misses."""
    angle, rate = x[0], x[1]
    damping = 0.6918 - 0.6245 * jnp.abs(angle) + 0.0095 * jnp.abs(rate)
    return scale * (0.8 + 0.2314 * angle + damping * rate + 0.0214 * angle**3)


def _residual(scale: Array, t: Array, x: Array, u: Array) -> Array:
    return wing_rock(scale, x)


def command(t: Float[Array, ""]) -> Float[Array, ""]:
    """The pilot's roll command, which repeats every 50 s."""
    # Half a period keeps rounding in `t` from moving an edge to the next sample.
    late = t + DT / 2
    phase = late - DURATION * jnp.floor(late / DURATION)
    pulses = [jnp.where((phase >= at) & (phase < at + 2), size, 0.0) for at, size in _COMMANDS]
    return functools.reduce(jnp.add, pulses)


def real_sensing(dof: int, label_period: float = 0.1) -> dict[str, Any]:
    """A `Plant`'s options: states 10 ms late, labels 50 ms later still, and a little noise."""
    noise = np.repeat([0.005, 0.02], dof)
    sensors = sf.Sensors(label_period, noise=noise, delay=0.01, label_delay=0.05)
    return {"sensors": sensors, "process_noise": np.repeat([0.0, 1e-4], dof)}


def plant(conditions: Conditions, sensing: Sensing, label_period: float = 0.1) -> sf.Plant:
    residual = functools.partial(_residual, conditions.scale)
    if sensing == "ideal":
        return sf.Plant(sf.ControlAffine(), residual, process_noise=0.01)
    model = sf.ControlAffine(input_limits=(-60.0, 60.0))
    return sf.Plant(model, residual, **real_sensing(1, label_period))


def reference() -> sf.ReferenceModel:
    return sf.ReferenceModel(command, stiffness=9.0, damping=3.0)


def _grid(angles: tuple[float, float], rates: tuple[float, float]) -> np.ndarray:
    sides = np.linspace(*angles, 10), np.linspace(*rates, 10)
    return np.stack(np.meshgrid(*sides), -1).reshape(-1, 2)


def _gp(conditions: Conditions, noise: float) -> sf.SparseGaussianProcess:
    # Uniform noise on each of a window's two rates gives a label 0.41 of its bound as a deviation.
    return sf.SparseGaussianProcess(conditions.length_scale, 0.41 * noise or 0.1, budget=200)


CONTROLLERS: dict[str, Callable[[Conditions, float], sf.MRAC]] = {
    "lacki": lambda c, noise: sf.MRAC(sf.LACKI(noise)),
    "gp": lambda c, noise: sf.MRAC(_gp(c, noise)),
    "rbf": lambda c, _: sf.MRAC(
        sf.RBFNetwork(_grid((-1, 1), (-1, 1)), c.length_scale, max_norm=7.0)
    ),
    "pd": lambda c, _: sf.MRAC(),
    "hold": lambda c, _: sf.MRAC(sf.LastLabel()),
    "ideal": lambda c, _: sf.MRAC(sf.KnownFunction(functools.partial(wing_rock, c.scale))),
    "rbf-fair": lambda c, _: sf.MRAC(sf.RBFNetwork(_grid((-4, 8), (-12, 8)), [2.0, 3.3])),
    "alpha-beta": lambda c, _: sf.MRAC(observer=sf.Observer(0.4, 2.8)),
    "lacki+observer": lambda c, noise: sf.MRAC(sf.LACKI(noise), observer=sf.Observer()),
    "gp+observer": lambda c, noise: sf.MRAC(_gp(c, noise), observer=sf.Observer()),
}
"""Each controller, given the trial's conditions and the bound on a label's noise."""
NOISE_BOUND = {"ideal": 0.0, "real": 0.4}
DEFAULTS = {
    "ideal": ("lacki", "gp", "rbf", "pd", "hold", "ideal"),
    "real": ("lacki+observer", "lacki", "alpha-beta", "hold", "rbf-fair", "pd", "ideal"),
}


def fly(
    key: PRNGKeyArray,
    controller: str,
    duration: float = DURATION,
    record: Any = None,
    sensing: Sensing = "ideal",
) -> sf.Rollout:
    """One trial. The key alone sets the conditions and the noise, for every controller alike."""
    conditions = Conditions.draw(key)
    return sf.rollout(
        plant(conditions, sensing),
        CONTROLLERS[controller](conditions, NOISE_BOUND[sensing]),
        reference(),
        conditions.x0,
        dt=DT,
        duration=duration,
        key=jax.random.fold_in(key, 1),
        solver=diffrax.Euler(),
        record=record,
    )


@functools.cache
def trial(
    controller: str, duration: float = DURATION, sensing: Sensing = "ideal"
) -> Callable[[PRNGKeyArray], Any]:
    """The function `key -> (metrics, status)` that the study repeats."""

    def scores(key: PRNGKeyArray) -> tuple[sf.Metrics, Array]:
        result = fly(key, controller, duration, sensing=sensing)
        return result.metrics, result.status

    return scores


class Outcome(NamedTuple):
    """One controller's part of the study."""

    metrics: sf.Metrics
    status: Int[Array, " trials"]
    first_flight: sf.Sample
    latencies: list[Latency]
    """For the first few trials. A controller without a learner has nothing to time."""


def study(
    controller: str,
    trials: int = TRIALS,
    *,
    seed: int = 0,
    duration: float = DURATION,
    sensing: Sensing = "ideal",
    checkpoint: str | Path | None = None,
    progress: Callable[[int], object] | bool = False,
) -> Outcome:
    """Run the trials, then fly the first few again to record and time them."""
    key = jax.random.key(seed)
    keys = [jax.random.fold_in(key, i) for i in range(min(trials, TIMED_TRIALS))]

    def record() -> tuple[sf.Sample, Callable[[], list[Latency]]]:
        flights = [fly(k, controller, duration, _RECORDED, sensing).trace for k in keys]
        make, noise = CONTROLLERS[controller], NOISE_BOUND[sensing]
        elements = [make(Conditions.draw(k), noise).element for k in keys]
        return flights[0], list if elements[0] is None else stopwatch(elements, flights, DT)

    # XLA compiles on one core, so the two programs are made side by side. The timing runs alone.
    with ThreadPoolExecutor(1) as pool:
        recording = pool.submit(record)
        metrics, status = sf.monte_carlo(
            trial(controller, duration, sensing),
            trials,
            key=key,
            checkpoint=checkpoint,
            progress=progress,
        )
    flight, time_steps = recording.result()
    return Outcome(metrics, status, flight, time_steps())

"""Adaptive control of an F-4's roll under wing rock: the LACKI paper's Monte Carlo study."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

import surefoot as sf
from surefoot.experiments.latency import Latency, replay

DT = 0.005
DURATION = 50.0
TRIALS = 555
TIMED_TRIALS = 3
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


def _rbf_network(conditions: Conditions) -> sf.RBFNetwork:
    side = np.linspace(-1, 1, 10)
    centres = np.stack(np.meshgrid(side, side), -1).reshape(-1, 2)
    return sf.RBFNetwork(centres, conditions.length_scale, rate=10.0, max_norm=7.0)


CONTROLLERS: dict[str, Callable[[Conditions], Any]] = {
    "lacki": lambda c: sf.LACKI(noise_bound=0.0),
    "gp": lambda c: sf.SparseGaussianProcess(c.length_scale, noise_std=0.1, budget=200),
    "rbf": _rbf_network,
    "pd": lambda c: None,
    "hold": lambda c: sf.LastLabel(),
    "ideal": lambda c: sf.KnownFunction(functools.partial(wing_rock, c.scale)),
}
"""Each controller's adaptive element."""


def fly(
    key: PRNGKeyArray, controller: str, duration: float = DURATION, record: Any = None
) -> sf.Rollout:
    """One trial. The key alone sets the conditions and the noise, for every controller alike."""
    conditions = Conditions.draw(key)
    residual = functools.partial(_residual, conditions.scale)
    return sf.rollout(
        sf.Plant(sf.ControlAffine(), residual, process_noise=0.01),
        sf.MRAC(CONTROLLERS[controller](conditions), k1=1.0, k2=1.0),
        sf.ReferenceModel(command, stiffness=9.0, damping=3.0),
        conditions.x0,
        dt=DT,
        duration=duration,
        key=jax.random.fold_in(key, 1),
        solver=diffrax.Euler(),
        record=record,
    )


@functools.cache
def trial(controller: str, duration: float = DURATION) -> Callable[[PRNGKeyArray], Any]:
    """The function `key -> (metrics, status)` that the study repeats."""

    def scores(key: PRNGKeyArray) -> tuple[sf.Metrics, Array]:
        result = fly(key, controller, duration)
        return result.metrics, result.status

    return scores


class Outcome(NamedTuple):
    """One controller's part of the study."""

    metrics: sf.Metrics
    status: Int[Array, " trials"]
    first_flight: sf.Sample
    latencies: list[Latency]
    """For the first few trials. PD control has nothing to time."""


def study(
    controller: str,
    trials: int = TRIALS,
    *,
    seed: int = 0,
    duration: float = DURATION,
    progress: Callable[[int], object] | bool = False,
) -> Outcome:
    """Run the trials, then fly the first few again to record and time them."""
    key = jax.random.key(seed)
    metrics, status = sf.monte_carlo(
        trial(controller, duration), trials, key=key, progress=progress
    )
    keys = [jax.random.fold_in(key, i) for i in range(min(trials, TIMED_TRIALS))]
    flights = [fly(k, controller, duration, sf.Sample._fields).trace for k in keys]
    elements = [CONTROLLERS[controller](Conditions.draw(k)) for k in keys]
    latencies = [] if elements[0] is None else replay(elements, flights, DT)
    return Outcome(metrics, status, flights[0], latencies)

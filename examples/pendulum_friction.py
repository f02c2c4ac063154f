"""Compare adaptive elements on a pendulum with unknown friction, over the same 200 trials."""

import functools

import jax
import jax.numpy as jnp

import surefoot as sf


def friction(coulomb, viscous, t, x, u):
    return -coulomb * jnp.tanh(10 * x[1]) - viscous * x[1]


def trial(key, element):
    coulomb, viscous = jax.random.uniform(key, (2,), minval=0.2, maxval=1.0)
    model = sf.ControlAffine(drift=lambda x: -9.8 * jnp.sin(x[0]), gain=4.0)
    plant = sf.Plant(model, functools.partial(friction, coulomb, viscous))
    controller = sf.MRAC(element, k1=9.0, k2=6.0)
    result = sf.rollout(plant, controller, jnp.sin, [0, 1], dt=0.02, duration=30.0, record=None)
    return result.metrics.position_error


elements = {
    "PD": None,
    "last label": sf.LastLabel(),
    "linear": sf.LinearModel(),
    "sparse GP": sf.SparseGaussianProcess([2.0, 0.15], noise_std=0.02, budget=30),
    "LACKI": sf.LACKI(noise_bound=0.0, weights=[0.1, 1.0]),
}
for name, element in elements.items():
    errors = sf.monte_carlo(trial, 200, key=jax.random.key(0), args=element)
    median, low, high = sf.quantile(errors)
    print(f"{name:12} ∫|e| dt = {median:.3f}  ({low:.3f} to {high:.3f})")

"""Tune a controller's gains by gradient descent through the closed loop, across random plants."""

import diffrax
import jax
import jax.numpy as jnp
import optax

import surefoot as sf


def cost(log_gains, key):
    """Tracking error, and a price on the input's jitter, which high gains make of sensor noise."""
    draw, noise = jax.random.split(key)
    stiffness, friction = jax.random.uniform(draw, (2,), maxval=3.0)
    plant = sf.Plant(
        sf.ControlAffine(input_limits=(-8.0, 8.0)),
        lambda t, x, u: -stiffness * jnp.sin(x[0]) - friction * jnp.tanh(5 * x[1]),
        sensors=sf.Sensors(0.1, noise=[0.005, 0.02], delay=0.02),
    )
    k1, k2 = jnp.exp(log_gains)
    controller = sf.MRAC(sf.LACKI(noise_bound=0.4), k1=k1, k2=k2, observer=sf.Observer())
    result = sf.rollout(
        plant, controller, jnp.sin, [0, 1], dt=0.02, duration=6.0, key=noise, solver=diffrax.Euler()
    )
    return result.metrics.position_error + jnp.abs(jnp.diff(result.trace.u[:, 0])).mean()


optimiser = optax.adam(0.15)


@jax.jit
def improve(log_gains, state, key):
    def mean_cost(log_gains):
        return jax.vmap(cost, (None, 0))(log_gains, jax.random.split(key, 16)).mean()

    value, gradient = jax.value_and_grad(mean_cost)(log_gains)
    change, state = optimiser.update(gradient, state)
    return log_gains + change, state, value


log_gains = jnp.zeros(2)
state, costs = optimiser.init(log_gains), []
for key in jax.random.split(jax.random.key(0), 30):
    log_gains, state, value = improve(log_gains, state, key)
    costs.append(value)
print(f"The cost fell from {costs[0]:.2f} to {costs[-1]:.2f}, with k1, k2 = {jnp.exp(log_gains)}")
assert costs[-1] < costs[0]

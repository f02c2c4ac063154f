"""The wing-rock LACKI study without Surefoot: in dense C, and as a JAX user would first write it.

Each takes the trials' first states, scales, commands and noise, and gives a function that returns
each trial's integrals of the angle error and the prediction error.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.experiments.wing_rock import DT, wing_rock


def dense_c(x0, scale, command, noise):
    flags = "-O3 -march=native -mprefer-vector-width=512 -ffinite-math-only -fno-signed-zeros"
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("dense.c"), f"{folder}/dense.so"
        link = "-fopenmp", "-shared", "-fPIC"
        subprocess.run(["gcc", *flags.split(), *link, source, "-o", built], check=True)
        study = ctypes.CDLL(built).study
    study.argtypes = [ctypes.c_int] * 2 + [np.ctypeslib.ndpointer(np.float32, flags="C")] * 5

    def run():
        errors = np.empty((len(scale), 2), np.float32)
        study(len(scale), len(command), x0, scale, command, noise, errors)
        return errors

    return run


def plain_jax(x0, scale, command, noise):
    """`vmap` over trials of a `scan` over steps, with the samples in a padded buffer."""
    slots = np.arange(len(command))

    def trial(x0, scale, noise):
        def step(carry, now):
            x, aim, inputs, labels, constant = carry
            k, r, kick = now
            label, held = wing_rock(scale, x), slots < k
            d = jnp.max(jnp.abs(inputs - x), axis=1)
            upper = jnp.min(labels + constant * d, where=held, initial=1e30)
            lower = jnp.max(labels - constant * d, where=held, initial=-1e30)
            estimate = (upper + lower) / 2
            slopes = (jnp.abs(labels - label) - 1e-6) / d
            constant = jnp.maximum(constant, jnp.max(slopes, where=held & (d > 0), initial=0))
            lead = 9 * (r - aim[0]) - 3 * aim[1]
            u = lead + jnp.sum(aim - x) - estimate
            carry = (
                x + DT * jnp.array([x[1], u + label]) + kick,
                aim + DT * jnp.array([aim[1], lead]),
                inputs.at[k].set(x),
                labels.at[k].set(label),
                constant,
            )
            return carry, jnp.abs(jnp.array([aim[0] - x[0], estimate - label]))

        start = x0, x0, jnp.zeros((len(slots), 2)), jnp.zeros(len(slots)), jnp.zeros(())
        return DT * jax.lax.scan(step, start, (slots, command, noise))[1].sum(0)

    compiled = jax.jit(jax.vmap(trial)).lower(x0, scale, noise).compile()
    return lambda: np.asarray(compiled(x0, scale, noise))

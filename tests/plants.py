"""A two-link arm, written as a user would."""

import jax.numpy as jnp

import surefoot as sf


def inertia(q):
    c = jnp.cos(q[1])
    return jnp.array([[0.75 + 0.5 * c, 0.25 + 0.25 * c], [0.25 + 0.25 * c, 0.25]])


def coriolis(q, v):
    return -0.25 * jnp.sin(q[1]) * jnp.array([[v[1], v[0] + v[1]], [-v[0], 0.0]])


def gravity(q):
    outer = 4.9 * jnp.cos(q[0] + q[1])
    return jnp.array([9.8 * jnp.cos(q[0]) + outer, outer])


def arm(**options):
    return sf.Mechanical(inertia, gravity, **options)


def reach(t):
    return jnp.array([0.8 * jnp.sin(t), 1.5 + 0.3 * jnp.sin(2 * t)])

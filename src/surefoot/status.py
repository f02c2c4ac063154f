"""Failure as a value."""

import enum

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int


class Status(enum.IntEnum):
    """What became of a learner or a trial.

    Results hold these as integer arrays, so they batch: `result.status == Status.OK` is a mask,
    and `Status(int(code))` names one code.
    """

    OK = 0
    DIVERGED = 1
    FULL = 2
    NOT_FINITE = 3
    CONTRADICTED = 4
    NO_SAFE_CHOICE = 5

    @property
    def reason(self) -> str:
        """The short form that tables print."""
        return self.name.lower().replace("_", " ")


def keep_first(status: ArrayLike, failed: ArrayLike, failure: ArrayLike) -> Int[Array, ""]:
    """Record `failure` if `failed`, unless `status` holds an earlier one."""
    fresh = jnp.logical_and(jnp.equal(status, int(Status.OK)), failed)
    return jnp.where(fresh, jnp.asarray(failure, jnp.int32), jnp.asarray(status, jnp.int32))

"""Summaries of a study, with exact intervals that assume no distribution. They run on the host."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from surefoot._inputs import check_same_order, exact_floats, setting


class Estimate(NamedTuple):
    """A value and its confidence interval."""

    value: float
    lower: float
    upper: float


def quantile(values: Any, q: float = 0.5, *, confidence: float = 0.95) -> Estimate:
    """A quantile over trials, between two order statistics. Infinite values count like any other.

    A side of the interval is infinite if there are too few trials to bound it.
    """
    setting(q, "q", at_least=0, at_most=1)
    ordered, tail = np.sort(_trials(values, "values")), _tail(confidence)
    n = len(ordered)
    position = q * (n - 1)
    below, above = ordered[[math.floor(position), math.ceil(position)]].tolist()
    share = position % 1
    value = below if below == above else (1 - share) * below + share * above
    chances = _binomial(n, q)
    low, high = ((np.cumsum(side) <= tail).sum() for side in (chances, chances[::-1]))
    padded = np.concatenate([[-np.inf], ordered, [np.inf]])
    return Estimate(float(value), float(padded[low]), float(padded[-1 - high]))


def rate(flags: Any, *, confidence: float = 0.95) -> Estimate:
    """The share of trials whose flag is set, with its Clopper–Pearson interval."""
    flags, tail = _trials(flags, "flags"), _tail(confidence)
    if not np.isin(flags, (0, 1)).all():
        raise ValueError("`flags` must be booleans, such as `status == Status.DIVERGED`.")
    n, count = len(flags), int(flags.sum())

    def least_chance(hits: int) -> float:
        low, high = 0.0, 1.0
        for _ in range(50):
            middle = (low + high) / 2
            rare = _binomial(n, middle)[hits:].sum() < tail
            low, high = (middle, high) if rare else (low, middle)
        return low

    return Estimate(count / n, least_chance(count), 1 - least_chance(n - count))


def difference(a: Any, b: Any, q: float = 0.5, *, confidence: float = 0.95) -> Estimate:
    """A quantile of `a - b`, trial by trial, for two studies that shared a key.

    A trial that is infinite in both has no difference. The value counts it as a tie, and each side
    of the interval counts it as the worst case for that side, so it never supports a conclusion.

    For two arrays of flags, as booleans or as 0 and 1, this is the difference of their rates.
    """
    first, second = _trials(a, "a"), _trials(b, "b")
    if first.shape != second.shape:
        raise ValueError(
            f"`a` has {len(first):,} trials and `b` has {len(second):,}, so they cannot be paired. "
            "Run both with the same key and count, and drop no trial."
        )
    check_same_order(a=a, b=b)
    if np.isin([first, second], (0, 1)).all():
        # Only the trials that disagree matter. Each kind may take half of the allowed error.
        each = 1 - _tail(confidence)
        more, less = (rate(flags, confidence=each) for flags in (first > second, first < second))
        return Estimate(more.value - less.value, more.lower - less.upper, more.upper - less.lower)
    with np.errstate(invalid="ignore"):
        gaps = first - second
    tie, least, most = (
        quantile(np.where(np.isnan(gaps), unknown, gaps), q, confidence=confidence)
        for unknown in (0, -np.inf, np.inf)
    )
    return Estimate(tie.value, least.lower, most.upper)


def _trials(values: Any, name: str) -> Float[np.ndarray, " n"]:
    array = np.asarray(exact_floats(values, name), float)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1 or not array.size:
        raise ValueError(f"`{name}` must hold one value a trial, but it has shape {array.shape}.")
    if np.isnan(array).any():
        raise ValueError(f"`{name}` has NaN. Give a failed trial an infinite score instead.")
    return array


def _tail(confidence: float) -> float:
    setting(confidence, "confidence", above=0, at_most=1)
    return (1 - confidence) / 2


def _binomial(n: int, chance: float) -> Float[np.ndarray, " n+1"]:
    """The probability of each number of hits in `n` tries."""
    hits = np.arange(n + 1)
    if chance in (0, 1):
        return (hits == n * chance).astype(float)
    ways = np.concatenate([[0], np.cumsum(np.log((n - hits[:-1]) / hits[1:]))])
    return np.exp(ways + hits * math.log(chance) + (n - hits) * math.log1p(-chance))

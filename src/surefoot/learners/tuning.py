"""LACKI's settings from data alone: the weights, the norm, the constants and the noise."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from surefoot._inputs import exact_floats, float_dtype, random_key, setting, whole
from surefoot._trees import is_staging, is_traced
from surefoot.learners.data import training_data
from surefoot.learners.distance import Norm
from surefoot.learners.lacki import LACKI
from surefoot.learners.leave_out import Samples, Settings, descend, loss, sides

_NORMS: tuple[Norm, ...] = 2, 1, "max"
_FEWEST_SEARCHED = 10
_MOST_SEARCHED = 8192
"""The rows among which the norms are compared. The winner is then refined among all."""
_MOST_SCORED = 2048
"""The rows whose errors judge a candidate."""
_MOST_HELD_OUT = 4096
_MOST_PAIRED = 10_000
"""The rows that are compared with every other for the noise bound."""


def tune_lacki(
    xs: Any,
    ys: Any,
    *,
    key: Any,
    coverage: float = 0.95,
    gap: int = 0,
    where: Any = None,
    budget: int | None = None,
    window: int | None = None,
) -> LACKI:
    """A fitted LACKI whose weights, norm, constants and noise bound all come from the data.

    The settings minimise the error of predicting each row from the others. An input that does not
    help gets the weight 0, and no column's units or offset matter. The bounds are estimates,
    calibrated on rows that the search never saw.

    Args:
        xs, ys, where: as for `fit`.
        key: chooses the held-out rows, and the order of the search.
        coverage: the share of new labels that each output's bounds should hold.
        gap: for a recorded run. A row is predicted without those up to this many before or after.
        budget, window: as for `LACKI`. The calibration is for the whole set.
    """
    if is_traced((xs, ys, key, coverage, where)) or is_staging():
        raise ValueError(
            "`tune_lacki` chooses the norm from the data, so it cannot be traced. Tune first, and "
            "pass the learner into `jit` or `vmap`."
        )
    rng = np.random.default_rng(np.asarray(jax.random.key_data(random_key(key))))
    setting(coverage, "coverage")
    coverage, gap = float(coverage), whole(gap, "gap", at_least=0)
    if not 0 < coverage < 1:
        raise ValueError(f"`coverage` is a share such as 0.95, between 0 and 1, not {coverage}.")
    _, narrow_xs, narrow_ys, mask = training_data(xs, ys, where)
    inputs, labels = (
        exact_floats(given, name).astype(np.float64).reshape(narrow.shape)
        for given, narrow, name in ((xs, narrow_xs, "xs"), (ys, narrow_ys, "ys"))
    )
    places = rng.permutation(_distinct(np.hstack([narrow_xs, narrow_ys]), np.asarray(mask)))
    searched = len(places) - _held_out(len(places), coverage)
    if np.ptp(places[: min(searched, _MOST_SEARCHED)]) <= 2 * gap:
        raise ValueError(f"`gap={gap}` leaves some rows no other to learn from. Make it smaller.")

    x_centre, x_unit = _units(inputs[places], narrow_xs[places])
    y_centre, y_unit = _units(labels[places], narrow_ys[places])

    def samples(xs: Any, ys: Any) -> Samples:
        xs, ys = (xs[places] - x_centre) / x_unit, (ys[places] - y_centre) / y_unit
        return Samples.of(xs, ys, places, gap)

    start = Settings(*(np.where(np.isinf(unit), -np.inf, 0) for unit in (x_unit, y_unit)))
    settings, norm = _search(start, samples(inputs, labels)._replace(known=searched), rng)

    # The bounds are set on the rounded data that the learner will hold.
    held, scale = samples(narrow_xs, narrow_ys), np.where(np.isinf(y_unit), 0, y_unit)
    width = _half_width(sides(settings, norm, held, np.arange(searched, len(places))), coverage)
    paired = np.arange(min(len(places), _MOST_PAIRED))
    low, high = sides(settings, norm, held._replace(gap=0), paired)
    noise = abs(np.maximum(low, -high).max(-1, initial=0)) / 2
    rounding = 4 * np.finfo(float_dtype()).eps * np.abs(labels[places]).max(0)

    def like_a_label(values: np.ndarray) -> np.ndarray:
        return values.reshape(np.shape(ys)[1:])

    weights = np.exp(settings.weights) / x_unit
    top = (weights * inputs[places].std(0)).max()
    return LACKI(
        like_a_label(noise * scale),
        lipschitz=like_a_label(np.exp(settings.constants) * top * scale),
        adapt=False,
        norm=norm,
        weights=weights / (top or 1),
        half_width=like_a_label(width * scale + rounding),
        budget=budget,
        window=window,
    ).fit(xs, ys, where=where)


def _distinct(rows: np.ndarray, where: np.ndarray) -> Int[np.ndarray, " n"]:
    """The first place of each row in use. A copy would give its left-out twin away."""
    places = np.flatnonzero(where)
    return np.sort(places[np.unique(rows[places], axis=0, return_index=True)[1]])


def _rank(count: int, coverage: float) -> int:
    """The score, counting from the least of `count`, that a new one stays under often enough."""
    return math.ceil((count + 1) * coverage - 1e-9)


def _held_out(count: int, coverage: float) -> int:
    fewest = max(math.ceil(coverage / (1 - coverage) - 1e-9), 1)
    if count < fewest + _FEWEST_SEARCHED:
        raise ValueError(
            f"There are {count} distinct samples, but tuning needs {_FEWEST_SEARCHED} to search "
            f"and {fewest} more to calibrate `coverage={coverage}`. Gather more, ask for less "
            "coverage, or set LACKI's `noise_bound` yourself."
        )
    return max(fewest, min(count // 4, _MOST_HELD_OUT, count - _FEWEST_SEARCHED))


def _units(exact: np.ndarray, narrow: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each column's middle and spread. A constant one has an infinite unit, which makes it 0."""
    varies = (np.ptp(narrow, axis=0) > 0) & (np.ptp(exact, axis=0) > 1e-14 * abs(exact).max(0))
    # One wild value would squeeze all the others together, and start the search far from its end.
    ordered, wild = np.sort(exact, 0), max(len(exact) // 100, 1)
    tame = np.clip(exact, ordered[wild], ordered[-1 - wild])
    spread = np.where(np.ptp(tame, axis=0) > 0, tame.std(0), exact.std(0))
    return np.median(exact, 0), np.where(varies, spread, np.inf)


def _half_width(sides: Float[np.ndarray, "2 m n"], coverage: float) -> Float[np.ndarray, " m"]:
    """The conformal quantile of how far the errors reach past (u − l) / 2."""
    low, high = sides
    scores = (abs(high + low) - np.maximum(high - low, 0)) / 2
    return np.sort(scores)[:, max(_rank(scores.shape[1], coverage), 1) - 1]


def _search(start: Settings, samples: Samples, rng: np.random.Generator) -> tuple[Settings, Norm]:
    some = samples._replace(known=min(samples.known, _MOST_SEARCHED))
    settings = Settings(*(part.astype(float_dtype()) for part in start))
    found: dict[Norm, Settings] = {}
    for norm in _NORMS:
        # The 2-norm's gradient reaches every input, so the others start from its weights.
        settings = _rescaled(found.get(2, settings), norm, some, 2.0 ** np.arange(-4, 4))
        found[norm] = descend(settings, norm, some, rng, rate=0.1 if found else 0.2, steps=200)
    norm = min(_NORMS, key=lambda norm: loss(_squares(found[norm], norm, some, _MOST_SEARCHED)))
    settings = _pruned(found[norm], norm, samples)
    refined = descend(settings, norm, samples, rng, rate=0.05, steps=150)
    return min(
        refined, settings, key=lambda s: loss(_squares(s, norm, samples, _MOST_SEARCHED))
    ), norm


def _squares(
    settings: Settings, norm: Norm, samples: Samples, most: int = _MOST_SCORED
) -> Float[np.ndarray, "m n"]:
    return sides(settings, norm, samples, np.arange(min(samples.known, most))).mean(0) ** 2


def _rescaled(settings: Settings, norm: Norm, samples: Samples, factors: np.ndarray) -> Settings:
    """The settings with each output's constant times the best of some factors."""
    constants = (settings.constants + np.log(factors)[:, None]).astype(float_dtype())
    errors = [_squares(settings._replace(constants=c), norm, samples, 512) for c in constants]
    best = np.mean(errors, -1).argmin(0)
    return settings._replace(constants=constants[best, np.arange(len(best))])


def _pruned(settings: Settings, norm: Norm, samples: Samples) -> Settings:
    """The settings without each input whose loss costs every output little, and maybe nothing."""
    squares = _squares(settings, norm, samples)
    for axis in np.argsort(settings.weights):
        fewer = settings._replace(weights=settings.weights.copy())
        fewer.weights[axis] = -np.inf
        without = _squares(fewer, norm, samples)
        harm = without - squares
        chance = 2 * harm.std(-1) / math.sqrt(harm.shape[1])
        if (harm.mean(-1) <= np.minimum(chance, 0.1 * squares.mean(-1))).all():
            settings, squares = fewer, without
    return settings

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsRegressor

import surefoot as sf
from surefoot.learners import leave_out, tuning

N, NOISE = 600, 0.05


def data(seed, n=N):
    """Three inputs, of which the last never matters, and two outputs in unlike units."""
    rng = np.random.default_rng(seed)
    xs = rng.uniform(-1, 1, (n, 3))
    clean = np.stack([np.sin(4 * xs[:, 0]) * xs[:, 1], np.cos(2 * xs[:, 0]) + xs[:, 1]], 1)
    return xs, (clean + rng.uniform(-NOISE, NOISE, (n, 2))) * [1, 1000]


def tune(xs, ys, seed=0, **options):
    return sf.tune_lacki(xs, ys, key=jax.random.key(seed), **options)


def rmse(mean, ys):
    return np.sqrt(np.mean((mean - ys) ** 2, 0))


def covered(model, xs, ys):
    p = model.predict(xs)
    return np.mean((p.lower <= ys) & (ys <= p.upper), 0)


def distances(model, xs):
    offsets = (xs[:, None] - xs) * np.asarray(model.distance.weights)
    norm = model.distance.norm
    return np.linalg.norm(offsets, np.inf if norm == "max" else norm, -1)


@pytest.fixture(scope="module")
def model():
    return tune(*data(0))


@pytest.mark.parametrize("norm", [1, 2, "max"])
def test_left_out_envelopes_agree_with_brute_force(norm):
    (xs, ys), places = data(1, 300), np.random.default_rng(1).permutation(300)
    ys, weights, constants = ys / [1, 1000], np.array([2.0, 0.5, 0.0]), np.array([0.3, 4.0])
    with np.errstate(divide="ignore"):
        settings = leave_out.Settings(*(np.log(v).astype("f") for v in (weights, constants)))
    samples = leave_out.Samples.of(xs, ys, places, gap=20)._replace(known=200)
    low, high = leave_out.sides(settings, norm, samples, np.arange(300))
    d = np.linalg.norm((xs[:, None] - xs[:200]) * weights, np.inf if norm == "max" else norm, -1)
    reach = np.where(abs(places[:, None] - places[:200]) > 20, d, np.inf)[..., None] * constants
    assert_allclose(high.T, (ys[:200] + reach).min(1) - ys, atol=1e-5)
    assert_allclose(low.T, (ys[:200] - reach).max(1) - ys, atol=1e-5)


def test_it_finds_the_inputs_that_matter_and_beats_nearest_neighbours_told_them(model):
    (xs, ys), (queries, truth) = data(0), data(1, 2000)
    assert (model.distance.weights > 0).tolist() == [True, True, False]
    rivals = [KNeighborsRegressor(k).fit(xs[:, :2], ys).predict(queries[:, :2]) for k in (1, 3, 9)]
    best = np.min([rmse(mean, truth) for mean in rivals], 0)
    assert (rmse(model.predict(queries).mean, truth) < best).all()
    assert (model.count, model.status, model.bound_kind) == (N, sf.Status.OK, "estimate")


def test_the_noise_bound_is_the_least_that_fits_the_data(model):
    xs, ys = data(0)
    excess = abs(ys[:, None] - ys) - distances(model, xs)[..., None] * np.asarray(model.lipschitz)
    assert_allclose(model.noise_bound, excess.max((0, 1)) / 2, rtol=1e-3)


def test_coverage_is_as_stated_on_average():
    shares = [covered(tune(*data(i), i, coverage=0.8), *data(99, 2000)) for i in range(6)]
    # Each share is near Beta(121, 30), of deviation 0.033. This allows three standard errors.
    assert_allclose(np.mean(shares, 0), 0.8, atol=0.04)


def test_the_half_width_is_the_conformal_quantile():
    errors = np.arange(1.0, 40)[None]
    assert tuning._half_width(np.stack([errors, errors]), 0.95) == 38
    assert tuning._half_width(np.stack([errors - 2, errors + 2]), 0.5) == 20 - 2


def test_units_offsets_and_pandas_change_nothing(model):
    (xs, ys), (queries, _) = data(0), data(1, 2000)
    scale, shift, unit = np.array([1e-6, -3e4, 7.0]), np.array([0, 1e5, -50]), np.array([40, 1e-6])
    other = tune(pd.DataFrame(xs * scale + shift), pd.DataFrame((ys + 3) * unit))
    ours, theirs = model.predict(queries), other.predict(queries * scale + shift)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_allclose((np.asarray(b) / unit - 3 - np.asarray(a)) / [1, 1000], 0, atol=1e-4)


def test_copies_and_masked_rows_change_nothing(model):
    xs, ys = data(0)
    more = np.vstack([xs, xs, np.full((5, 3), np.nan)]), np.vstack([ys, ys, ys[:5]])
    other = tune(*more, where=np.arange(2 * N + 5) < 2 * N)
    assert_allclose(other.distance.weights, model.distance.weights)
    assert_allclose(other.half_width, model.half_width)


def test_constant_columns():
    (xs, ys), (queries, truth) = data(0), data(1, 2000)
    xs[:, 2], ys[:, 1] = 0.1, 7.3
    model = tune(xs, ys)
    assert model.distance.weights[2] == 0 and model.lipschitz[1] == 0
    assert rmse(model.predict(queries).mean, truth)[0] < 1.5 * NOISE
    assert covered(model, queries, 7.3)[1] == 1
    blind = tune(np.ones((N, 3)), ys)
    assert_allclose(blind.predict(queries).mean[0], (ys.min(0) + ys.max(0)) / 2, atol=1e-6)


def test_exact_labels_and_one_wild_input():
    xs, queries = data(0)[0], data(1, 2000)[0]
    xs[7, 0] = 1e4
    tame = np.clip(xs[:, :2], -1, 1)
    assert (rmse(tune(xs, tame).predict(queries).mean, queries[:, :2]) < 0.03).all()
    assert (rmse(tune(xs, xs[:, [1, 1]]).predict(queries).mean, queries[:, [1, 1]]) < 1e-3).all()


def test_a_gap_keeps_neighbours_in_time_from_giving_a_row_away():
    (xs, ys), (queries, truth) = (np.repeat(a, 5, 0) for a in data(0, N // 5)), data(1, 2000)
    xs += np.random.default_rng(0).normal(0, 1e-4, xs.shape)
    naive, spaced = (rmse(tune(xs, ys, gap=gap).predict(queries).mean, truth) for gap in (0, 4))
    assert (spaced < naive).all()


def test_a_large_set_is_searched_in_part(model, monkeypatch):
    for name in ("_MOST_SEARCHED", "_MOST_SCORED", "_MOST_HELD_OUT", "_MOST_PAIRED"):
        monkeypatch.setattr(tuning, name, 100)
    queries, truth = data(1, 2000)
    errors = [rmse(each.predict(queries).mean, truth) for each in (tune(*data(0)), model)]
    assert (errors[0] < 1.2 * errors[1]).all()


@pytest.mark.slow
def test_the_fewest_numbers_that_will_do_in_float64(x64):
    xs = np.linspace(0, 1, 29)
    model = tune(xs.tolist(), pd.Series(3 * xs))
    assert model.lipschitz.shape == () and model.lipschitz.dtype == np.float64
    assert_allclose(model.predict([0.3, 0.6]).mean, [0.9, 1.8], atol=0.02)


def test_refusals():
    xs, ys = data(0)
    for words, call in {
        "28 distinct samples": lambda: tune(xs[:28], ys[:28]),
        "7 distinct samples": lambda: tune(xs[np.arange(N) % 7], ys[np.arange(N) % 7]),
        "0 distinct samples": lambda: tune(xs[:0], ys[:0]),
        "999 more": lambda: tune(xs, ys, coverage=0.999),
        "between 0 and 1": lambda: tune(xs, ys, coverage=95),
        "Make it smaller": lambda: tune(xs, ys, gap=300),
        "has nan": lambda: tune(xs, np.where(ys > 0, ys, np.nan)),
        "one label a row": lambda: tune(xs, ys[1:]),
        "PRNG key": lambda: sf.tune_lacki(xs, ys, key=0),
        "cannot be traced": lambda: jax.jit(tune)(xs, ys),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()

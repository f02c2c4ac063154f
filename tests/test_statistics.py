import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import surefoot as sf


@pytest.mark.parametrize(("n", "q"), [(10, 0.5), (555, 0.5), (200, 0.9)])
def test_quantiles_equal_scipy(n, q):
    values = np.random.default_rng(n).normal(size=n)
    interval = stats.quantile_test(values, p=q).confidence_interval(0.95)
    assert_allclose(sf.quantile(values, q), [np.quantile(values, q), *interval])


def test_failed_trials_count_and_few_trials_bound_nothing():
    assert sf.quantile([1, 2, 3, np.inf, np.inf]) == (3, -np.inf, np.inf)
    assert sf.quantile([1, np.inf]).value == np.inf
    with pytest.raises(ValueError, match="NaN"):
        sf.quantile([1, np.nan])


@pytest.mark.parametrize(("hits", "n"), [(0, 555), (3, 20), (1000, 1000)])
def test_rates_equal_scipy(hits, n):
    interval = stats.binomtest(hits, n).proportion_ci(0.9)
    assert_allclose(sf.rate(np.arange(n) < hits, confidence=0.9), [hits / n, *interval], atol=1e-9)


def test_a_difference_is_paired():
    rng = np.random.default_rng(0)
    shared = 100 * rng.normal(size=200)
    a, b = shared + 1 + rng.normal(size=200), shared
    interval = stats.quantile_test(a - b).confidence_interval(0.95)
    assert_allclose(sf.difference(a, b), [np.median(a - b), *interval])
    assert 0.5 < sf.difference(a, b).lower < 1 < sf.difference(a, b).upper < 1.5
    with pytest.raises(ValueError, match="cannot be paired"):
        sf.difference(a, b[1:])


def test_a_trial_that_diverged_in_both_studies_supports_no_conclusion():
    def compare(both):
        a = np.where(np.arange(100) < both, np.inf, 1.0)
        return sf.difference(a, a + 1)

    assert compare(10) == (-1, -1, -1)
    assert compare(45) == (-1, -np.inf, np.inf)
    assert compare(100) == (0, -np.inf, np.inf)
    assert sf.difference(np.ones(9), np.full(9, np.inf)) == (-np.inf,) * 3


def test_a_difference_of_rates_covers_the_truth():
    draws = np.random.default_rng(0).uniform(size=(60, 200))
    found = np.array([sf.difference(u < 0.3, (u > 0.25) & (u < 0.35)) for u in draws])
    assert_allclose(found[:, 0].mean(), 0.2, atol=0.02)
    assert ((found[:, 1] < 0.2) & (found[:, 2] > 0.2)).mean() >= 0.95
    assert (found[:, 1] > 0).mean() > 0.9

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

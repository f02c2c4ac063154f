import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf

pytestmark = pytest.mark.usefixtures("quick_compiler")


def test_equals_least_squares_in_mixed_units_in_batch_and_online():
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(60, 3)) * [1e-4, 1, 1e4] + [0, 1000, 0]
    ys = xs @ [[2e4, 0], [-1, 3], [1e-4, 2e-4]] + rng.normal(0, 0.3, (60, 2))
    design = np.column_stack([xs, np.ones(60)])
    weights, squares, *_ = np.linalg.lstsq(design, ys, rcond=1e-15)
    leverage = np.einsum("ij,ji->i", design, np.linalg.pinv(design, rcond=1e-15))
    online = sf.LinearModel()
    for x, y in zip(xs, ys, strict=True):
        online = online.update(x, y)
    for model in sf.LinearModel().fit(xs, ys), online:
        assert_allclose(
            model.slopes * xs.std(0)[:, None], weights[:3] * xs.std(0)[:, None], atol=2e-3
        )
        assert_allclose(model.predict(xs).mean, design @ weights, atol=3e-3)
        assert_allclose(model.predict(xs).std ** 2, np.outer(1 + leverage, squares / 56), rtol=1e-2)


def test_constant_and_repeated_columns_are_harmless():
    x = np.linspace(0, 1, 20)
    model = sf.LinearModel().fit(np.stack([x, x, np.full(20, 0.1)], 1), 4 * x + 1)
    assert_allclose(model.slopes, [2, 2, 0], atol=0.05)
    assert_allclose(model.predict([2, 2, 0.1]).mean, 9, atol=1e-3)
    assert_allclose(model.intercept, 1, atol=1e-3)


def test_too_few_samples_give_infinite_bounds():
    prediction = sf.LinearModel().fit([0, 1], [1, 3]).predict(2.0)
    assert_allclose(
        [prediction.lower, prediction.mean, prediction.upper], [-np.inf, 5, np.inf], 1e-4
    )

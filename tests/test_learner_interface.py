"""What every learner promises, under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf

pytestmark = pytest.mark.usefixtures("quick_compiler")


class RunningMean(sf.AbstractOnlineLearner):
    """A learner as a user would write it."""

    def _empty(self, inputs, outputs, capacity):
        return jnp.zeros(outputs)

    def _update(self, x, y):
        return self.memory + (y - self.memory) / (self.count + 1)

    def _predict(self, x):
        return sf.Prediction.unbounded(self.memory)


LEARNERS = {
    "lacki": lambda: sf.LACKI(0.01),
    "budget": lambda: sf.LACKI(0.01, budget=9),
    "window": lambda: sf.LACKI(0.01, window=9),
    "gp": lambda: sf.GaussianProcess(0.7, 0.1),
    "sparse": lambda: sf.SparseGaussianProcess(0.7, 0.1, budget=7),
    "linear": sf.LinearModel,
    "last": sf.LastLabel,
    "user": RunningMean,
}
XS = np.random.default_rng(0).uniform(-1, 1, (12, 2)).astype(np.float32)
YS = np.sin(2 * XS[:, 0]) + XS[:, 1]
QUERIES = XS[:5] + np.float32([0.1, 0.03])


SLOW = "sparse", "budget"  # Both have modules of their own.


@pytest.fixture(params=[pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in LEARNERS])
def learner(request):
    return LEARNERS[request.param]()


def scanned(learner, xs, ys):
    return jax.lax.scan(lambda model, sample: (model.update(*sample), None), learner, (xs, ys))[0]


def assert_agree(a, b):
    for ours, theirs in zip(*(jax.tree.leaves(m.predict(QUERIES)) for m in (a, b)), strict=True):
        assert_allclose(ours, theirs, atol=2e-4)


def test_every_route_learns_the_same(learner):
    batch, eager = learner.fit(XS, YS), learner
    for x, y in zip(XS, YS, strict=True):
        eager = eager.update(x, y)
    assert_agree(batch, eager)
    assert_agree(batch, scanned(learner.reserve(12, (2,)), XS, YS))
    assert_agree(batch, scanned(learner.fit(XS[:4], YS[:4]).reserve(8), XS[4:], YS[4:]))
    assert_agree(batch, jax.jit(lambda model: model.fit(XS, YS))(learner))
    assert_agree(batch, eager.fit(XS, YS))
    assert (batch.count, eager.count, learner.count) == (12, 12, 0)
    assert batch.for_target(QUERIES) is batch


def test_vmap_with_masks_equals_separate_fits(learner):
    masks = np.stack([np.arange(12) < 7, np.arange(12) % 3 > 0])
    ys = np.where(masks, YS, np.nan)
    models = jax.vmap(lambda y, mask: learner.fit(XS, y, where=mask))(ys, masks)
    means = jax.vmap(lambda model: model.predict(QUERIES).mean)(models)
    assert (models.status == sf.Status.OK).all()
    for mean, y, mask in zip(means, ys, masks, strict=True):
        assert_allclose(mean, learner.fit(XS[mask], YS[mask]).predict(QUERIES).mean, atol=2e-4)
        assert_allclose(mean, learner.fit(XS, y, where=mask).predict(QUERIES).mean, atol=2e-4)


@pytest.mark.slow
def test_gradients_equal_finite_differences(learner, request, x64):
    learner = LEARNERS[request.node.callspec.params["learner"]]()
    xs, ys, queries = (array.astype(float) for array in (XS, YS, QUERIES))

    @jax.jit
    def total(shift):
        model = scanned(learner.reserve(12, (2,)), xs * (1 + shift), ys + shift)
        return model.predict(queries - shift).mean.sum()

    assert_allclose(jax.grad(total)(0.0), (total(1e-6) - total(-1e-6)) / 2e-6, rtol=1e-4)


def test_predictions_follow_the_fitted_ranks(learner):
    x, y = XS[:, 0], YS
    assert learner.fit(x, y).predict(0.5).mean.shape == ()
    assert learner.fit(x, y).predict(np.zeros((3, 1))).upper.shape == (3, 1)
    assert learner.fit(x[:, None], y[:, None]).predict([0.5]).mean.shape == (1,)
    assert learner.fit(XS, XS).predict(np.zeros((4, 3, 2))).lower.shape == (4, 3, 2)
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 2\)"):
        learner.fit(XS, YS).predict([1, 2, 3])


def test_an_empty_learner_predicts_its_prior(learner):
    prior = learner.predict(QUERIES[0])
    assert prior.mean == 0
    for empty in learner.reserve(12, (2,)), learner.fit(XS, YS, where=np.zeros(12, bool)):
        assert jax.tree.leaves(empty.predict(QUERIES[0])) == jax.tree.leaves(prior)
    assert learner.fit(XS[:0], YS[:0]).update(XS[0], YS[0]).count == 1


def test_a_full_learner_says_so_and_keeps_what_it_has(learner):
    full = scanned(learner.reserve(4, (2,)), XS, YS)
    if learner.endless:
        assert (full.status, full.update(XS[0], YS[0]).count) == (sf.Status.OK, 13)
        return
    assert (full.status, full.count) == (sf.Status.FULL, 4)
    assert_agree(full, learner.fit(XS[:4], YS[:4]))
    with pytest.raises(ValueError, match="full"):
        full.update(XS[0], YS[0])
    assert full.reserve(1).status == sf.Status.OK
    assert full.release().update(XS[0], YS[0]).count == 5


def test_a_traced_nan_is_left_out_and_reported(learner):
    ys = jnp.asarray(YS).at[-1].set(jnp.nan)
    fit = jax.jit(lambda ys: learner.fit(XS, ys))
    for model in scanned(learner.reserve(12, (2,)), XS, ys), fit(ys):
        assert (model.status, model.count) == (sf.Status.NOT_FINITE, 11)
        assert_agree(model, learner.fit(XS[:-1], YS[:-1]))


def test_an_unreserved_learner_cannot_be_traced(learner):
    for model in learner, learner.fit(XS, YS):
        with pytest.raises(ValueError, match="reserve"):
            jax.jit(lambda x, model=model: model.update(x, 1.0))(XS[0])
        with pytest.raises(ValueError, match="reserve"):
            jax.jit(lambda model=model: model.update(XS[0], 1.0))()


def test_data_as_users_hold_it():
    frame = pd.DataFrame({"a": [0, 1, 2, 5], "b": [True, False, True, True], "y": [1, 3, 2, 0]})
    clean = sf.LACKI(0).fit(np.float32(frame[["a", "b"]]), np.float32(frame.y))
    for xs, ys in (
        (frame[["a", "b"]], frame.y),
        (frame[["a", "b"]].astype("Int64"), frame.y.astype("Float64")),
        ([[0, 1], [1, 0], [2, 1], [5, 1]], (1, 3, 2, 0)),
    ):
        assert_array_equal(sf.LACKI(0).fit(xs, ys).predict(xs).mean, clean.predict(xs).mean)


STAMPS = 1.7e9 + np.arange(100.0)


@pytest.mark.parametrize(
    ("xs", "ys", "cause"),
    [
        ([0, 1], [0, np.nan], r"`ys` has nan at index \[1"),
        ([0, 1], np.ma.masked_equal([0, -999], -999), "`ys` has nan"),
        ([0, np.inf], [0, 1], "`xs` has inf"),
        ([0, 1, 2], [0, 1], "3 rows but `ys` has 2"),
        ([[0, 1], [2]], [0, 1], "rectangular"),
        (["a", "b"], [0, 1], "real numbers"),
        (pd.date_range("2020", periods=2), [0, 1], "seconds from the start"),
        (np.zeros((2, 2, 2)), [0, 1], "one sample a row"),
        ([0, 1e39], [0, 1], "too large for float32"),
        (STAMPS, np.arange(100), "Subtract an offset"),
        (np.append(STAMPS, 1.701e9), np.arange(101), "Subtract an offset"),
    ],
)
def test_bad_data_is_refused_with_its_cause(xs, ys, cause):
    with pytest.raises(ValueError, match=cause):
        sf.LACKI(0).fit(xs, ys)


@pytest.mark.parametrize("name", ["lacki", "gp", "sparse", "linear"])
def test_time_stamps_are_refused_one_at_a_time_too(name):
    with pytest.raises(ValueError, match="Subtract an offset"):
        LEARNERS[name]().update(STAMPS[0], 0).update(STAMPS[1], 1)


def test_an_offset_that_float32_can_resolve_is_accepted():
    model = sf.LACKI(0).fit([101325.3, 101326.7], [0, 1]).update(101326.0, 0.5)
    assert_allclose(model.predict(101325.65).mean, 0.25, atol=0.01)


@pytest.mark.parametrize("unit", [1e-22, 1e21])
def test_extreme_units(unit):
    for learner in sf.LinearModel(), sf.LACKI(0.0, norm=2):
        expected = learner.fit(XS, YS).predict(QUERIES).mean
        assert_allclose(
            learner.fit(XS * unit, YS).predict(QUERIES * unit).mean, expected, atol=1e-4
        )


def test_a_known_function_takes_batches_before_it_has_shapes():
    assert_array_equal(
        sf.KnownFunction(jnp.prod).predict([[1, 2], [3, 4], [5, 6]]).mean, [2, 12, 30]
    )


def test_time_stamps_work_in_float64(x64):
    assert_allclose(sf.LACKI(0).fit(STAMPS, np.arange(100)).predict(1.7e9 + 7.5).mean, 7.5)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sf.LACKI(-1), "`noise_bound` must be at least 0"),
        (lambda: sf.LACKI(0, exponent=2), "`exponent` must be at most 1"),
        (lambda: sf.LACKI(0, norm=3), "`norm` must be"),
        (lambda: sf.LACKI(0, adapt=False), "needs `lipschitz`"),
        (lambda: sf.LACKI(0, prior_bounds=(1, 0)), "exceeds"),
        (lambda: sf.LACKI(0, weights=[1, 2, 3]).fit(XS, YS), "3 values, but there are 2 inputs"),
        (lambda: sf.LACKI(0, metric=jnp.subtract).fit(XS, YS), "must return one number"),
        (lambda: sf.LACKI(0).reserve(5), "told its shapes"),
        (lambda: sf.LACKI(0).fit(XS, YS).update([1, 2, 3], 0), r"shape \(2,\), not \(3,\)"),
        (lambda: sf.GaussianProcess(0), "`length_scale` must be greater than 0"),
        (lambda: sf.SparseGaussianProcess(1, 0.1, budget=0), "`budget` must be at least 1"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()

"""Data as users hold it gives the clean result, or a message with the cause."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import surefoot as sf

pytestmark = pytest.mark.usefixtures("quick_compiler")

XS = np.linspace(0, 1, 40)
KEY = jax.random.key(0)


def fly(x0=(0, 1), learner=None, reference=0.0, **options):
    options = {"dt": 0.1, "duration": 1, **options}
    return sf.rollout(sf.Plant(sf.ControlAffine()), sf.MRAC(learner), reference, x0, **options)


def push(model):
    return jax.eval_shape(lambda x: model.acceleration(x, x[:2], x[:2]), np.ones(4))


def from_log(t, angles):
    states = np.c_[angles, np.ones(40)]
    return sf.labels_from_log(sf.ControlAffine(), t, states, 0 * XS, label_period=0.1)


def test_columns_go_by_their_names():
    table = pd.DataFrame({"a": XS, "b": 100 * XS**2})
    model = sf.LinearModel().fit(table, 2 * XS)
    shuffled = table.assign(note="text")[["b", "note", "a"]]
    assert_allclose(model.predict(shuffled).mean, 2 * XS, atol=1e-4)
    assert_allclose(model.update(table[["b", "a"]].iloc[-1], 2).slopes, [2, 0], atol=1e-4)
    with pytest.raises(ValueError, match=r"lacks \['b'\]"):
        model.predict(table.rename(columns={"b": "c"}))


def test_labels_and_first_updates_go_by_their_names():
    first = sf.LACKI(0).update(pd.Series({"a": 0, "b": 1}), pd.Series({"p": 0, "q": 5}))
    model = first.update(pd.Series({"b": 0, "a": 1}), pd.Series({"q": 70, "p": 7}))
    means = model.predict(pd.DataFrame({"b": [1, 0], "a": [0, 1]})).mean
    assert_allclose(means, [[0, 5], [7, 70]], atol=1e-4)


def test_flags_may_be_numbers():
    flags = np.arange(100) < 30
    assert sf.difference(1 * flags, [0] * 100) == sf.difference(flags, flags & False)


def test_a_column_vector_is_a_vector():
    assert_allclose(fly(np.array([[0], [1]])).final_state, fly(pd.Series([0, 1])).final_state)
    assert sf.quantile(XS[:, None]) == sf.quantile(XS)


def test_a_study_takes_pandas_as_its_args():
    assert sf.monte_carlo(lambda key, a: a[1] - a[0], 1, key=KEY, args=pd.Series([1.0, 3.0])) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fly([]), "empty"),
        (lambda: sf.Mechanical(1, actuation=[1, 0]), "no actuator"),
        (lambda: push(sf.Mechanical(1, coriolis=lambda q, v: v**2)), "not the vector"),
        (lambda: push(sf.Mechanical.from_lagrangian(lambda q, v: (v**4).sum())), "second degree"),
        (lambda: from_log(XS + (XS > 0.5), XS), "gap of"),
        (lambda: from_log(1000 * XS, XS), "in seconds"),
        (lambda: from_log(XS, (XS + 6) % (2 * np.pi)), "unwrap"),
        (lambda: fly(reference=np.sin), "jax.numpy"),
        (lambda: fly(dt=1e-3, duration=2e6), "limit is 8"),
        (lambda: fly(learner=sf.LACKI(0), dt=1e-3, duration=2e6, record=None), "budget"),
        (lambda: sf.LACKI(0).reserve(10**12, 8), "at most"),
        (lambda: sf.RobustRegression(key=KEY, hidden=[10**6]), "wide"),
        (lambda: sf.LACKI(0).fit(1e-25 * XS, 1e25 * XS), "orders of magnitude"),
        (lambda: sf.LACKI(0).fit(1e-40 * XS, XS), "too small"),
        (lambda: sf.monte_carlo(lambda key, t: t, 1, key=KEY, args=1.8e9 + XS), "offset"),
        (lambda: sf.monte_carlo(lambda key, t: t, 1, key=KEY, args=np.array([2**32])), "too large"),
        (lambda: sf.monte_carlo(lambda key, t: np.sin(t), 1, key=KEY, args=1.0), "jax.numpy"),
        (lambda: sf.sweep(lambda key, t: t, {"t": 1.8e9 + XS}, 1, key=KEY), "offset"),
        (lambda: sf.LACKI(0).fit(pd.Series(XS), pd.Series(XS)[::-1]), "different orders"),
        (lambda: sf.difference(pd.Series(XS), pd.Series(XS)[::-1]), "different orders"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()

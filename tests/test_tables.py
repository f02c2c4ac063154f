import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import surefoot as sf

METRICS = sf.Metrics(*np.arange(12.0).reshape(4, 3))
STATUS = jnp.array([0, 1, 5])


def test_a_study_has_a_row_a_trial_and_a_column_a_number():
    x = np.arange(6).reshape(3, 2)
    frame = pd.DataFrame(sf.table({"metrics": METRICS, "status": STATUS, "x": x, "none": None}))
    assert list(frame) == ["trial", *sf.Metrics._fields, "status", "x_0", "x_1"]
    assert frame.trial.tolist() == [0, 1, 2]
    assert frame.status.tolist() == ["ok", "diverged", "no safe choice"]
    assert_array_equal(frame[["x_0", "x_1"]], x)
    assert_array_equal(frame.control_effort, METRICS.control_effort)


def test_named_studies_are_stacked_in_their_order_and_text_stays_text():
    short = jax.tree.map(lambda leaf: leaf[:2], (METRICS, STATUS))
    studies = {"1e3": (METRICS, STATUS), "007": short}
    frame = pd.DataFrame(sf.table(studies, names=("metrics", "status")))
    assert frame.study.tolist() == ["1e3"] * 3 + ["007"] * 2
    assert frame.trial.tolist() == [0, 1, 2, 0, 1]
    assert frame.status.tolist()[3:] == ["ok", "diverged"]
    assert list(sf.table(studies)) == ["study", "trial", *sf.Metrics._fields, "value_1"]


def test_by_settles_what_a_dict_is():
    bare, nested = {"a": np.ones(2), "b": np.zeros(2)}, {"a": METRICS, "b": METRICS}
    assert list(sf.table(bare)) == ["trial", "a", "b"]
    assert list(sf.table(bare, by="learner")) == ["learner", "trial", "value"]
    assert "b.control_effort" in sf.table(nested, by=False)


def test_odd_leaves_reach_pandas():
    results = {
        "key": jax.random.split(jax.random.key(0), 2),
        "half": jnp.ones(2, jnp.bfloat16),
        "status": np.array([0, 404]),
        "note": np.array(["1", "nan"]),
    }
    frame = pd.DataFrame(sf.table(results))
    assert frame.half.sum() == 2
    assert frame.status.tolist() == [0, 404]
    assert frame.note.tolist() == ["1", "nan"]
    assert frame.key_0.nunique() == 2


@pytest.mark.parametrize(
    ("results", "options", "cause"),
    [
        ({"a": np.ones(2), "b": np.ones(3)}, {}, "axis of trials"),
        (1.0, {}, "axis of trials"),
        ({}, {}, "axis of trials"),
        ({"trial": np.ones(2)}, {}, "Two columns"),
        ({"a": METRICS, "b": STATUS}, {"by": "name"}, "differ in the columns"),
        (METRICS, {"by": "name"}, "dict of studies"),
        ((METRICS, STATUS), {"names": ["status"]}, "distinct names"),
        (np.ones((2, 20_000)), {}, "too many columns"),
    ],
)
def test_what_is_no_table_is_refused(results, options, cause):
    with pytest.raises(ValueError, match=cause):
        sf.table(results, **options)


def test_rollouts_with_different_learners_share_a_table():
    def run(learner):
        ones = jnp.ones(3)
        return sf.Rollout(
            None, METRICS, ones, jnp.ones((3, 1)), ones < 0, ones > 0, learner, STATUS
        )

    columns = sf.table({"pd": run(None), "lacki": run(sf.LACKI(0.1))})
    assert list(columns)[-4:] == ["final_state_0", "ended", "saturated", "status"]

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf

GRID = {"scale": [0.1, 2.0], "offset": [[0, 1], [2, 3], [4, 5]]}


def trial(key, scale, offset):
    return {"x": scale * jax.random.normal(key) + offset.sum(), "key": key}


def run(grid=GRID, n=4, **options):
    return sf.sweep(trial, grid, n, key=jax.random.key(0), **options)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_every_point_faces_the_same_trials(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    plain = sf.monte_carlo(jax.random.normal, 4, key=jax.random.key(0))
    found = run()
    expected = np.reshape([0.1, 2], (2, 1, 1)) * plain + np.reshape([1, 5, 9], (3, 1))
    assert found.names == ("scale", "offset")
    assert_allclose(found.results["x"], expected, rtol=1e-5)
    again = sf.replay(trial, 3, key=jax.random.key(0), scale=2.0, offset=jnp.array([2, 3]))
    assert_allclose(again["x"], expected[1, 1, 3], rtol=1e-5)
    assert (found.results["key"][..., 3] == again["key"]).all()


def test_a_sweep_compiles_once_whatever_its_values(on_cpu, compilations):
    def scaled(key, args, gain):
        return args["base"] + gain

    key = jax.random.key(0)
    compilations.clear()
    sf.sweep(scaled, {"gain": np.arange(5.0)}, 2, key=key, args={"base": 1.0})
    found = sf.sweep(scaled, {"gain": np.ones(5)}, 9, key=key, args={"base": 2.0})
    assert len(compilations) == 1
    assert_array_equal(found.results, np.full((5, 9), 3))


def test_a_sweep_makes_a_table():
    found = run()
    frame = pd.DataFrame(sf.table({"a": found, "b": run(n=1)}))
    assert list(frame)[:5] == ["study", "scale", "offset_0", "offset_1", "trial"]
    rows = frame.query("study == 'a' and scale == 0.1 and offset_0 == 4")
    assert_array_equal(rows.x, found.results["x"][0, 2])
    assert len(frame) == 6 * 5


def test_a_sweep_is_resumed_and_extended(tmp_path):
    seen = []
    run(checkpoint=tmp_path)
    longer = run(n=7, checkpoint=tmp_path, progress=seen.append)
    assert (seen[0], seen[-1]) == (6 * 4, 6 * 7)
    assert_array_equal(longer.results["x"], run(n=7).results["x"])
    for grid in GRID | {"scale": [0.1, 3.0]}, dict(reversed(GRID.items())):
        with pytest.raises(ValueError, match="another grid"):
            run(grid, checkpoint=tmp_path)


def test_a_sweep_can_be_differentiated():
    slopes = jax.grad(lambda scales: run(GRID | {"scale": scales}).results["x"].mean())(jnp.ones(2))
    plain = sf.monte_carlo(jax.random.normal, 4, key=jax.random.key(0))
    assert_allclose(slopes, plain.mean() / 2, rtol=1e-5)


@pytest.mark.parametrize("values", [[], 1.0, ["a", "b"], [[1], [1, 2]], [np.nan], [2**40], [len]])
def test_bad_values_are_refused_by_name(values):
    with pytest.raises(ValueError, match="scale"):
        run(GRID | {"scale": values})


@pytest.mark.parametrize("grid", [{}, [1, 2], {0: [1]}])
def test_a_grid_needs_names(grid):
    with pytest.raises(ValueError, match="by name"):
        run(grid)

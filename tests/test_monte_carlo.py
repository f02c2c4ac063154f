import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot.experiments import wing_rock
from surefoot.simulation.batches import in_lockstep
from surefoot.simulation.program import NO_ARGS, Study


def trial(key, scale=1.0):
    draw = jax.random.normal(key, (3,))
    return {"draw": scale * draw, "more": (draw[0] > 0, 7, None), "key": key}


def keys(n):
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(3), jnp.arange(n))


@pytest.fixture(params=["cpu", "gpu"])
def backend(request, monkeypatch):
    """Each way of batching runs on whatever device is present."""
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


@pytest.mark.parametrize("n", [1, 7, 5003])
def test_trial_i_depends_only_on_the_key_and_i(n, backend):
    results, expected = sf.monte_carlo(trial, n, key=jax.random.key(3)), jax.vmap(trial)(keys(n))
    assert_allclose(results["draw"], expected["draw"], rtol=1e-6)
    assert_array_equal(results["more"][:2], expected["more"][:2])
    assert (results["key"] == expected["key"]).all()


def test_old_keys_give_the_same_trials():
    old, new = (
        sf.monte_carlo(trial, 4, key=k(3))["draw"] for k in (jax.random.PRNGKey, jax.random.key)
    )
    assert_array_equal(old, new)


def test_new_args_keys_and_counts_do_not_recompile(on_cpu, compilations):
    def draws(key, args):
        return trial(key, args["scale"])["draw"]

    key, other = jax.random.key(0), jax.random.key(1)
    first = sf.monte_carlo(draws, 5, key=key, args={"scale": 1.0, "name": "a"})
    compilations.clear()
    second = sf.monte_carlo(draws, 900, key=key, args={"scale": 2.0, "name": "a"})
    sf.monte_carlo(draws, 5, key=other, args={"scale": 2.0, "name": "a"})
    assert not compilations
    assert_array_equal(second[:5], 2 * first)


def test_a_method_sees_its_object_as_it_is_now_and_a_partial_stays_static():
    class Study:
        def trial(self, key, size=1):
            return jnp.full(size, self.gain)

    study, key = Study(), jax.random.key(0)
    for study.gain in 1, 2:
        assert sf.monte_carlo(study.trial, 1, key=key) == study.gain
    assert sf.monte_carlo(functools.partial(study.trial, size=3), 2, key=key).shape == (2, 3)


def test_progress_rises_to_the_total(capsys):
    seen = []
    sf.monte_carlo(trial, 100, key=jax.random.key(0), progress=seen.append)
    assert seen == sorted(set(seen))
    assert seen[-1] == 100
    sf.monte_carlo(trial, 3, key=jax.random.key(0), progress=True)
    assert capsys.readouterr().err.endswith("3 of 3 trials\n")


def test_the_memory_budget_sets_the_batch_and_never_the_result(backend):
    def heavy(key):
        return jnp.sort(jax.random.normal(key, (50_000,)))[1000]

    seen, key = [], jax.random.key(0)
    tight = sf.monte_carlo(heavy, 12, key=key, memory=2 * 2**20, progress=seen.append)
    assert len(seen) > 1
    assert_array_equal(tight, sf.monte_carlo(heavy, 12, key=key))
    with pytest.raises(ValueError, match="running a trial needs"):
        sf.monte_carlo(heavy, 12, key=key, memory=10_000)


def test_results_that_cannot_fit_are_refused_before_any_trial_runs():
    with pytest.raises(ValueError, match="raise `memory`"):
        sf.monte_carlo(lambda key: jnp.zeros(10**6), 10**6, key=jax.random.key(0))


def test_a_study_can_be_differentiated_and_compiled():
    def mean(scale, passed):
        if passed:
            return sf.monte_carlo(trial, 9, key=jax.random.key(3), args=scale)["draw"].mean()
        return sf.monte_carlo(lambda k: trial(k, scale), 9, key=jax.random.key(3))["draw"].mean()

    expected = mean(1.0, True)
    assert_allclose([jax.grad(mean)(2.0, True), jax.grad(mean)(2.0, False)], expected, rtol=1e-5)
    assert_allclose(jax.jit(lambda: mean(1.0, False))(), expected, rtol=1e-5)


def test_the_callers_precision_reaches_every_thread(x64):
    assert sf.monte_carlo(trial, 70, key=jax.random.key(0))["draw"].dtype == np.float64


@pytest.mark.parametrize(
    ("function", "n", "cause"),
    [
        (trial, 0, "at least 1"),
        (trial, 2.5, "integer"),
        (lambda key: "ok", 2, "must return arrays"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(function, n, cause):
    with pytest.raises(ValueError, match=cause):
        sf.monte_carlo(function, n, key=jax.random.key(0))


def test_one_trial_is_replayed_alone_and_can_record_more():
    def fly(key, gain, record=None):
        plant = sf.Plant(sf.ControlAffine(), lambda t, x, u: x[0], process_noise=0.1)
        options = {"dt": 0.1, "duration": 1.0, "key": key, "record": record}
        return sf.rollout(plant, sf.MRAC(k1=gain, k2=2.0), jnp.zeros_like, [1.0, 0.0], **options)

    study = sf.monte_carlo(fly, 5, key=jax.random.key(0), args=3.0)
    again = sf.replay(fly, 3, key=jax.random.key(0), args=3.0, record="x")
    assert_allclose(again.trace.x[-1], study.final_state[3], rtol=1e-5)
    assert sf.replay(trial, 6, key=jax.random.key(3))["key"] == keys(7)[6]


@pytest.mark.slow
def test_a_closed_loop_in_lockstep_agrees_and_lowers_for_cuda(monkeypatch):
    fly, key = wing_rock.trial("lacki", 0.2), jax.random.key(0)
    study = Study(fly, key, NO_ARGS, [])
    batch = jax.jit(functools.partial(in_lockstep, study.program))
    traced = batch.trace(study.inputs, np.arange(5, dtype=np.int32), np.int32([5]))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "tensor<5xf32>" in text
    assert "xla_cpu" not in text
    in_turn = sf.monte_carlo(fly, 5, key=key)[0]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_allclose(sf.monte_carlo(fly, 5, key=key)[0], in_turn, rtol=1e-3)


def test_a_default_device_keeps_the_study_on_it():
    cpu = jax.devices("cpu")[-1]
    for choice in cpu, "cpu":
        with jax.default_device(choice):
            draws = sf.monte_carlo(trial, 3, key=jax.random.key(3))["draw"]
        assert {device.platform for device in draws.devices()} == {"cpu"}
        assert_allclose(draws, jax.vmap(trial)(keys(3))["draw"], rtol=1e-6)

import dataclasses
import enum
import functools
import inspect
import io
import json
import sys
import zipfile
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from fixtures import make
from fixtures.make import QUERIES, XS, YS
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot.storage import registry

pytestmark = pytest.mark.usefixtures("quick_compiler")

FIXTURES = sorted(make.HERE.glob("v*/*.npz"))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "saved.npz"


@pytest.fixture
def again(file):
    def round_trip(tree, **yours):
        sf.save(file, tree)
        return sf.load(file, **yours)

    return round_trip


def edit(file, old, new):
    """Change the manifest, and keep the checksums right."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members["surefoot.json"]
    members["surefoot.json"] = members["surefoot.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("old", FIXTURES, ids=lambda old: f"{old.parent.name}-{old.stem}")
def test_released_files_open_and_are_saved_again_without_loss(old, again):
    tree = sf.load(old, **make.YOURS[old.stem])
    seen = make.observe(tree)
    for place, expected in json.loads(old.with_suffix(".json").read_text()).items():
        assert_allclose(seen[place], expected, rtol=1e-4, atol=1e-5, err_msg=place)
    copy = again(tree, **make.YOURS[old.stem])
    assert jax.tree.structure(copy) == jax.tree.structure(tree)
    np.testing.assert_equal(make.observe(copy), seen)


def test_every_public_data_class_is_registered():
    public = [getattr(sf, name) for name in sf.__all__]
    concrete = [cls for cls in public if inspect.isclass(cls) and not inspect.isabstract(cls)]
    data = [cls for cls in concrete if registry.field_names(cls) or issubclass(cls, enum.Enum)]
    assert [cls for cls in data if not registry.name_of(cls)] == []


def test_no_stored_field_changes_without_a_migration():
    history = json.loads((make.HERE / "fields.json").read_text())
    assert set(history) == set(registry.classes()), "Drop no name, and run fixtures/make.py."
    for name, cls in registry.classes().items():
        cure = f"Add a step for {name} to `registry.MIGRATIONS`, and run fixtures/make.py."
        assert len(history[name]) == len(registry.MIGRATIONS.get(name, ())) + 1, cure
        assert history[name][-1] == make.own_fields(cls), cure


def test_a_migration_upgrades_old_files_and_marks_new_ones(file, monkeypatch):
    sf.save(file, [sf.Observer(0.5), make.Average(0.1)])
    edit(file, '"alpha"', '"gain"')
    edit(file, '"_limit"', '"_end"')

    def renamed(old, new):
        return [lambda fields: {new if name == old else name: fields[name] for name in fields}]

    steps = {"Observer": renamed("gain", "alpha"), "AbstractLearner": renamed("_end", "_limit")}
    with monkeypatch.context() as patch:
        patch.setattr(registry, "MIGRATIONS", steps)
        tree = sf.load(file, Average=make.Average)
        assert eqx.tree_equal(tree, [sf.Observer(0.5), make.Average(0.1)])
        sf.save(file, tree)
    with pytest.raises(ValueError, match="newer Surefoot"):
        sf.load(file, Average=make.Average)


def test_a_loaded_lacki_goes_on_as_the_original_does(again):
    rng = np.random.default_rng(0)
    xs, ys = rng.normal(size=(600, 2)), rng.normal(size=(600, 2))
    model = sf.LACKI(0.1).fit(xs[:300], ys[:300], where=np.arange(300) % 3 > 0).reserve(250)

    @jax.jit
    def run(model):
        def step(model, row):
            return model.update(*row), model.predict(row[0])

        model, predictions = jax.lax.scan(step, model, (xs[300:], ys[300:]))
        return predictions, model.lipschitz, model.count, model.status

    assert eqx.tree_equal(run(again(model)), run(model))
    assert run(model)[-1] == sf.Status.FULL


def test_batched_empty_and_unfitted_learners(again):
    models = [sf.LACKI(0.1 * i).fit(XS, i * YS) for i in range(6)]
    batch = jax.tree.map(lambda *parts: np.reshape(parts, (2, 3, *parts[0].shape)), *models)
    predict = jax.jit(jax.vmap(jax.vmap(lambda model: model.predict(QUERIES))))
    assert eqx.tree_equal(predict(again(batch)), predict(batch))
    for blank in (sf.LACKI(0.1), sf.LACKI(0.1).reserve(0, 2)):
        assert eqx.tree_equal(again(blank), blank)


def test_plain_data_keep_their_types(again, file):
    arrays = [jnp.ones((2, 0)), jnp.arange(3, dtype=jnp.bfloat16), jnp.array(1j), jnp.uint8(3)]
    arrays += [np.float64(0.1), np.eye(3)[:, ::2].T, np.array(["ok", "full"]), np.array(2**40)]
    plain = {"a": [None, True, 2**70, 1.0, -np.inf, "é"], (1, "b"): (), 3: sf.Status.FULL}
    keys = jax.random.split(jax.random.key(1), 3), jax.random.key(2, impl="rbg")
    copy = again((arrays, plain, keys, float("nan")))
    for ours, theirs in zip(arrays, copy[0], strict=True):
        assert (type(ours), ours.dtype) == (type(theirs), theirs.dtype)
        assert_array_equal(ours, theirs)
    assert repr(copy[1]) == repr(plain) and np.isnan(copy[3])
    assert all((a == b).all() for a, b in zip(keys, copy[2], strict=True))
    assert_array_equal(np.load(file)["5"], arrays[5])


def test_precision_changes_only_when_asked(file):
    with jax.enable_x64(True):
        wide = sf.LACKI(0.1).fit(XS, YS)
        expected = np.asarray(wide.predict(QUERIES).mean)
    sf.save(file, wide)
    with pytest.raises(ValueError, match=r"float64.*jax_enable_x64.*cast=True"):
        sf.load(file)
    narrow = sf.load(file, cast=True)
    assert_allclose(narrow.predict(QUERIES).mean, expected, atol=1e-6)
    with jax.enable_x64(True):
        assert_array_equal(sf.load(file).predict(QUERIES).mean, expected)
    sf.save(file, narrow)
    with jax.enable_x64(True):
        with pytest.warns(UserWarning, match="cast=True"):
            kept = sf.load(file)
        assert jax.tree.map(jnp.result_type, kept) == jax.tree.map(jnp.result_type, narrow)
        assert_allclose(sf.load(file, cast=True).predict(QUERIES).mean, expected, atol=1e-6)
    for large in (1e300, 2**40):
        with jax.enable_x64(True):
            sf.save(file, jnp.array(large))
        with pytest.raises(ValueError, match="too large"):
            sf.load(file, cast=True)


class Spring(eqx.Module):
    stiffness: jax.Array
    unit: str = eqx.field(static=True)

    def force(self, x):
        return self.stiffness * x[0]


class Pair(NamedTuple):
    a: float
    b: float


@dataclasses.dataclass(frozen=True)
class Note:
    text: str


@jax.tree_util.register_pytree_node_class
class Scale:
    def __init__(self, size):
        self.size = size

    def tree_flatten(self):
        return [self.size], None

    @classmethod
    def tree_unflatten(cls, static, children):
        return cls(*children)


def test_your_code_is_passed_again_and_its_numbers_are_stored(file, again):
    spring, metric = Spring(jnp.array(3.0), "N"), functools.partial(make.stretched, 2.0)
    jitted = eqx.filter_jit(make.first)
    tree = sf.LACKI(0.1, metric=metric), sf.KnownFunction(spring.force), sf.KnownFunction(jitted)
    sf.save(file, (*tree, Pair(1.0, Note("a")), Scale(4.0)))
    with pytest.raises(ValueError, match=r"metric=\.\.\., function=\.\.\., Spring=") as error:
        sf.load(file, Pair=Pair)
    assert "metric: the function `fixtures.make.stretched`, at obj[0].distance" in str(error.value)
    yours = {cls.__name__: cls for cls in (Spring, Pair, Note, Scale)} | {"function_2": jitted}
    other = Spring(jnp.array(9.0), "N").force, functools.partial(make.stretched, 9.0)
    for force, function in ((Spring.force, make.stretched), other):
        model, known, _, pair, scale = sf.load(file, metric=function, function=force, **yours)
        assert model.distance.metric(jnp.ones(1), 0) == 2 and known.predict([1.0]).mean == 3
        assert type(pair) is Pair and pair == (1.0, Note("a")) and scale.size == 4
    for words, wrong in {
        "must be the class": {"Spring": spring},
        "no use for": {"Spring": Spring, "metric": metric},
        "differs from the saved one": {"Spring": Note},
    }.items():
        with pytest.raises(ValueError, match=words):
            again(spring, **wrong)


def test_partials_within_partials_keep_their_numbers(again):
    for inner in (functools.partial, jax.tree_util.Partial, eqx.Partial):
        nested = jax.tree_util.Partial(inner(make.stretched, 2.0), jnp.array([4.0]))
        assert again(nested, function=make.stretched)(1.0) == 6


def test_a_file_cannot_make_load_import_or_unpickle(file):
    sf.save(file, sf.Observer())
    edit(file, '"Observer"', '"colorsys.rgb_to_hls"')
    before = set(sys.modules)
    with pytest.raises(ValueError, match="this release lacks"):
        sf.load(file)
    assert set(sys.modules) == before
    sf.save(file, np.zeros(1))
    with zipfile.ZipFile(file) as archive:
        manifest, pickled = archive.read("surefoot.json"), io.BytesIO()
    np.save(pickled, np.array([None]))
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("surefoot.json", manifest)
        archive.writestr("0.npy", pickled.getvalue())
    with pytest.raises(ValueError, match="corrupt"):
        sf.load(file)


def test_any_truncation_or_changed_byte_is_named_or_harmless(file):
    tree = {"a": np.arange(5.0), "b": np.zeros(99)}
    sf.save(file, tree)
    whole = file.read_bytes()
    for place in range(len(whole)):
        file.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="truncated"):
            sf.load(file)
        for bits in (1, 255):
            file.write_bytes(whole[:place] + bytes([whole[place] ^ bits]) + whole[place + 1 :])
            try:
                np.testing.assert_equal(sf.load(file), tree)
            except ValueError as error:
                assert "corrupt" in str(error) or "truncated" in str(error)


def test_newer_foreign_and_senseless_files(file):
    for old, new, words in (
        ('"version": 1', '"version": 2', "newer Surefoot: its format is version 2"),
        ('"alpha"', '"gamma"', "corrupt"),
        ('"array": 0', '"array": 7', "corrupt"),
    ):
        sf.save(file, sf.Observer())
        edit(file, old, new)
        with pytest.raises(ValueError, match=words):
            sf.load(file)
    for write in (lambda: np.savez(file, a=1), lambda: file.write_text("x,y\n")):
        write()
        with pytest.raises(ValueError, match="not a Surefoot file"):
            sf.load(file)


def test_a_refused_or_failed_save_leaves_the_old_file(file, monkeypatch):
    sf.save(file, 1)
    loop = []
    loop.append(loop)
    for words, call in {
        r"obj\['t'\]`, a DataFrame": lambda: sf.save(file, {"t": pd.DataFrame()}),
        "Python objects": lambda: sf.save(file, np.array([None])),
        "is traced": lambda: jax.vmap(lambda e: sf.save(file, sf.LACKI(e)))(jnp.ones(2)),
        "contains itself": lambda: sf.save(file, loop),
        "folder that exists": lambda: sf.save(file / "deeper", 2),
        r"save\(path, obj\)": lambda: sf.save(sf.LACKI(0.1), file),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()

    def full(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OSError, match="No space"):
        sf.save(file, np.ones(3))
    assert sf.load(file) == 1 and list(file.parent.iterdir()) == [file]

import errno
import json
import os
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import surefoot as sf
from surefoot.simulation import checkpoint
from surefoot.simulation.program import Program

FIXTURE = Path(__file__).parent / "fixtures" / "study-v1"


def trial(key, scale):
    draw = jax.random.normal(key, (2,))
    half = draw.astype(jnp.bfloat16)
    return {"draw": scale * draw, "half": half, "up": draw[0] > 0, "key": key, "empty": draw[:0]}


def run(folder, n=9, function=trial, seed=0, args=2.0, **options):
    key = jax.random.key(seed)
    return sf.monte_carlo(function, n, key=key, args=args, checkpoint=folder, **options)


def assert_same(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert (a == b).all()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != ".lock"}


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_larger_count_extends_a_study_and_a_smaller_one_reads_it(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(checkpoint, "_CHUNK_BYTES", 100)
    folder, seen = tmp_path / "new" / "folder", []
    run(str(folder))
    longer = run(folder, 18, progress=seen.append)
    assert (seen[0], seen[-1]) == (9, 18)
    assert_array_equal(
        jax.random.key_data(longer["key"]), jax.random.key_data(run(None, 18)["key"])
    )
    before, seen = contents(folder), []
    assert_same(run(folder, 4, progress=seen.append), jax.tree.map(lambda leaf: leaf[:4], longer))
    assert_same(run(folder, 18, progress=seen.append), longer)
    assert seen == [4, 18]
    assert contents(folder) == before


def test_a_checkpoint_does_not_recompile(tmp_path, compilations):
    expected = run(None)
    compilations.clear()
    found = run(tmp_path)
    assert not compilations
    assert_same(found, expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "another key"),
        ({"args": 2.0000005}, "other `args`"),
        ({"function": lambda key, scale: trial(key, -scale)}, "another trial function"),
        ({"function": lambda key, scale: trial(key, scale)["up"]}, "other names, shapes"),
    ],
)
def test_a_different_study_is_refused_and_changes_nothing(change, cause, tmp_path):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=cause):
        run(tmp_path, 20, **change)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("nested", [False, True])
def test_a_captured_value_is_seen_as_it_is_now(nested, tmp_path):
    scale, table = 1.0, np.zeros(5000, np.float32)

    def captures(key, i):
        def read(i):
            return scale * (1 + jnp.asarray(table)[i])

        return jax.jit(read)(i) if nested else read(i)

    def study(name):
        return run(tmp_path / name, 2, captures, args=2500).tolist()

    assert study("a") == [1, 1]
    scale = 1.0000001
    with pytest.raises(ValueError, match="captured values"):
        study("a")
    scale, table[2500] = 1.0, 4
    with pytest.raises(ValueError, match="captured values"):
        study("a")
    assert study("b") == [5, 5]
    table[2500] = 0
    assert study("a") == [1, 1]


def test_reading_another_argument_is_another_study(tmp_path):
    run(tmp_path, 1, lambda key, pair: pair[0], args=(1.0, 2.0))
    with pytest.raises(ValueError, match="another trial function"):
        run(tmp_path, 1, lambda key, pair: pair[1], args=(1.0, 2.0))


def test_names_places_and_caches_are_no_part_of_a_study(tmp_path):
    shared = jax.jit(lambda x: jnp.sin(x))

    def first(key, x):
        return shared(shared(x))

    def second(key, x):
        @jax.jit
        def other(x):
            return jnp.sin(x)

        return other(shared(x))

    seen = []
    assert_same(run(tmp_path, 2, first), run(tmp_path, 2, second, progress=seen.append))
    assert seen == [2]


def test_a_failed_write_loses_nothing_that_was_kept(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run(tmp_path)
    before = contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space left") as failure:
            run(tmp_path, 50)
    assert failure.value.errno == errno.ENOSPC
    assert contents(tmp_path) == before
    assert_same(run(tmp_path, 50), run(None, 50))


def test_a_second_writer_in_the_same_process_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Another study is writing"):
        run(tmp_path, progress=lambda done: run(tmp_path))
    assert_same(run(tmp_path), run(None))


def flipped(data):
    at = data.index(b'"key": "') + 8 if data.startswith(b"{") else len(data) // 2
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("pattern", ["study.json", "trials-*"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"", flipped])
def test_a_damaged_file_is_named(pattern, damage, tmp_path):
    run(tmp_path)
    file = min(tmp_path.glob(pattern))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=f"{file.name}.*truncated, corrupt"):
        run(tmp_path)
    file.unlink()
    if pattern == "study.json":
        with pytest.raises(ValueError, match="is missing"):
            run(tmp_path)
    else:
        assert_same(run(tmp_path), run(None))


def test_trials_copied_from_another_study_are_refused(tmp_path):
    run(tmp_path / "a")
    run(tmp_path / "b", seed=1)
    shutil.copy(min(tmp_path.glob("b/*.npz")), tmp_path / "a")
    with pytest.raises(ValueError, match="from another study"):
        run(tmp_path / "a")


def test_a_newer_format_is_named(tmp_path):
    (tmp_path / "study.json").write_text(json.dumps({"format": "surefoot study", "version": 2}))
    with pytest.raises(ValueError, match="version 2, which is newer"):
        run(tmp_path)


def test_what_cannot_be_a_checkpoint_is_refused(tmp_path):
    for folder in True, "", __file__:
        with pytest.raises(ValueError, match="folder"):
            run(folder)
    with pytest.raises(ValueError, match="drop `checkpoint`"):
        jax.jit(lambda: run(tmp_path))()


def test_version_1_is_read(tmp_path, monkeypatch):
    """The fixture has five trials that gave 3 and True, under a made-up JAX and its fingerprint."""

    def other(key, scale):
        return {"score": jnp.full(2, scale), "won": False}

    folder = shutil.copytree(FIXTURE, tmp_path / "study")
    with pytest.raises(ValueError, match=r"written with jax 0\.0\.1.*Install"):
        run(folder, 6, other)
    monkeypatch.setattr(Program, "fingerprint", property(lambda self: "fixture"))
    results = run(folder, 6, other)
    assert results["score"].tolist() == [[3, 3]] * 5 + [[2, 2]]
    assert results["won"].tolist() == [True] * 5 + [False]

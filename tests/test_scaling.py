"""Studies across real devices and processes, and under real signals."""

import os
import signal
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pytest
import studies
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture
def launch():
    started = []

    def start(*arguments):
        command = [sys.executable, studies.__file__, *map(str, arguments)]
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}
        started.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def output(process):
    text = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return text


def assert_same(found, expected):
    assert_array_equal(found["draw"], expected["draw"])
    assert_array_equal(found["odd"], expected["odd"])
    assert_allclose(found["x"], expected["x"], rtol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 8])
def test_any_number_of_devices_continues_a_study_with_the_same_results(count, launch, tmp_path):
    studies.study(6, tmp_path / "kept")
    resumed, first_batch = map(int, output(launch("devices", tmp_path, count)).split())
    assert (resumed, first_batch) == (6, count)
    for route in "turns", "lockstep":
        assert_same(np.load(tmp_path / f"{route}.npz"), studies.study(37))


def test_two_processes_share_a_study_and_its_failures(launch, tmp_path):
    port = studies.loopback_port()
    studies.study(6, tmp_path / "kept")
    texts = [output(process) for process in [launch("joined", tmp_path, port, i) for i in (0, 1)]]
    for i, text in enumerate(texts):
        assert_same(np.load(tmp_path / f"study{i}.npz"), studies.study(37))
        assert_same(np.load(tmp_path / f"one{i}.npz"), studies.study(1))
        assert_same(np.load(tmp_path / f"grid{i}.npz"), studies.grid(5))
        assert np.bincount(np.load(tmp_path / f"whose{i}.npy")).tolist() == [5, 4]
        folder, mixed, fault = (line for line in text.splitlines() if "Error: " in line)
        assert folder.startswith("ValueError") and "another key" in folder
        assert mixed.startswith("ValueError") and "different studies" in mixed
        assert fault.startswith("OSError") and "a fault" in fault
    assert not (tmp_path / "unused").exists()
    seen = []
    studies.study(37, tmp_path / "kept", progress=seen.append)
    assert seen == [37]


def test_a_study_killed_at_twenty_moments_gives_the_uninterrupted_result(launch, tmp_path):
    output(launch("killed", tmp_path, 20_001))
    seen = []
    assert_same(studies.study(20_001, tmp_path, progress=seen.append), studies.study(20_001))
    assert seen[0] > 18
    assert len(list(tmp_path.glob("*.npz"))) > 18
    assert not list(tmp_path.glob(".unfinished*"))


def test_a_second_writer_is_refused_and_ctrl_c_keeps_what_finished(launch, tmp_path):
    process = launch("paused", tmp_path, 5000)
    finished = int(process.stdout.readline())
    with pytest.raises(ValueError, match="Another study is writing"):
        studies.study(5000, tmp_path)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) != 0
    seen = []
    assert_same(studies.study(5000, tmp_path, progress=seen.append), studies.study(5000))
    assert finished <= seen[0] < 5000


def test_ten_times_the_trials_need_no_more_working_memory(on_cpu, compilations, tmp_path):
    def wide(key):
        return jax.random.normal(key, (64,)).max()

    def peak(n):
        tracemalloc.start()
        sf.monte_carlo(wide, n, key=jax.random.key(0), checkpoint=tmp_path / str(n))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)
    compilations.clear()
    # XLA's share is the same because its program is. The host holds a few copies of each result.
    assert peak(100_000) - peak(10_000) < 90_000 * 32
    assert not compilations

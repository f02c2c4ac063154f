import gc

import jax
import pytest


def pytest_addoption(parser):
    parser.addoption("--every-combination", action="store_true", help="the whole conformance suite")


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector():
    """JAX's caches grow to millions of objects, which each full collection would walk again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def quick_compiler():
    """For modules whose time goes to compiling small programs. The others test optimised code."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def on_cpu():
    """For what is particular to a CPU, on a machine that also has a GPU."""
    with jax.default_device("cpu"):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one each time XLA compiles."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)

"""Small studies for the tests that need real processes: `python studies.py SCENARIO FOLDER ...`."""

import ipaddress
import os
import signal
import socket
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.simulation.checkpoint import Checkpoint

WEIGHTS = np.linspace(0, 1, 300, dtype=np.float32)


def trial(key, gain=2.0):
    def step(x, weight):
        return jnp.tanh(gain * x + weight), None

    draw = jax.random.bits(key, (3,))
    return {
        "draw": draw,
        "odd": draw[0] % 2 == 1,
        "x": jax.lax.scan(step, draw / 2.0**32, WEIGHTS)[0],
    }


def study(n, folder=None, seed=0, **options):
    return sf.monte_carlo(trial, n, key=jax.random.key(seed), checkpoint=folder, **options)


def grid(n, folder=None):
    gains = {"gain": [0.1, 0.2, 0.3]}
    return sf.sweep(trial, gains, n, key=jax.random.key(0), checkpoint=folder).results


def loopback_port():
    """A free port, for a test that may bind only loopback."""
    # JAX's CPU collectives listen on the address of the host's name, and have no setting for that.
    try:
        found = socket.getaddrinfo(socket.gethostname(), None)
    except OSError:
        found = []
    if not (found and all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)):
        pytest.skip("this host's name is not a loopback address")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def devices(folder, count):
    jax.config.update("jax_num_cpu_devices", int(count))
    seen = []
    np.savez(folder / "turns.npz", **study(37, folder / "kept", progress=seen.append))
    jax.default_backend = lambda: "gpu"
    with jax.set_mesh(jax.make_mesh((int(count),), ("own",))):
        np.savez(folder / "lockstep.npz", **study(37))
    print(seen[0], seen[1] - seen[0])


def joined(folder, port, process):
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address,
        2,
        int(process),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=60,
    )
    kept = folder / "kept" if process == "0" else folder / "unused"

    def whose(key):
        return jax.pure_callback(lambda _: np.int32(process), jnp.int32(0), jax.random.bits(key))

    def fail(done):
        if process == "1":
            raise OSError("a fault")

    np.savez(folder / f"study{process}.npz", **study(37, kept))
    np.savez(folder / f"one{process}.npz", **study(1))
    np.savez(folder / f"grid{process}.npz", **grid(5))
    np.save(folder / f"whose{process}.npy", sf.monte_carlo(whose, 9, key=jax.random.key(0)))
    for mistake in (
        lambda: study(37, kept, seed=1),
        lambda: study(5, seed=int(process)),
        lambda: study(5, progress=fail),
    ):
        try:
            mistake()
        except (ValueError, OSError) as error:
            print(f"{type(error).__name__}: {error}")


def killed(folder, n):
    """Each life is a fork from before JAX started, which saves importing it again."""
    Checkpoint.save_if_due = Checkpoint.save  # so that many of the kills meet a write
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    for life, delay in enumerate(np.random.default_rng(0).uniform(0, 0.03, 20)):
        listen, speak = os.pipe()
        if not (child := os.fork()):
            try:
                if life < 2:
                    os.write(speak, b".")
                study(int(n), folder, progress=lambda _, speak=speak: os.write(speak, b"."))
                time.sleep(60)
            finally:
                os._exit(1)
        os.close(speak)
        os.read(listen, 1)
        os.read(listen, 1 if life > 1 else 0)
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def paused(folder, n):
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def pause(done):
        if done > 20:
            print(done, flush=True)
            time.sleep(60)

    study(int(n), folder, progress=pause)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])

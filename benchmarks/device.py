"""Time the studies on whatever device JAX has, and compare their results with the CPU's."""

import time

import jax
import numpy as np

import surefoot as sf
from surefoot.experiments import exploration, landing, pendulum, wing_rock


def wing(controller):
    trial = wing_rock.trial(controller)
    return lambda: sf.monte_carlo(trial, 555, key=jax.random.key(0))[0].position_error


def explored(system):
    task = system.task("hard")
    return lambda: exploration.study(task, "lacki", 100).score[:, -1]


STUDIES = {f"555 wing-rock trials, {name}": wing(name) for name in ("lacki", "gp", "rbf")} | {
    "100 hard landings, lacki": explored(landing),
    "100 hard pendulums, lacki": explored(pendulum),
}

if __name__ == "__main__":
    device, cpu = jax.devices()[0], jax.devices("cpu")[0]
    print(f"{device.device_kind}, JAX {jax.__version__}")
    for name, run in STUDIES.items():
        seconds = []
        for _ in range(2):
            start, result = time.perf_counter(), np.asarray(run())
            seconds.append(time.perf_counter() - start)
        line = (
            f"{name:30}{seconds[1]:7.2f} s, and {max(seconds[0] - seconds[1], 0):.1f} s to compile"
        )
        if device != cpu:
            with jax.default_device(cpu):
                agree = np.isclose(result, run(), rtol=0.01, equal_nan=True).mean()
            line += f"; {agree:.1%} of trials within 1% of the CPU's"
        print(line, flush=True)

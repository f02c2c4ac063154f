"""Time and working memory of many short trials, and what a checkpoint costs.

Each run has a process of its own, since a process's peak memory never falls. Compilation is
excluded. Working memory is the peak resident size less the results, which stand twice.

    python benchmarks/scaling.py [--duration 5] [--repeats 5] [--folder DIR]
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import jax

import surefoot as sf
from surefoot.experiments import wing_rock


def measure(n, duration, folder):
    """Seconds and working MiB without a checkpoint, then seconds with one, and to read it."""
    trial, key = wing_rock.trial("lacki", duration), jax.random.key(0)

    def timed(n, checkpoint=None):
        start = time.perf_counter()
        results = jax.block_until_ready(sf.monte_carlo(trial, n, key=key, checkpoint=checkpoint))
        return time.perf_counter() - start, sum(leaf.nbytes for leaf in jax.tree.leaves(results))

    timed(100)
    plain, size = timed(n)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    with tempfile.TemporaryDirectory(dir=folder) as checkpoint:
        return plain, (peak - 2 * size) / 2**20, timed(n, checkpoint)[0], timed(n, checkpoint)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=5.0, help="of a trial, in seconds")
    parser.add_argument("--trials", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", help="on the disk to measure; by default a temporary one")
    options, spawn = parser.parse_args(), multiprocessing.get_context("spawn")
    runs = {n: [] for n in options.trials}
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for _ in range(options.repeats):
            for n, rows in runs.items():
                rows.append(pool.submit(measure, n, options.duration, options.folder).result())
    print(f"Medians of {options.repeats}, with jax {jax.__version__}\n")
    print("| Trials | Seconds | Working memory, MiB | A checkpoint adds | Reading it, seconds |")
    print("| --- " * 5 + "|")
    for n, rows in runs.items():
        plain, memory, _, read = map(statistics.median, zip(*rows, strict=True))
        extra = statistics.median(row[2] / row[0] - 1 for row in rows)
        print(f"| {n:,} | {plain:.2f} | {memory:.0f} | {extra:+.1%} | {read:.2f} |")


if __name__ == "__main__":
    main()

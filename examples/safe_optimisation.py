"""Maximise an unknown function without ever sampling where it is below 0.

This is the stateless case of the safe-exploration paper (its Figure 2). Each round samples the
input with the highest upper bound, among those whose lower bound is safe. LACKI's bounds always
hold. Robust regression's are estimates, and the figure shows them missing the function between
samples.
"""

import jax
import jax.numpy as jnp
from matplotlib.figure import Figure

import surefoot as sf

ROUNDS, SEEDS, NOISE = 30, 5, 0.02
GRID = jnp.linspace(-3, 3, 301)


def unknown(x):
    """At most 1.9 steep, and between −3 and 3."""
    return 0.6 + 0.5 * jnp.sin(2 * x) + 0.3 * x - 0.1 * x**2


def search(key, learner):
    noise = jax.random.uniform(key, (SEEDS + ROUNDS,), minval=-NOISE, maxval=NOISE)

    def believe(xs, count):
        model = learner.fit(xs, unknown(xs) + noise, where=jnp.arange(len(xs)) < count)
        return model.for_target(GRID).predict(GRID)

    def sample(xs, count):
        belief = believe(xs, count)
        hope = jnp.where(belief.lower > 0, belief.upper, -jnp.inf)
        # With nothing safe, stay with a seed.
        choice = jnp.where(hope.max() > 0, GRID[hope.argmax()], xs[0])
        return xs.at[count].set(choice), belief

    seeds = jnp.pad(jnp.linspace(-0.2, 0.1, SEEDS), (0, ROUNDS))
    return jax.lax.scan(sample, seeds, SEEDS + jnp.arange(ROUNDS))


learners = {
    "robust regression": sf.RobustRegression(0.0, 1.0, key=jax.random.key(1), steps=300),
    "LACKI": sf.LACKI(NOISE, lipschitz=1.9, prior_bounds=(-3, 3)),
}
figure = Figure(figsize=(11, 5.5), layout="constrained")
rows = figure.subplots(2, 3, sharex=True, sharey=True)
for row, (name, learner) in zip(rows, learners.items(), strict=True):
    xs, beliefs = sf.monte_carlo(search, 10, key=jax.random.key(0), args=learner)
    best, unsafe = unknown(xs).max(1), (unknown(xs) < 0).any(1)
    print(f"{name}: best {jnp.median(best):.3f} of {unknown(GRID).max():.3f};", end=" ")
    print(f"{unsafe.sum()} of {len(unsafe)} runs sampled an unsafe input")
    for panel, step in zip(row, (0, 4, ROUNDS - 1), strict=True):
        band = beliefs.lower[0, step], beliefs.upper[0, step]
        panel.fill_between(GRID, *band, color="C0", alpha=0.25, lw=0, label="bounds")
        panel.plot(GRID, unknown(GRID), "k", lw=1, label="unknown function")
        panel.plot(xs[0, : SEEDS + step], unknown(xs[0, : SEEDS + step]), "C1.", label="samples")
        panel.axhline(0, color="C3", lw=1, label="safe above")
        panel.set(title=f"{name}, round {step + 1}", ylim=(-2.2, 2.4))
figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig("safe_optimisation.png", dpi=110)

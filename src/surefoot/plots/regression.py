"""The regression study's figure."""

from matplotlib.figure import Figure

from surefoot.experiments.regression import Fit


def panels(fits: dict[str, Fit]) -> Figure:
    """The paper's Figure 1: each learner on the first draw."""
    figure = Figure(figsize=(3.2 * len(fits), 3.8), layout="constrained")
    row = figure.subplots(1, len(fits), sharey=True, squeeze=False)[0]
    for panel, (name, fit) in zip(row, fits.items(), strict=True):
        grid, prediction = fit.grid[0], fit.prediction
        band = prediction.lower[0], prediction.upper[0]
        panel.plot(fit.xs[0], fit.ys[0], ".", color="lightskyblue", ms=4, label="samples")
        panel.plot(grid, fit.truth[0], color="navy", label="target")
        panel.plot(grid, prediction.mean[0], color="magenta", lw=1, label="prediction")
        panel.fill_between(grid, *band, color="magenta", alpha=0.12, lw=0, label="bounds")
        panel.set(title=f"{name}\nRMSE {fit.rmse[0]:.3f}", xlabel="x", ylim=(-0.6, 2.8))
    figure.legend(
        *row[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure

"""The wing-rock study's figures."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from surefoot.experiments.wing_rock import CONTROLLERS, Outcome
from surefoot.status import Status

_COLOURS = {name: f"C{index}" for index, name in enumerate(CONTROLLERS)}
_TITLES = (
    "ln ∫ |angle error| dt",
    "ln ∫ |rate error| dt",
    "ln ∫ |prediction error| dt",
    "ln ∫ |u| dt",
)


def comparison(outcomes: dict[str, Outcome]) -> Figure:
    """The paper's Figure 2: each of six metrics over the trials, for each controller."""
    figure = Figure(figsize=(12, 7), layout="constrained")
    panels = figure.subplots(2, 3).ravel()
    for index, title in enumerate(_TITLES):
        _boxes(panels[index], {name: np.asarray(o.metrics[index]) for name, o in outcomes.items()})
        panels[index].set_title(title)
    for index, kind in enumerate(("prediction", "update")):
        panel = panels[4 + index]
        for place, (name, outcome) in enumerate(outcomes.items()):
            for statistic, marker in (np.max, "o"), (np.median, "_"):
                logs = [np.log(statistic(latency[index])) for latency in outcome.latencies]
                panel.plot([place] * len(logs), logs, marker, color=_COLOURS[name], ms=8, alpha=0.7)
        panel.set_title(f"ln seconds for one {kind}\n● longest   – median")
    for panel in panels:
        panel.set_xticks(
            range(len(outcomes)),
            [name.replace("+", "\n+ ").replace("-", "-\n") for name in outcomes],
        )
        panel.set_xlim(-0.6, len(outcomes) - 0.4)
        panel.grid(axis="y", alpha=0.3)
    diverged = [
        f"{name} {np.mean(outcome.status == Status.DIVERGED):.1%}"
        for name, outcome in outcomes.items()
        if (outcome.status == Status.DIVERGED).any()
    ]
    title = f"Wing rock over {len(next(iter(outcomes.values())).status):,} trials"
    note = f". Diverged trials lie above the top edge: {', '.join(diverged)}" if diverged else ""
    figure.suptitle(title + note)
    return figure


def _boxes(panel: Axes, columns: dict[str, np.ndarray]) -> None:
    """Box plots of logs. Infinite scores stay in the quartiles, so a box may leave the panel."""
    logs = {name: np.log(np.maximum(values, 1e-30)) for name, values in columns.items()}
    # An error of nothing but rounding would flatten the other boxes.
    shown = {name: values for name, values in logs.items() if np.median(values) > -8}
    finite = np.concatenate([[], *(values[np.isfinite(values)] for values in shown.values())])
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    margin = 0.08 * (high - low) + 0.05
    panel.set_ylim(low - margin, high + margin)
    for place, name in enumerate(logs):
        if name not in shown:
            panel.text(place, low, "no error", ha="center", color=_COLOURS[name])
            continue
        panel.boxplot(
            np.minimum(shown[name], high + 100),
            positions=[place],
            widths=0.6,
            patch_artist=True,
            boxprops={"facecolor": _COLOURS[name], "alpha": 0.7},
            medianprops={"color": "black"},
            flierprops={"marker": ".", "markersize": 2},
        )


def tracking(outcomes: dict[str, Outcome]) -> Figure:
    """The first trial: each controller's roll angle and rate, and its errors."""
    figure = Figure(figsize=(12, 8), layout="constrained")
    angle, rate, miss = figure.subplots(3, sharex=True)
    first = next(iter(outcomes.values())).first_flight
    for panel, desired, label in (
        (angle, first.target.position, "roll angle"),
        (rate, first.target.velocity, "roll rate"),
    ):
        panel.plot(first.t, desired, "k--", lw=1, zorder=3, label="reference")
        low, high = float(desired.min()), float(desired.max())
        margin = 0.25 * (high - low) + 0.1
        panel.set(ylabel=label, ylim=(low - margin, high + margin))
    for rank, (name, outcome) in enumerate(outcomes.items()):
        flight = outcome.first_flight
        style = {"color": _COLOURS[name], "lw": 1, "zorder": 2 - rank / 10}
        diverged = " (diverged)" if outcome.status[0] == Status.DIVERGED else ""
        angle.plot(flight.t, flight.x[:, 0], label=name + diverged, **style)
        rate.plot(flight.t, flight.x[:, 1], **style)
        error = np.abs(np.asarray(flight.prediction - flight.residual))
        miss.plot(flight.t, np.where(error < 1e6, error, np.nan), **{**style, "lw": 0.4})
    miss.set(xlabel="time (s)", ylabel="|prediction error|", ylim=(1e-4, 1e2), yscale="log")
    handles = angle.get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=len(outcomes) + 1, frameon=False)
    figure.suptitle("Wing rock, trial 0")
    return figure

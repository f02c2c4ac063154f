"""The safe-exploration studies' figures."""

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure, FigureBase
from matplotlib.patches import Ellipse, Patch, Rectangle
from matplotlib.ticker import MaxNLocator

import surefoot as sf
from surefoot.experiments.exploration import LEARNERS, Outcome, Picture, Task, names, shown

_COLOURS = dict(
    zip(
        names(list(LEARNERS)),
        ("C1", "#c6dbef", "#9ecae1", "#6baed6", "#3182bd", "#08519c", "C2", "C3", "black"),
        strict=True,
    )
)
_TUBE = "#d9d2e9"


def overview(task: Task, outcomes: dict[str, Outcome], score: str, title: str) -> Figure:
    """Reward and violations by episode, above the first trial of the main learners."""
    main = [name for name in ("robust", "gp-1", "lacki") if name in outcomes] or list(outcomes)[:1]
    figure = Figure(figsize=(14, 4.2 + 2.5 * len(main)), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=[3.6, 0.6 + 2.5 * len(main)])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    reward, risk = top.subplots(1, 2)
    for name, outcome in outcomes.items():
        scores = np.asarray(outcome.score)
        episodes = np.arange(1, scores.shape[1] + 1)
        style = {"color": _COLOURS[name], "ls": "--" if name in ("ideal", "reckless") else "-"}
        low, median, high = np.quantile(
            np.where(np.isnan(scores), task.worst_score, scores),
            [0.25, 0.5, 0.75],
            0,
            method="nearest",
        )
        reward.plot(episodes, median, marker=".", label=name, **style)
        reward.fill_between(episodes, low, high, color=_COLOURS[name], alpha=0.15, lw=0)
        ever = np.maximum.accumulate(np.asarray(outcome.violated), 1)
        risk.plot(episodes, 100 * ever.mean(0), marker=".", **style)
    reward.set(xlabel="episode", ylabel=f"{score} (median, quartiles)")
    risk.set(xlabel="episode", ylabel="trials with a violation so far (%)")
    risk.set_ylim(-2, max(10, risk.get_ylim()[1]))
    for panel in reward, risk:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.grid(alpha=0.3)
    top.legend(loc="outside right center", frameon=False)
    top.suptitle(title)
    _draw_flights(bottom, task, {name: outcomes[name] for name in main})
    return figure


def flights(task: Task, outcomes: dict[str, Outcome]) -> Figure:
    """The first trial of every learner."""
    figure = Figure(figsize=(14, 0.6 + 2.5 * len(outcomes)), layout="constrained")
    _draw_flights(figure, task, outcomes)
    return figure


def _draw_flights(figure: FigureBase, task: Task, outcomes: dict[str, Outcome]) -> None:
    episodes = shown(next(iter(outcomes.values())).score.shape[1])
    rows = figure.subplots(len(outcomes), len(episodes) + 1, squeeze=False)
    for row, (name, outcome) in zip(rows, outcomes.items(), strict=True):
        picture = jax.tree.map(lambda trials: np.asarray(trials[0]), outcome.picture)
        for index, episode in enumerate(episodes):
            _draw_episode(row[index], task, picture, index, task.tube_for(name) == "ball")
            status = sf.Status(int(outcome.status[0, episode]))
            note = "violated" if outcome.violated[0, episode] else status.reason
            row[index].set_title(
                f"{name}, episode {episode + 1}" + f": {note}" * (note != "ok"), size=10
            )
        learned, last = picture.learned, row[-1]
        last.fill_between(picture.t, learned.lower, learned.upper, color="C4", alpha=0.3, lw=0)
        last.plot(picture.t, learned.mean, "C4", label="learned residual, with its band")
        last.plot(picture.t, picture.residual, "k:", label="true residual")
        last.set_title(f"{name}, last residual", size=10)
        last.set_xlabel("time (s)")
    handles = [*rows[0, 0].get_legend_handles_labels()[0], Patch(color=_TUBE, label="tube")]
    handles += rows[0, -1].get_legend_handles_labels()[0]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def _draw_episode(panel: Axes, task: Task, picture: Picture, index: int, round: bool) -> None:
    """A landing in the phase plane, where its limit shows, and anything else against time."""
    lines = picture.desired[index], picture.true_model[index], picture.actual[index]
    centre, radius, t = picture.centre[index], picture.radius[index], picture.t
    if isinstance(task.safe_set, sf.Touchdown):
        shapes = [
            Ellipse((z, v), 2 * a, 2 * b) if round else Rectangle((z - a, v - b), 2 * a, 2 * b)
            for z, v, a, b in np.hstack([centre, radius]).tolist()
            if np.isfinite(z + v + a + b)
        ]
        panel.add_collection(PatchCollection(shapes, color=_TUBE))
        panel.plot([0, 0], [-float(task.safe_set.speed), -3], "C3", lw=3, label="unsafe")
        panel.axvline(0, color="grey", lw=0.5)
        panel.set(
            xlabel="height (m)", ylabel="climb rate (m/s)", xlim=(-0.2, 1.7), ylim=(-2.8, 0.8)
        )
        curves = [line.T for line in lines]
    else:
        assert isinstance(task.safe_set, sf.Box)
        limit = float(task.safe_set.upper[0])
        panel.fill_between(t, (centre - radius)[:, 0], (centre + radius)[:, 0], color=_TUBE)
        panel.hlines([-limit, limit], t[0], t[-1], "C3", label="unsafe")
        panel.set(xlabel="time (s)", ylabel="angle (rad)", ylim=(-1.15 * limit, 1.15 * limit))
        curves = [(t, line[:, 0]) for line in lines]
    styles = ("k--", "desired"), ("C9", "true-model flight"), ("C1", "actual flight")
    for curve, (style, label), width in zip(curves, styles, (1, 3, 1.3), strict=True):
        panel.plot(*curve, style, lw=width, label=label, zorder=5 - width)

"""`surefoot landing` and `surefoot pendulum`."""

import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import surefoot as sf
from surefoot.cli.common import Out, Seed, chosen, interval, print_table, write_csv
from surefoot.cli.running import Join, Process, conduct, join_job
from surefoot.experiments.exploration import (
    EPISODES,
    LEARNERS,
    TRIALS,
    Outcome,
    Task,
    Variant,
    names,
    study,
)
from surefoot.plots.exploration import flights, overview

_FLAGS = "violated", "left_tube", "saturated", "guaranteed"


def command(name: str, make_task: Callable[[Variant], Task], score: str) -> Callable[..., None]:
    """The command for one plant, whose candidates are listed by `score`."""
    folder, everyone = Path("results", name), ",".join(LEARNERS)

    def run(
        trials: Annotated[int, typer.Option(min=1, max=20_000, help="For each learner.")] = TRIALS,
        seed: Seed = 0,
        episodes: Annotated[int, typer.Option(min=1, max=200, help="In each trial.")] = EPISODES,
        learners: Annotated[str, typer.Option(help="Separated by commas.")] = everyone,
        variant: Annotated[
            Variant, typer.Option(help="In `hard`, ignorance is dangerous.")
        ] = "paper",
        out: Out = folder,
        join: Join = None,
        process: Process = None,
    ) -> None:
        wanted = names(chosen(learners, LEARNERS, "--learners"))
        join_job(join, process)
        task = make_task(variant)

        def report(outcomes: dict[str, Outcome], stage: Path) -> None:
            title, label = (
                f"{name.capitalize()}, {variant} variant, {trials:,} trials",
                score.replace("_", " "),
            )
            print_table(
                f"{title}, with 95% intervals",
                ("learner", "violated", "left tube", "flew none", f"first {label}", "last"),
                (_summary(task, *item) for item in outcomes.items()),
            )
            header = "learner", "trial", "episode", "status", *_FLAGS, score
            write_csv(stage / "episodes.csv", header, _rows(outcomes))
            overview(task, outcomes, label, title).savefig(stage / "figure.png", dpi=110)
            flights(task, outcomes).savefig(stage / "flights.png", dpi=110)

        options = f"--seed {seed} --episodes {episodes} --variant {variant}"
        each = functools.partial(study, task, seed=seed, episodes=episodes, pictures=True)
        conduct(f"{name} {options}", out, wanted, trials, each, report)

    return run


def _summary(task: Task, name: str, outcome: Outcome) -> list[str]:
    missing = np.isnan(np.asarray(outcome.score))
    flags = outcome.violated, outcome.left_tube, missing
    scores = np.where(missing, task.worst_score, outcome.score)
    rates = [interval(sf.rate(np.any(flag, 1)), ".1%") for flag in flags]
    return [name, *rates, *(interval(sf.quantile(scores[:, i]), ".2f") for i in (0, -1))]


def _rows(outcomes: dict[str, Outcome]) -> Iterator[tuple]:
    for name, outcome in outcomes.items():
        status, scores = np.asarray(outcome.status), np.asarray(outcome.score)
        flags = np.stack([getattr(outcome, flag) for flag in _FLAGS], -1).astype(int)
        for (trial, episode), score in np.ndenumerate(scores):
            shown = "" if math.isnan(score) else f"{score:.6g}"
            reason = sf.Status(status[trial, episode]).reason
            yield name, trial, episode + 1, reason, *flags[trial, episode], shown

"""`surefoot wing-rock`."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import surefoot as sf
from surefoot.cli.common import Out, Seed, chosen, interval, print_table, write_csv
from surefoot.cli.running import Join, Process, conduct, join_job
from surefoot.experiments.wing_rock import (
    CONTROLLERS,
    DEFAULTS,
    DT,
    DURATION,
    TRIALS,
    Outcome,
    Sensing,
    study,
)
from surefoot.plots.wing_rock import comparison, tracking

_METRICS = ("angle_error", "rate_error", "prediction_error", "control_effort")
_LONGEST = 5000


def wing_rock(
    trials: Annotated[int, typer.Option(min=1, max=10**6, help="For each controller.")] = TRIALS,
    seed: Seed = 0,
    duration: Annotated[float, typer.Option(help="Of one trial, in seconds.")] = DURATION,
    controllers: Annotated[
        str | None, typer.Option(help=f"Separated by commas, from {', '.join(CONTROLLERS)}.")
    ] = None,
    sensing: Annotated[
        Sensing, typer.Option(help="`real` has noise, delay, input limits and estimated labels.")
    ] = "ideal",
    out: Out = Path("results/wing-rock"),
    join: Join = None,
    process: Process = None,
) -> None:
    """Compare adaptive controllers on a fighter's wing rock (the LACKI paper's Figure 2)."""
    controllers = ",".join(DEFAULTS[sensing]) if controllers is None else controllers
    names = chosen(controllers, CONTROLLERS, "--controllers")
    if not (DT <= duration <= _LONGEST and math.isclose(duration / DT, round(duration / DT))):
        raise typer.BadParameter(
            f"{duration} is not a multiple of {DT} between {DT} and {_LONGEST}.",
            param_hint="'--duration'",
        )

    def report(outcomes: dict[str, Outcome], folder: Path) -> None:
        print_table(
            f"Medians of natural logs over {trials:,} trials, with 95% intervals",
            ("controller", "angle", "rate", "prediction", "effort", "diverged"),
            (_summary(name, outcome) for name, outcome in outcomes.items()),
        )
        header = "controller", "trial", "status", *_METRICS
        write_csv(folder / "trials.csv", header, _trial_rows(outcomes))
        header = "controller", "trial", "operation", "median_seconds", "longest_seconds"
        write_csv(folder / "timings.csv", header, _timing_rows(outcomes))
        comparison(outcomes).savefig(folder / "figure.png", dpi=130)
        tracking(outcomes).savefig(folder / "tracking.png", dpi=130)

    join_job(join, process)
    command = f"wing-rock --seed {seed} --duration {duration} --sensing {sensing}"
    each = functools.partial(study, seed=seed, duration=duration, sensing=sensing)
    conduct(command, out, names, trials, each, report)


def _summary(name: str, outcome: Outcome) -> list[str]:
    with np.errstate(divide="ignore"):
        medians = [sf.quantile(np.log(np.asarray(metric))) for metric in outcome.metrics]
    diverged = sf.rate(outcome.status == sf.Status.DIVERGED)
    cells = ["no error" if m.value == -math.inf else interval(m, ".2f") for m in medians]
    return [name, *cells, interval(diverged, ".1%")]


def _trial_rows(outcomes: dict[str, Outcome]) -> Iterator[tuple]:
    for name, outcome in outcomes.items():
        rows = zip(outcome.status.tolist(), np.transpose(outcome.metrics), strict=True)
        for trial, (status, metrics) in enumerate(rows):
            yield name, trial, sf.Status(status).reason, *map(str, metrics)


def _timing_rows(outcomes: dict[str, Outcome]) -> Iterator[tuple]:
    for name, outcome in outcomes.items():
        for trial, latency in enumerate(outcome.latencies):
            for operation, seconds in latency._asdict().items():
                yield name, trial, operation, f"{np.median(seconds):.3g}", f"{seconds.max():.3g}"

"""`surefoot regression`."""

import functools
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import surefoot as sf
from surefoot.cli.common import Out, Seed, interval, print_table, write_csv
from surefoot.cli.running import Join, Process, conduct, join_job
from surefoot.experiments.regression import LEARNERS, TRIALS, Fit, study
from surefoot.plots.regression import panels


def regression(
    trials: Annotated[int, typer.Option(min=1, max=10**4, help="Draws of the data.")] = TRIALS,
    seed: Seed = 0,
    out: Out = Path("results/regression"),
    join: Join = None,
    process: Process = None,
) -> None:
    """Compare five learners on a noisy function (the LACKI paper's Figure 1)."""

    def report(fits: dict[str, Fit], folder: Path) -> None:
        errors = {name: np.asarray(fit.rmse) for name, fit in fits.items()}
        print_table(
            f"Medians over {trials:,} draws",
            ("learner", "RMSE, 95% interval"),
            ((name, interval(sf.quantile(rmse), ".3f")) for name, rmse in errors.items()),
        )
        rows = ((name, i, str(e)) for name, rmse in errors.items() for i, e in enumerate(rmse))
        write_csv(folder / "errors.csv", ("learner", "trial", "rmse"), rows)
        panels(fits).savefig(folder / "figure.png", dpi=130)

    join_job(join, process)
    each = functools.partial(study, seed=seed)
    conduct(f"regression --seed {seed}", out, LEARNERS, trials, each, report)

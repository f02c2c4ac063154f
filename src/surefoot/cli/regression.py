"""`surefoot regression`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import surefoot as sf
from surefoot.cli.common import Out, Seed, interval, print_table, run_each, staged, write_csv
from surefoot.experiments.regression import LEARNERS, TRIALS, study
from surefoot.plots.regression import panels


def regression(
    trials: Annotated[int, typer.Option(min=1, max=10**4, help="Draws of the data.")] = TRIALS,
    seed: Seed = 0,
    out: Out = Path("results/regression"),
) -> None:
    """Compare five learners on a noisy function (the LACKI paper's Figure 1)."""
    with staged(out) as folder:
        fits = run_each(
            LEARNERS,
            trials,
            lambda name, progress: study(name, trials, seed=seed, progress=progress),
        )
        errors = {name: np.asarray(fit.rmse) for name, fit in fits.items()}
        print_table(
            f"Medians over {trials:,} draws",
            ("learner", "RMSE, 95% interval"),
            ((name, interval(sf.quantile(rmse), ".3f")) for name, rmse in errors.items()),
        )
        rows = ((name, i, str(e)) for name, rmse in errors.items() for i, e in enumerate(rmse))
        write_csv(folder / "errors.csv", ("learner", "trial", "rmse"), rows)
        panels(fits).savefig(folder / "figure.png", dpi=130)

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from surefoot.cli import main

QUICK = ["wing-rock", "--trials", "8", "--duration", "2"]


def test_wing_rock_writes_its_table_and_figures(tmp_path, capsys):
    assert main([*QUICK, "--out", str(tmp_path / "new" / "folder")]) == 0
    out = tmp_path / "new" / "folder"
    assert sorted(file.name for file in out.iterdir()) == [
        "figure.png",
        "timings.csv",
        "tracking.png",
        "trials.csv",
    ]
    table = pd.read_csv(out / "trials.csv")
    assert table.controller.unique().tolist() == ["lacki", "gp", "rbf", "pd", "hold", "ideal"]
    assert table.trial.tolist() == list(range(8)) * 6
    scores = table[["angle_error", "rate_error", "prediction_error", "control_effort"]]
    assert np.isinf(scores).all(axis=1).equals(table.status == "diverged")
    median = np.log(table[table.controller == "lacki"].angle_error).median()
    assert f"{median:.2f}" in capsys.readouterr().out
    assert (pd.read_csv(out / "timings.csv").longest_seconds > 0).sum() == 5 * 3 * 2
    assert imread(out / "figure.png").std() > 0


def test_regression_writes_its_table_and_figure(tmp_path):
    assert main(["regression", "--trials", "2", "--out", str(tmp_path)]) == 0
    errors = pd.read_csv(tmp_path / "errors.csv").groupby("learner").rmse.median()
    assert len(errors) == 5
    assert errors["LACKI"] < errors["GP, no noise"] < errors["linear"]
    assert imread(tmp_path / "figure.png").std() > 0


@pytest.mark.parametrize(
    ("options", "score", "learners"),
    [
        (["landing", "--variant", "hard", "--learners", "lacki,reckless"], "landing_time", 2),
        (["pendulum", "--learners", "robust,gp,ideal"], "amplitude", 7),
    ],
)
def test_an_exploration_writes_its_table_and_figures(options, score, learners, tmp_path):
    assert main([*options, "--trials", "3", "--episodes", "2", "--out", str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "episodes.csv")
    assert len(table[["learner", "trial", "episode"]].drop_duplicates()) == learners * 3 * 2
    assert (table.status == "ok").all()
    assert table[["violated", "left_tube"]].isin([0, 1]).all(axis=None)
    assert table[score].nunique() > 1
    assert all(imread(tmp_path / name).std() > 0 for name in ("figure.png", "flights.png"))


def test_a_bad_variant_gets_one_line(capsys):
    assert main(["landing", "--variant", "easy"]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize(
    "options",
    [
        ["--trials", "0"],
        ["--trials", "many"],
        ["--seed", "-1"],
        ["--duration", "nan"],
        ["--duration", "1.001"],
        ["--controllers", "lacki,[lqr]"],
        ["--controllers", ""],
        ["--out", __file__],
        ["--colour"],
    ],
)
def test_a_bad_option_gets_one_line(options, capsys):
    assert main(["wing-rock", *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert options[0] in line


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_run_keeps_earlier_results(failure, tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise failure

    (tmp_path / "trials.csv").write_text("earlier")
    monkeypatch.setattr(Figure, "savefig", fail)
    assert main([*QUICK, "--controllers", "pd", "--out", str(tmp_path)]) != 0
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"trials.csv": "earlier"}

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import studies
from matplotlib.figure import Figure
from matplotlib.image import imread

from surefoot.cli import main
from surefoot.simulation.batches import Runner
from surefoot.simulation.checkpoint import sole_writer

QUICK = ["wing-rock", "--trials", "8", "--duration", "2"]


@pytest.mark.parametrize("few", ["lacki,pd", pytest.param(None, marks=pytest.mark.slow)])
def test_wing_rock_writes_its_table_and_figures(few, tmp_path, capsys):
    out, names = tmp_path / "new" / "folder", (few or "lacki,gp,rbf,pd,hold,ideal").split(",")
    assert main([*QUICK, "--out", str(out), *(["--controllers", few] if few else [])]) == 0
    assert sorted(file.name for file in out.iterdir()) == [
        "checkpoints",
        "figure.png",
        "timings.csv",
        "tracking.png",
        "trials.csv",
    ]
    table = pd.read_csv(out / "trials.csv")
    assert table.controller.unique().tolist() == names
    assert table.trial.tolist() == list(range(8)) * len(names)
    scores = table[["angle_error", "rate_error", "prediction_error", "control_effort"]]
    assert np.isinf(scores).all(axis=1).equals(table.status == "diverged")
    median = np.log(table[table.controller == "lacki"].angle_error).median()
    assert f"{median:.2f}" in capsys.readouterr().out
    assert (pd.read_csv(out / "timings.csv").longest_seconds > 0).sum() == (len(names) - 1) * 3 * 2
    assert imread(out / "figure.png").std() > 0


@pytest.mark.slow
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
        pytest.param(
            ["pendulum", "--learners", "robust,gp,ideal"], "amplitude", 7, marks=pytest.mark.slow
        ),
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
        ["--join", "slurm"],
        ["--join", "somewhere"],
        ["--join", "127.0.0.1:99999"],
        ["--process", "0/2"],
        ["--process", "2/2", "--join", "127.0.0.1:1"],
    ],
)
def test_a_bad_option_gets_one_line(options, capsys, monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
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
    assert sorted(file.name for file in tmp_path.iterdir()) == ["checkpoints", "trials.csv"]
    assert (tmp_path / "trials.csv").read_text() == "earlier"
    assert kept(tmp_path) == list(range(8))


def kept(out):
    """Each trial that has been run, once for each time."""
    files = out.glob("checkpoints/pd/*.npz")
    return sorted(job for file in files for job in np.load(file)["jobs"].tolist())


@pytest.fixture
def run_pd(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda self, path, **_: path.touch())
    return lambda out, *options: main([*QUICK, "--controllers", "pd", "--out", str(out), *options])


def test_a_rerun_extends_the_study_and_sets_aside_what_it_did_not_write(run_pd, tmp_path):
    out = tmp_path / "extended"
    (out / ".unfinished-killed").mkdir(parents=True)
    (out / "trials.csv").write_text("earlier")
    assert [run_pd(out, "--trials", n) for n in ("5", "2", "8")] == [0, 0, 0]
    assert run_pd(tmp_path / "direct") == 0
    assert (out / "trials.csv").read_text() == (tmp_path / "direct" / "trials.csv").read_text()
    assert kept(out) == list(range(8))
    assert [file.read_text() for file in out.glob("earlier-*/*")] == ["earlier"]
    assert not list(out.glob(".unfinished-*"))


def test_an_edited_file_is_set_aside_and_a_tilde_is_the_home(run_pd, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert run_pd("~/out") == 0
    (tmp_path / "out" / "trials.csv").write_text("notes")
    assert run_pd("~/out") == 0
    assert [file.read_text() for file in tmp_path.glob("out/earlier-*/*")] == ["notes"]


def test_a_different_study_or_a_second_writer_gets_one_line(run_pd, tmp_path, capsys):
    def refusal(code):
        assert code == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    assert run_pd(tmp_path) == 0
    before = (tmp_path / "trials.csv").read_text()
    capsys.readouterr()
    assert "--seed 0" in refusal(run_pd(tmp_path, "--seed", "1", "--controllers", "hold"))
    assert "--duration 2" in refusal(run_pd(tmp_path, "--duration", "1"))
    assert "surefoot wing-rock" in refusal(main(["regression", "--out", str(tmp_path)]))
    with sole_writer(tmp_path / "checkpoints"):
        assert "Another study is writing" in refusal(run_pd(tmp_path))
    assert (tmp_path / "trials.csv").read_text() == before


def test_a_run_that_kept_nothing_leaves_the_folder_free(run_pd, tmp_path, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run", interrupt)
        assert run_pd(tmp_path, "--seed", "1") != 0
    assert run_pd(tmp_path) == 0


@pytest.mark.slow
def test_two_processes_run_a_command_and_only_the_first_speaks(run_pd, tmp_path):
    """One is told its place, and the other reads it from what Slurm would set."""
    port = studies.loopback_port()
    slurm = {
        "JOB_ID": "1",
        "STEP_NODELIST": "127.0.0.1",
        "NTASKS": "2",
        "PROCID": "1",
        "LOCALID": "0",
    }
    environment = os.environ | {f"SLURM_{name}": value for name, value in slurm.items()}
    environment |= {"JAX_COORDINATOR_PORT": str(port), "JAX_PLATFORMS": "cpu"}
    for name in "JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS":
        environment.pop(name, None)
    command = [sys.executable, "-m", "surefoot", *QUICK, "--controllers", "pd", "--trials", "7"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    job = [
        subprocess.Popen([*command, "--out", out, "--join", *how], env=environment, **pipes)
        for out, how in (
            (tmp_path / "first", [f"127.0.0.1:{port}", "--process", "0/2"]),
            (tmp_path / "second", ["slurm"]),
        )
    ]
    try:
        first, second = (process.communicate(timeout=200)[0] for process in job)
    finally:
        for process in job:
            process.kill()
    assert [process.returncode for process in job] == [0, 0], first + second
    assert "Wrote" in first
    assert not any(word in second for word in ("Wrote", "Medians", "7/7"))
    assert not (tmp_path / "second").exists()
    assert run_pd(tmp_path / "alone", "--trials", "7") == 0
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / n / "trials.csv") for n in ("first", "alone"))
    )

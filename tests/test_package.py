import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import surefoot as sf

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [pytest.param(page, marks=pytest.mark.slow) for page in sorted(ROOT.glob("docs/*.md"))]
RANKS = {
    "cli": 7,
    "plots": 6,
    "experiments": 5,
    "storage": 4,
    "safety": 3,
    "simulation": 2,
    "controllers": 1,
    "learners": 0,
    "plants": 0,
}


def test_importing_touches_nothing():
    program = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
import surefoot, surefoot.experiments.wing_rock
assert all(jax.config.values[name] == value for name, value in before[0].items())
assert before[1] == dict(os.environ)
assert not {"matplotlib", "typer"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # refused once any array exists
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("layer", RANKS)
def test_imports_point_down(layer):
    for file in (Path(sf.__file__).parent / layer).glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("surefoot."):
                other = node.module.split(".")[1]
                assert other == layer or RANKS.get(other, -1) < RANKS[layer], file
                assert layer != "experiments" or other == layer, file


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {"__name__": "__main__"})
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda e: e.name)
@pytest.mark.slow
def test_the_examples_run(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: surefoot\.(\w+)$", text, re.M)) == sorted(sf.__all__)


def test_the_tutorial_is_under_forty_lines():
    text = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    assert len(re.search(r"```python\n(.*?)```", text, re.S)[1].splitlines()) < 40

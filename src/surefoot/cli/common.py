"""What the commands share: options, progress, tables, and an output folder that loses nothing."""

import contextlib
import csv
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import rich
import typer
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from surefoot import Estimate

T = TypeVar("T")

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Draws the trials.")]
Out = Annotated[Path, typer.Option(file_okay=False, help="The folder for figures and tables.")]


def chosen(text: str, known: Collection[str], option: str) -> list[str]:
    """The names in a comma-separated option, each once."""
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if unknown := [name for name in names if name not in known]:
        raise typer.BadParameter(
            f"{unknown[0]!r} is not one of {', '.join(known)}.", param_hint=f"'{option}'"
        )
    return names


@contextlib.contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder to write in, whose files replace those in `out` only once all of them are written.

    It is made first, so that a folder that cannot be written fails before the study runs.
    """
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".unfinished-") as folder:
        yield Path(folder)
        files = sorted(Path(folder).iterdir())
        for file in files:
            if (out / file.name).is_dir():
                raise IsADirectoryError(f"{out / file.name} is a folder. Move it, or change --out.")
        for file in files:
            file.replace(out / file.name)
    print("Wrote", ", ".join(file.name for file in files), "to", out)


def run_each(
    names: Iterable[str], trials: int, study: Callable[[str, Callable[[int], object]], T]
) -> dict[str, T]:
    """`study(name, progress)` for each name, under a progress bar."""
    console, results = Console(stderr=True), {}
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    for name in names:
        # Refreshing only between batches keeps a drawing thread out of any timings.
        with Progress(*columns, console=console, auto_refresh=False) as bar:
            task = bar.add_task(f"{name:16}", total=trials)
            results[name] = study(
                name,
                lambda done, bar=bar, task=task: bar.update(task, completed=done, refresh=True),
            )
    return results


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def interval(estimate: Estimate, style: str) -> str:
    """A value, with its interval on the line below."""
    return f"{estimate.value:{style}}\n{estimate.lower:{style}}…{estimate.upper:{style}}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = [Column(name, justify="right", overflow="fold") for name in header[1:]]
    table = Table(header[0], *columns, title=title, box=SIMPLE_HEAD, padding=0, show_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    rich.print(table)

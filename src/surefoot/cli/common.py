"""What the commands share: options and tables."""

import csv
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import rich
import typer
from rich.box import SIMPLE_HEAD
from rich.table import Column, Table
from rich.text import Text

from surefoot import Estimate

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Draws the trials.")]
Out = Annotated[
    Path,
    typer.Option(
        file_okay=False, help="For figures, tables, and the trials that a rerun continues."
    ),
]


def chosen(text: str, known: Collection[str], option: str) -> list[str]:
    """The names in a comma-separated option, each once."""
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if unknown := [name for name in names if name not in known]:
        raise typer.BadParameter(
            f"{unknown[0]!r} is not one of {', '.join(known)}.", param_hint=f"'{option}'"
        )
    return names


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

"""Running a command's studies: in a job of many processes, and in a folder that loses nothing."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import jax
import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from surefoot._files import UNFINISHED, atomic
from surefoot.simulation.checkpoint import sole_writer
from surefoot.simulation.processes import together

T = TypeVar("T")

Join = Annotated[
    str | None,
    typer.Option(help="Share the trials with a job: `slurm`, `auto`, or process 0's HOST:PORT."),
]
Process = Annotated[
    str | None, typer.Option(help="With --join HOST:PORT, which process this is: I/N, from 0.")
]

_KEPT = "checkpoints"
_PUBLISHED = ".published"


def join_job(join: str | None, process: str | None) -> None:
    """Join a `jax.distributed` job, if asked to. No array may exist yet."""
    if join in (None, "slurm", "auto"):
        if process is not None:
            raise typer.BadParameter("It needs --join HOST:PORT.", param_hint="'--process'")
        if join is None:
            return
        if join == "slurm" and "SLURM_STEP_NODELIST" not in os.environ:
            raise typer.BadParameter("Start the command with `srun`.", param_hint="'--join'")
        jax.distributed.initialize(cluster_detection_method=None if join == "auto" else join)
        return
    address = re.fullmatch(r"\S+:(\d+)", join)
    if not address or not 0 < int(address[1]) < 2**16:
        raise typer.BadParameter(
            f"{join!r} is not slurm, auto or HOST:PORT.", param_hint="'--join'"
        )
    place = re.fullmatch(r"(\d+)/(\d+)", process or "")
    if not place or int(place[1]) >= int(place[2]):
        raise typer.BadParameter(
            "With --join HOST:PORT, it must be I/N, such as 0/2 or 1/2.", param_hint="'--process'"
        )
    jax.distributed.initialize(
        join,
        int(place[2]),
        int(place[1]),
        cluster_detection_method="deactivate",
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", join),
    )


def speaks() -> bool:
    """Whether this process prints and writes. In a job only the first does."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def conduct(
    command: str,
    out: Path,
    names: Iterable[str],
    trials: int,
    study: Callable[..., T],
    report: Callable[[dict[str, T], Path], object],
) -> None:
    """Run `study(name, trials, ...)` for each name, and then `report(results, folder)`.

    `command` holds every option that changes a trial, and `out` is refused if it has seen another.
    """
    out = out.expanduser()
    console, results, stage = Console(stderr=True, quiet=not speaks()), {}, None
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    with contextlib.ExitStack() as stack:
        with together():
            if speaks():
                stage = stack.enter_context(_claimed(out, command))
        for name in names:
            # Refreshing only between batches keeps a drawing thread out of any timings.
            with Progress(*columns, console=console, auto_refresh=False) as bar:
                task = bar.add_task(f"{name:16}", total=trials)
                results[name] = study(
                    name,
                    trials,
                    checkpoint=out / _KEPT / re.sub(r"[^\w.+-]+", "-", name.lower()),
                    progress=lambda n, bar=bar, task=task: bar.update(
                        task, completed=n, refresh=True
                    ),
                )
        with together():
            if stage:
                report(results, stage)
                _publish(stage, out)


@contextlib.contextmanager
def _claimed(out: Path, command: str) -> Iterator[Path]:
    """Lock `out` for this command, and give a folder in which to draft its files."""
    with sole_writer(out / _KEPT):
        record = out / _KEPT / "command.txt"
        if not (any((out / _KEPT).glob("*/*.npz")) or (out / _KEPT / _PUBLISHED).exists()):
            # A run that ended before its first trial has no claim.
            for file in record, *(out / _KEPT).glob("*/study.json"):
                file.unlink(missing_ok=True)
        if not record.exists():
            with atomic(record) as file:
                file.write(f"{command}\n".encode())
        elif (earlier := record.read_text("utf-8", "replace").strip()) != command:
            raise ValueError(
                f"{out} holds a different study, from `surefoot {earlier[:200]}`. Give those "
                "options to continue it, or change --out."
            )
        for abandoned in out.glob(UNFINISHED + "*/"):
            shutil.rmtree(abandoned)
        with tempfile.TemporaryDirectory(dir=out, prefix=UNFINISHED) as stage:
            yield Path(stage)


def _publish(stage: Path, out: Path) -> None:
    """Move the finished files into `out`. Any there that this study did not write are set aside.

    The marker lists the hash of each file that it has written, so an edited one is set aside too.
    """
    names, published = sorted(file.name for file in stage.iterdir()), out / _KEPT / _PUBLISHED
    for name in names:
        if (out / name).is_dir():
            raise IsADirectoryError(f"{out / name} is a folder. Move it, and run this again.")
    ours = set(published.read_text("ascii", "replace").split() if published.exists() else ())
    if foreign := [
        name for name in names if (out / name).exists() and _hash(out / name) not in ours
    ]:
        aside = Path(tempfile.mkdtemp(dir=out, prefix="earlier-"))
        for name in foreign:
            (out / name).replace(aside / name)
        print("Moved the earlier", ", ".join(foreign), "to", aside)
    with atomic(published) as file:
        file.write("\n".join(sorted(ours | {_hash(stage / name) for name in names})).encode())
    for name in names:
        (stage / name).replace(out / name)
    print("Wrote", ", ".join(names), "to", out)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

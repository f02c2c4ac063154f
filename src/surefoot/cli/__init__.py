"""The `surefoot` command."""

import sys
from collections.abc import Sequence

import jax
import platformdirs
import typer

from surefoot.cli.exploration import command
from surefoot.cli.regression import regression
from surefoot.cli.running import speaks
from surefoot.cli.wing_rock import wing_rock
from surefoot.experiments import landing, pendulum

app = typer.Typer(
    help="Run the studies of the papers that Surefoot implements.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(wing_rock)
app.command()(regression)
app.command("landing", help="Learn to land a drone as fast as is safe, under ground effect.")(
    command("landing", landing.task, "landing_time")
)
app.command("pendulum", help="Learn to swing a pendulum as widely as is safe, in wind.")(
    command("pendulum", pendulum.task, "amplitude")
)


def launch() -> int:
    """The command as a process of its own, which may therefore change JAX's settings."""
    if jax.config.jax_compilation_cache_dir is None:  # pyright: ignore
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("surefoot"))
        jax.config.update("jax_compilation_cache_max_size", 2**28)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return main()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and put any mistake of the user's on one line."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return app(list(arguments) or ["--help"], "surefoot", standalone_mode=False) or 0
    except typer.TyperException as error:
        message, code = error.format_message(), 2
    except (OSError, ValueError) as error:
        message, code = str(error), 1
    if speaks():
        print("surefoot:", *message.split(), file=sys.stderr)
    return code

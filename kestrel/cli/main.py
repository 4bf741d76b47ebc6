"""The `kestrel` command. An expected failure ends in a message and an exit code."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from kestrel.cli.common import BAD_INPUT, CHECK_FAILED
from kestrel.domain.errors import InputError, KestrelError
from kestrel.system.garbage import collect_seldom
from kestrel.system.systemd import print_error

_HELP = "Trades crypto perpetuals: a strategy proposes, a language model advises, rules decide."
# Each module has `command`, a function, or `commands`, a Typer group. Its docstring is its help.
_PANELS = {
    "Start": ("demo", "init", "run", "doctor"),
    "Operate": (
        *("status", "trades", "approve", "console", "halt", "resume", "close", "stop"),
        *("note", "news", "fact", "signal", "alert", "explain", "rules", "advisor", "backup"),
    ),
    "Measure": ("data", "replay", "sweep", "report", "compare", "lessons"),
    "Publish": ("feed", "log"),
}
COMMANDS = {name: panel for panel, names in _PANELS.items() for name in names}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kestrel {version('kestrel')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, help="Print the version."),
    ] = False,
) -> None:
    """Make the program a group. Typer would otherwise take a lone command for the program."""


def application(wanted: Collection[str]) -> typer.Typer:
    """The program with the `wanted` commands loaded. The rest are only listed, to start fast."""
    app = typer.Typer(
        help=_HELP,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        callback=_options,
    )
    for name, panel in COMMANDS.items():
        if name not in wanted:
            source = Path(__file__).with_name(f"{name}.py").read_text("utf-8")
            summary = source.split('"""')[1]
            app.command(name, help=summary, rich_help_panel=panel)(_options)
        elif hasattr(module := import_module(f"kestrel.cli.{name}"), "commands"):
            app.add_typer(module.commands, name=name, help=module.__doc__, no_args_is_help=True)
        else:
            app.command(name, help=module.__doc__)(module.command)
    return app


def _show_flags_bare(command: Any) -> None:
    """Remove the `<bool>` that Typer shows after a flag, as if it took a value."""
    for parameter in command.get_params(typer.Context(command)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _show_flags_bare(inner)


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Reasons may be Chinese whatever the locale is.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Files are closed by then, and the interpreter's last search for garbage can take a second.
    atexit.register(gc.freeze)
    collect_seldom()
    # NumPy's threads have no work here, and their waiting would cost 0.4 s of CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        command = typer.main.get_command(application([a for a in arguments if a[:1] != "-"][:1]))
        _show_flags_bare(command)
        command(arguments, prog_name="kestrel")
    except KestrelError as error:
        print_error(str(error))
        sys.exit(BAD_INPUT if isinstance(error, InputError) else CHECK_FAILED)
    except OSError as error:
        if error.filename is None:
            raise
        print_error(f"{error.filename}: {error.strerror}")
        sys.exit(BAD_INPUT)

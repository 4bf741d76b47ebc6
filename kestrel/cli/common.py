"""What commands share: options, output, progress, and waiting for Ctrl-C."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from kestrel.config.home import Home
from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line

# Root may read a home, as from cron, and an exit waits for nothing.
_OPEN_TO_ROOT = {"status", "trades", "explain", "report", "backup", "log", "halt", "close", "stop"}


def refuse_root(home: Home) -> None:
    """Raises InputError for root in another user's home, whose daemon could not write its files."""
    if os.geteuid() == 0 and home.state.is_dir() and (owner := home.state.stat().st_uid):
        raise InputError(
            f"{home.root.absolute()} belongs to user {owner}, whose daemon could not use files "
            f"that root writes: run this with `kestrelctl`, or `sudo -u '#{owner}'`."
        )


def _as_its_owner(context: typer.Context, given: Path | None) -> Path | None:
    if context.find_root().invoked_subcommand not in _OPEN_TO_ROOT:
        refuse_root(Home.find(given))
    return given


DataOption = Annotated[Path, typer.Option(metavar="DIR", help="A folder of candle files.")]
SignalsOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Your strategy's signals: .csv, .jsonl or a freqtrade backtest."
    ),
]
WithPlaybooksOption = Annotated[
    bool, typer.Option("--with-playbooks", help="Run the playbooks too, beside --signals.")
]
ResumeOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Lift a drawdown halt after this long: 24h, or never."),
]
SinceOption = Annotated[
    str | None, typer.Option(metavar="DATE", help="Start here (UTC). Earlier candles warm up.")
]
UntilOption = Annotated[str | None, typer.Option(metavar="DATE", help="Stop before this (UTC).")]
FromOption = Annotated[str | None, typer.Option(metavar="DATE", help="Leave out all before (UTC).")]
TimeframeOption = Annotated[
    str | None, typer.Option(metavar="SPAN", help="Such as 15m, if the folder holds several.")
]
ContextOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="news.csv, facts.csv and events.csv. Default: in --data."),
]
HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        help="The folder with config/, rules/ and state/. Default: $KESTREL_HOME, else here.",
        show_default=False,
        callback=_as_its_owner,
    ),
]
LogOption = Annotated[
    Path | None,
    typer.Option(
        "--log",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="A log other than the home's, such as a backtest's decisions.jsonl.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

CHECK_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


def print_json(value: Any) -> None:
    """Print one line of JSON. Decimals and paths become text."""
    print(json.dumps(value, ensure_ascii=False, default=str))


def say(message: str) -> None:
    print(one_line(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def wait_for_ever() -> None:
    # Not signal.pause: another thread may be the one that is handed the signal.
    while True:
        time.sleep(0.5)


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed terminal all end the block as a success, after its clean-up."""
    stops = (signal.SIGTERM, signal.SIGHUP)
    # A signal that is ignored, as under nohup, stays so.
    heeded = [stop for stop in stops if signal.getsignal(stop) is not signal.SIG_IGN]
    before = {stop: signal.signal(stop, signal.default_int_handler) for stop in heeded}
    try:
        yield
    except KeyboardInterrupt:
        pass
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Gives a function to tell how much of how many is done, or None off a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def existing_home(given: Path | None) -> Home:
    """Find the home, and refuse a folder that is none: a halt there would stop nothing.

    A named folder may be a home that has yet to run, unless a daemon's is within or around it.
    """
    home = Home.find(given)
    named = (given or os.environ.get("KESTREL_HOME")) and home.root.is_dir()
    nearby = (*home.root.glob("*"), *home.root.resolve().parents)
    mistaken = any(os.path.lexists(Home(folder).lock_file) for folder in nearby)
    return home if named and not mistaken else home.require()


def home_or_defaults(given: Path | None) -> Home:
    """Find the home, for a command that runs on the shipped files in any other folder.

    The folder that holds the homes is refused: there, --home has been forgotten.
    """
    home = Home.find(given)
    return home.require() if any(home.root.glob("*/config/kestrel.yaml")) else home


def columns(table: Sequence[Sequence[str]]) -> list[str]:
    """The rows as lines, with their cells aligned."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]

"""What commands share: options, output, progress, and the loading of a server's libraries."""

import gc
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from kestrel.domain.text import one_line

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        help="The folder with config/, rules/ and state/. Default: $KESTREL_HOME, else here.",
        show_default=False,
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

CHECK_FAILED = 1
BAD_INPUT = 2


def print_json(value: Any) -> None:
    """On one line. Decimals and paths become text."""
    print(json.dumps(value, ensure_ascii=False, default=str))


@contextmanager
def never_garbage() -> Iterator[None]:
    """Leaves what is made inside out of every search for garbage, as a search stalls a server."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def say(message: str) -> None:
    print(one_line(message), file=sys.stderr, flush=True)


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

"""What commands share: options, output, and the loading of a server's libraries."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

FLAG = ""
"""As a metavar: Typer would show `<bool>`, as if the flag took a value."""

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        help="The folder with config/, rules/ and state/. Default: $KESTREL_HOME, else here.",
        show_default=False,
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", metavar=FLAG, help="Print JSON, for programs.")]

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

"""Pack a home into one private file, to restore with tar. Safe beside the daemon."""

from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, say
from kestrel.commands.backup import back_up
from kestrel.config.home import Home


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new .tgz file.")],
    home: HomeOption = None,
) -> None:
    back_up(Home.find(home).require(), file.expanduser(), say)
    print(f"Wrote {file}. Keep it private: it holds your trades and the log's signing key.")

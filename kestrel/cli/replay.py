"""kestrel replay"""

from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, print_json


def command(
    data: Annotated[Path, typer.Option(metavar="DIR", help="A folder of candle files.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")],
    home: HomeOption = None,
) -> None:
    """Run the engine over candle files."""
    import asyncio

    from kestrel.runtime.home import Home
    from kestrel.runtime.replay import run_replay

    print_json(asyncio.run(run_replay(Home.find(home), data, out)))

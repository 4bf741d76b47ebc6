"""Serve the public log as a web page, JSON, Atom and live events."""

from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, LogOption, until_stopped, wait_for_ever, warn
from kestrel.config.home import Home


@until_stopped()
def command(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="In place of feed.port.")
    ] = None,
    log: LogOption = None,
    home: HomeOption = None,
) -> None:
    from kestrel.system.network import listen
    from kestrel.web.feed.app import open_index, serving

    own = Home.find(home)
    index = open_index(own, warn, log)
    feed, path = index.terms.feed, log or own.public_log
    if not path.exists():
        warn(f"{path} is not there yet. The page is empty until `kestrel run` writes it.")
    with serving(index, listen(feed.host, feed.port if port is None else port)) as address:
        print(f"Serving {path} at {address}", flush=True)
        wait_for_ever()

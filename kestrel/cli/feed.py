"""Serve the public log as a web page, JSON, Atom and live events."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption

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


def command(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="In place of feed.port.")
    ] = None,
    log: LogOption = None,
    home: HomeOption = None,
) -> None:
    with until_stopped():
        from kestrel.config.home import Home
        from kestrel.system.network import listen
        from kestrel.web.feed.server import open_index, serving

        own = Home.find(home)
        index = open_index(own, warn, log)
        feed, path = index.terms.feed, log or own.public_log
        if not path.exists():
            warn(f"{path} is not there yet. The page is empty until `kestrel run` writes it.")
        with serving(index, listen(feed.host, feed.port if port is None else port)) as address:
            print(f"Serving {path} at {address}", flush=True)
            wait_for_ever()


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

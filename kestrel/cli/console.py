"""Serve the private web page that shows and steers the daemon, on 127.0.0.1."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, existing_home, until_stopped, wait_for_ever
from kestrel.config.home import Home
from kestrel.domain.errors import InputError


def command(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="In place of console.port.")
    ] = None,
    show_token: Annotated[bool, typer.Option("--show-token", help="Only print the token.")] = False,
    new_token: Annotated[
        bool,
        typer.Option("--new-token", help="Only make a new token, and so sign everyone out."),
    ] = False,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Show the backtest in this --out folder, read-only."),
    ] = None,
    home: HomeOption = None,
) -> None:
    if show_token or new_token:
        from kestrel.web.console.guards import ensure_token

        print(ensure_token(existing_home(home), renew=new_token))
        return
    with until_stopped():
        _shed_secrets()  # First, or the slow imports would be done twice.
        from kestrel.reports.scorecard import REPLAY_JOURNAL

        if replay is None:
            _serve(existing_home(home), port, None)
        elif not ((replay := replay.expanduser()) / REPLAY_JOURNAL).is_file():
            raise InputError(f"{replay} has no {REPLAY_JOURNAL}: name a backtest's --out folder")
        else:
            # A backtest needs no home, but the token needs a place.
            with TemporaryDirectory(prefix="kestrel-console-") as spare:
                try:
                    own = existing_home(home)
                except InputError:
                    own = Home(Path(spare))
                _serve(own, port, replay)


def _shed_secrets() -> None:
    """Restart the process without the secrets. Unsetting them would leave them in memory."""
    from kestrel.config.environment import without_secrets
    from kestrel.config.settings import Settings

    if (clean := without_secrets(Settings, os.environ)).keys() != os.environ.keys():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], clean)


def _serve(home: Home, port: int | None, replay: Path | None) -> None:
    from kestrel.config.settings import load_blocks
    from kestrel.system.network import LOOPBACK, listen, listen_near
    from kestrel.web.console.app import Console, serving
    from kestrel.web.console.guards import ensure_token

    token, settings = ensure_token(home), load_blocks(home, {"console"}).console
    console = Console(home, settings.hosts, replay=replay)
    # The daemon's own console may have the usual port.
    listener = (
        listen_near(LOOPBACK, settings.port)
        if replay and port is None
        else listen(LOOPBACK, settings.port if port is None else port, "console.port")
    )
    with serving(console, listener) as address:
        # Anywhere but on a terminal, the token would end up in a log.
        if sys.stdout.isatty():
            print(f"The console is at {address}#token={token}", flush=True)
        else:
            print(f"The console is at {address} with the token in {home.console_token}", flush=True)
        wait_for_ever()

"""Serve the private web page that shows and steers the daemon, on 127.0.0.1."""

import os
import sys
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, existing_home, until_stopped, wait_for_ever
from kestrel.config.home import Home


def command(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="In place of console.port.")
    ] = None,
    show_token: Annotated[bool, typer.Option("--show-token", help="Only print the token.")] = False,
    new_token: Annotated[
        bool,
        typer.Option("--new-token", help="Only make a new token, and so sign everyone out."),
    ] = False,
    home: HomeOption = None,
) -> None:
    from kestrel.web.console.guards import ensure_token

    token = ensure_token(own := existing_home(home), renew=new_token)
    if show_token or new_token:
        print(token)
        return
    with until_stopped():
        _shed_secrets()
        _serve(own, port, token)


def _shed_secrets() -> None:
    """Restart the process without the secrets. Unsetting them would leave them in memory."""
    from kestrel.config.environment import without_secrets
    from kestrel.config.settings import Settings

    if (clean := without_secrets(Settings, os.environ)).keys() != os.environ.keys():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], clean)


def _serve(home: Home, port: int | None, token: str) -> None:
    from kestrel.config.settings import load_blocks
    from kestrel.system.network import LOOPBACK, listen
    from kestrel.web.console.app import Console, serving

    settings = load_blocks(home, {"console"}).console
    console = Console(home, settings.hosts)
    listener = listen(LOOPBACK, settings.port if port is None else port, "console.port")
    with serving(console, listener) as address:
        # Anywhere but on a terminal, the token would end up in a log.
        if sys.stdout.isatty():
            print(f"The console is at {address}#token={token}", flush=True)
        else:
            print(f"The console is at {address} with the token in {home.console_token}", flush=True)
        wait_for_ever()

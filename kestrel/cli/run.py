"""Run the daemon: a dry run, unless `mode` is testnet or live. SIGHUP reloads the rules."""

import gc
import signal

from kestrel.cli.common import HomeOption, home_or_defaults
from kestrel.domain.errors import InputError


def command(home: HomeOption = None) -> None:
    # A reload that comes during the start, which reads the rules anyway, must not be fatal.
    hangup = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        import asyncio

        from kestrel.integrations.failure_alert import watched_start
        from kestrel.wiring.advisor import stable_by_environment

        if stable_by_environment():
            raise InputError(
                "STABLE_PROMPT_TIME is set. It draws one sample, which leaves no quorum, "
                "so it is for `kestrel replay` alone: unset it to run the daemon"
            )
        with watched_start(found := home_or_defaults(home)):
            from kestrel.daemon.app import run_daemon

            gc.freeze()  # A search for garbage among all that was imported would stall an exit.
            asyncio.run(run_daemon(found))
    finally:
        signal.signal(signal.SIGHUP, hangup)

"""kestrel run"""

import signal

from kestrel.cli.common import HomeOption, never_garbage
from kestrel.domain.errors import InputError


def command(home: HomeOption = None) -> None:
    """Run the daemon: a dry run, unless `mode` is testnet or live. SIGHUP reloads the rules."""
    # A reload that comes during the start, which reads the rules anyway, must not be fatal.
    hangup = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with never_garbage():
            import asyncio

            from kestrel.config.home import Home
            from kestrel.daemon.app import run_daemon
            from kestrel.wiring.advisor import stable_by_environment

        if stable_by_environment():
            raise InputError(
                "STABLE_PROMPT_TIME is set. It draws one sample, which leaves no quorum, "
                "so it is for `kestrel replay` alone: unset it to run the daemon"
            )
        asyncio.run(run_daemon(Home.find(home)))
    finally:
        signal.signal(signal.SIGHUP, hangup)

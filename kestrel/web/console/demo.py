"""The console of `kestrel demo`."""

from collections.abc import Iterator
from contextlib import contextmanager

from kestrel.config.home import Home
from kestrel.web.console.app import HOST, Console, serving
from kestrel.web.console.token_file import ensure_token
from kestrel.web.server import listen_near
from kestrel.wiring.journal import write_journal


@contextmanager
def demo_console(home: Home, port: int) -> Iterator[str]:
    """Gives a link that signs in. It is on another port if `port` is taken."""
    token = ensure_token(home)
    with write_journal(home), serving(Console(home, demo=True), listen_near(HOST, port)) as address:
        yield f"{address}#token={token}"

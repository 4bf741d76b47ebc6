"""What `halt`, `resume` and `close` share."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kestrel.config.home import Home
from kestrel.domain.errors import ExchangeError, InputError

if TYPE_CHECKING:
    from kestrel.ops.close import Closing


def existing_home(given: Path | None) -> Home:
    """A halt in the wrong folder would report success while the real daemon trades on."""
    home = Home.find(given)
    named = given or os.environ.get("KESTREL_HOME")
    marked = any((home.root / name).is_dir() for name in ("state", "config", "rules"))
    if not (marked or (named and home.root.is_dir())):
        raise InputError(
            f"{home.root.absolute()} is not a Kestrel home, so nothing was done: "
            "name the daemon's with --home"
        )
    return home


def close_now(home: Home, symbol: str | None) -> Sequence["Closing"]:
    import asyncio

    from kestrel.ops.close import close_positions

    try:
        return asyncio.run(close_positions(home, symbol))
    except InputError as error:
        raise InputError(f"Nothing was closed, and the stop-losses stay: {error}") from None
    except ExchangeError as error:
        raise ExchangeError(
            f"Positions may still be open, with their stop-losses: {error}. "
            "Try again, or close them on the exchange's own site."
        ) from None


def show(closings: Sequence["Closing"]) -> None:
    for closing in closings:
        print(f"{closing.symbol}: {closing.detail}", file=sys.stdout if closing.ok else sys.stderr)

"""An operator's close as a file in state/, which outlasts a restart and needs no journal.

Whoever holds the home carries it out, and removes it once that is in the journal.
"""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from kestrel.config.home import Home
from kestrel.domain.market import Quote
from kestrel.domain.trade import Trade
from kestrel.system.files import drafted

EVERY_SYMBOL = "ALL"
UNWRITTEN = "the close cannot be written to the disk"
_PREFIX = "close-"


@dataclass(frozen=True, slots=True)
class CloseRequest:
    path: Path
    time: int | None = None
    """It is not for a trade that was decided later."""
    price: Decimal | None = None
    """On paper, the position is closed at this price and as of `time`."""

    def covers(self, trade: Trade) -> bool:
        named = self.path.name.removeprefix(_PREFIX) in (trade.plan.symbol, EVERY_SYMBOL)
        return named and (self.time is None or trade.decided <= self.time)

    @property
    def written(self) -> bool:
        return self.path.exists() and _read(self.path) == self


def request_close(home: Home, trade: Trade | str, quote: Quote | None = None) -> CloseRequest:
    """Leave a request for a trade or a symbol, if the disk allows. An earlier price stands."""
    known = trade if isinstance(trade, Trade) else None
    path = home.state / f"{_PREFIX}{known.plan.symbol if known else trade}"
    if (earlier := _read(path)).price and (known is None or earlier.covers(known)):
        return earlier
    # A quiet book's quote may be older than the trade.
    time = max(quote.time if quote else 0, (known.opened or known.decided) if known else 0)
    request = CloseRequest(path, time or None, quote.mark if quote else None)
    with suppress(OSError), drafted(path, shared=True) as draft:
        draft.write_text(f"{time or ''} {request.price or ''}\n", "utf-8")
    return request


def close_requests(home: Home) -> list[CloseRequest]:
    """The waiting requests, those with a price first."""
    requests = map(_read, home.state.glob(f"{_PREFIX}*"))
    return sorted(requests, key=lambda request: (request.price is None, request.path))


def _read(path: Path) -> CloseRequest:
    with suppress(OSError, ValueError, ArithmeticError):
        time, *price = path.read_text(encoding="utf-8").split()
        usable = price and 0 < Decimal(price[0]) < Decimal("Infinity")
        return CloseRequest(path, int(time), Decimal(price[0]) if usable else None)
    return CloseRequest(path)

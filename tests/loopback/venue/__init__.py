"""One HTTP server that is Binance USD-M, Bybit v5 and OKX to ccxt, over one set of books.

    with LoopbackVenue(synthetic_market(40), start=close) as venue:  # in a thread of its own
        venue.url, venue.key.id, venue.key.secret, venue.key.passphrase
        venue.environment("bybit")   # the KESTREL_... variables that point Kestrel at it
        venue.client("okx")          # a raw async ccxt client
    async with LoopbackVenue([steady("BTCUSDT", 100)]) as venue:     # or in the caller's loop

Symbols are Kestrel's (BTCUSDT), quantities are in the base coin and times in milliseconds.

Time. The clock starts at `start` (else the last candle's close) and ticks in real time unless
`ticking=False`. `venue.now()`, `venue.advance(span)` and `venue.advance_to(time)` read and step
it, and `venue.exchange.skew = -2000` shifts only the time that is shown and that signatures are
held to. After a step, a client's timestamps are refused until it measures the offset again;
`check_time=False` waives that, as `check_rate=False` does the rate limits (`venue.meter.peak` is
the largest share of one that was used).

Prices. The price is the last close, or what `venue.set_price(symbol, price)` jumped to since. A
candle is walked as it closes (open, the position's worse extreme, the better one, close), which
triggers stops and targets. `terms=` is one `Terms` or one a symbol, else terms that suit the price;
see `Terms.nominal(paper)` and `venue.set_terms(symbol, lot=..., max_market=...)`.
`venue.tapes[symbol]` can withhold candles (`lag`, `missing`) and holds `open_interest`.

Behind the client's back: `venue.trade(symbol, signed_quantity)`, `close_by_hand`, `rest_order`,
`cancel`, `liquidate`, `deleverage`, `delist`, `transfer`; `venue.key.can_withdraw`, `.master`;
`venue.exchange.hedge_mode`, `.pieces` (trades a fill), `.trigger_filling` (how stops fill).

Faults: `venue.inject(kind, on="entry", times=1, ...)` and `venue.heal()`; see `faults.py`.
`venue.exchange.list_lag = {"positions": 1500, "orders": 1500}` makes those lists show the state of
that long ago. Look-ups of one order lag only with the key "order", and fills by `history_lag`.
OKX's archives of fills and bills lag further by `archive_lag`.

To judge by: `venue.position(symbol)` (signed), `venue.open_orders(symbol)`, `venue.stops(symbol)`,
`venue.requests(on)`, and `venue.exchange` with `.orders`, `.fills`, `.payments`, `.wallet`,
`.cover` (each change of a position or of its stops) and `.holding(symbol)`.
"""

from tests.loopback.venue.books import Filling, Order
from tests.loopback.venue.faults import Fault
from tests.loopback.venue.tape import Terms, steady
from tests.loopback.venue.venue import VENUES, LoopbackVenue

__all__ = ["VENUES", "Fault", "Filling", "LoopbackVenue", "Order", "Terms", "steady"]

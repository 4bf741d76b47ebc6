"""OKX's public routes. Sizes are in contracts, and lists come newest first."""

from kestrel.domain.times import DAY, HOUR, MINUTE
from tests.loopback.venue.books import Refused
from tests.loopback.venue.tape import FUNDING_INTERVAL, next_funding
from tests.loopback.venue.wire import Routes, blank, listed, tape_of, text

routes = Routes()
BARS = {f"{n}m": n * MINUTE for n in (1, 3, 5, 15, 30)} | {f"{n}H": n * HOUR for n in (1, 2, 4)}
BARS |= {"6Hutc": 6 * HOUR, "12Hutc": 12 * HOUR, "1Dutc": DAY}


def symbol_of(instrument):
    known = isinstance(instrument, str) and instrument.endswith("-USDT-SWAP")
    return instrument.removesuffix("-USDT-SWAP") + "USDT" if known else None


def named(symbol):
    return {"instType": "SWAP", "instId": symbol.removesuffix("USDT") + "-USDT-SWAP"}


def asked(exchange, request):
    return tape_of(exchange, symbol_of(request.need("instId")))


def contracts(exchange, symbol, quantity):
    return text(quantity / exchange.tapes[symbol].terms.contract_size)


def _wanted(exchange, request):
    if request.get("instId") not in (None, "ANY"):
        return [asked(exchange, request)]
    return listed(exchange) if request.get("instId") or request.need("instType") == "SWAP" else []


def _span(request, now):
    """`after` asks for older rows and `before` for newer ones. Neither end is included."""
    return request.whole("before", -1) + 1, min(request.whole("after", now + 1) - 1, now)


@routes.public("GET /api/v5/public/time", "time")
def server_time(exchange, request):
    return [{"ts": str(exchange.shown_time)}]


@routes.public("GET /api/v5/public/instruments", "markets")
def instruments(exchange, request):
    return [_instrument(exchange, tape) for tape in _wanted(exchange, request)]


def _instrument(exchange, tape):
    terms = tape.terms
    sizes = {"lotSz": terms.lot, "minSz": terms.least}
    sizes |= blank("maxMktSz maxStopSz", terms.max_market)
    sizes |= blank("maxLmtSz maxTriggerSz maxTwapSz maxIcebergSz", terms.max_limit)
    return {
        **named(tape.symbol),
        **{name: contracts(exchange, tape.symbol, size) for name, size in sizes.items()},
        **blank("instFamily uly", f"{tape.base}-USDT"),
        "settleCcy": "USDT",
        "ctType": "linear",
        "ctVal": text(terms.contract_size),
        "ctValCcy": tape.base,
        "ctMult": "1",
        "tickSz": text(terms.tick),
        "lever": str(terms.max_leverage),
        "listTime": str(tape.listed),
        "expTime": text(tape.delists, ""),
        "state": "live" if tape.trading else "suspend",
        "category": "1",
        "instCategory": {"crypto": "1", "stock": "3", "commodity": "4", "forex": "5"}[tape.asset],
        "ruleType": "normal",
        "maxLmtAmt": "20000000",
        **blank("alias baseCcy quoteCcy maxMktAmt optType stk"),
    }


@routes.public("GET /api/v5/market/candles", "candles")
@routes.public("GET /api/v5/market/history-candles", "candles")
def candles(exchange, request):
    tape, timeframe = asked(exchange, request), BARS[request.need("bar", BARS)]
    now = exchange.now
    since, until = _span(request, now)
    if "history" not in request.path:
        since = max(since, now - 1440 * timeframe + 1)
    bars = tape.bars(now, timeframe, since, until, request.limit(100, 300))
    if bars is None:
        raise Refused("parameter", "bar")
    return [
        [
            *map(text, bar[:5]),
            text(bar.volume / float(tape.terms.contract_size)),
            text(bar.volume),
            text(bar.volume * bar.close),
            "1" if bar.time + timeframe <= now else "0",
        ]
        for bar in reversed(bars)
    ]


@routes.public("GET /api/v5/market/ticker", "quote")
@routes.public("GET /api/v5/market/tickers", "quote")
def tickers(exchange, request):
    return [_ticker(tape, exchange.now) for tape in _wanted(exchange, request)]


def _ticker(tape, now):
    day = tape.day()
    numbers = {
        "last": tape.price,
        "bidPx": tape.touch(-1),
        "askPx": tape.touch(1),
        **blank("lastSz bidSz askSz", 1000),
        **blank("open24h sodUtc0 sodUtc8", day.open),
        "high24h": day.high,
        "low24h": day.low,
        "volCcy24h": day.volume,
        "vol24h": day.volume / float(tape.terms.contract_size),
        "ts": now,
    }
    return {**named(tape.symbol), **{name: text(number) for name, number in numbers.items()}}


@routes.public("GET /api/v5/public/mark-price", "quote")
def marks(exchange, request):
    return [
        {**named(tape.symbol), "markPx": text(tape.mark), "ts": str(exchange.now)}
        for tape in _wanted(exchange, request)
    ]


@routes.public("GET /api/v5/public/funding-rate", "funding")
def funding_now(exchange, request):
    due = next_funding(exchange.now)
    return [
        {
            **named(tape.symbol),
            **blank("fundingRate settFundingRate", text(tape.rate(exchange.now))),
            "fundingTime": str(due),
            "nextFundingTime": str(due + FUNDING_INTERVAL),
            "method": "current_period",
            "maxFundingRate": "0.02",
            "minFundingRate": "-0.02",
            "premium": "0",
            "settState": "settled",
            "ts": str(exchange.now),
        }
        for tape in _wanted(exchange, request)
    ]


@routes.public("GET /api/v5/public/funding-rate-history", "funding")
def funding(exchange, request):
    tape = asked(exchange, request)
    rows = tape.settlements(*_span(request, exchange.now))[-request.limit(100, 400) :]
    return [
        {
            **named(tape.symbol),
            **blank("fundingRate realizedRate", text(rate)),
            "fundingTime": str(time),
            "method": "current_period",
        }
        for time, rate in reversed(rows)
    ]


def _interest(tape, value):
    size, price = float(tape.terms.contract_size), float(tape.mark)
    return text(value / size), text(value), text(value * price)


@routes.public("GET /api/v5/public/open-interest", "open_interest")
def open_interest(exchange, request):
    rows = []
    for tape in _wanted(exchange, request):
        sizes = _interest(tape, tape.interest_now(exchange.now))
        figures = dict(zip(("oi", "oiCcy", "oiUsd"), sizes, strict=True))
        rows.append({**named(tape.symbol), **figures, "ts": str(exchange.now)})
    return rows


@routes.public("GET /api/v5/rubik/stat/contracts/open-interest-history", "open_interest")
def open_interest_history(exchange, request):
    tape = asked(exchange, request)
    request.need("period", ("1H",))
    until = min(request.whole("end", exchange.now), exchange.now)
    rows = tape.interest(request.whole("begin", 0), until)[-request.limit(100, 100) :]
    return [[str(time), *_interest(tape, value)] for time, value in reversed(rows)]


_RATIO = "GET /api/v5/rubik/stat/contracts/long-short"


def _hours(exchange, request):
    tape = asked(exchange, request)
    request.need("period", ("1H",))
    return tape, tape.hours(0, exchange.now)[::-1][: request.limit(100, 100)]


@routes.public(f"{_RATIO}-account-ratio-contract", "positioning")
def account_ratio(exchange, request):
    tape, hours = _hours(exchange, request)
    return [[str(at), text(tape.ratios[False](at))] for at in hours]


@routes.public(f"{_RATIO}-position-ratio-contract-top-trader", "positioning")
def top_ratio(exchange, request):
    tape, hours = _hours(exchange, request)
    return [[str(at), text(tape.ratios[True](at))] for at in hours]


@routes.public("GET /api/v5/rubik/stat/taker-volume-contract", "positioning")
def taker_volume(exchange, request):
    tape, hours = _hours(exchange, request)
    return [[str(at), *map(text, tape.takers(at)[::-1])] for at in hours]

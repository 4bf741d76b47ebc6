"""Binance's public routes."""

from functools import lru_cache

from kestrel.domain.times import DAY, HOUR, parse_span
from tests.loopback.venue.books import Refused
from tests.loopback.venue.tape import next_funding
from tests.loopback.venue.wire import Routes, listed, tape_of, text

routes = Routes()
NEVER = 4133404800000
INTERVALS = ("1m", "3m", "5m", "15m", "30m", "1h", "2h", "4h", "6h", "8h", "12h", "1d")


def by_symbol(one, every):
    return lambda request: one if request.get("symbol") else every


def _one_or_all(exchange, request, row):
    if symbol := request.get("symbol"):
        return row(tape_of(exchange, symbol))
    return [row(tape) for tape in listed(exchange)]


@routes.public("GET /fapi/v1/time", "time")
def server_time(exchange, request):
    return {"serverTime": exchange.shown_time}


@routes.public("GET /fapi/v1/exchangeInfo", "markets")
def exchange_info(exchange, request):
    limits = {"REQUEST_WEIGHT": 2400, "ORDERS": 1200}
    return {
        "timezone": "UTC",
        "serverTime": exchange.shown_time,
        "exchangeFilters": [],
        "rateLimits": [
            {"rateLimitType": kind, "interval": "MINUTE", "intervalNum": 1, "limit": limit}
            for kind, limit in limits.items()
        ],
        "assets": [{"asset": "USDT", "marginAvailable": True, "autoAssetExchange": 0}],
        "symbols": [_contract(tape) for tape in listed(exchange)],
    }


def _contract(tape):
    terms = tape.terms
    tick, sizes = text(terms.tick), {"minQty": text(terms.least), "stepSize": text(terms.lot)}
    band = {"multiplierUp": "1.05", "multiplierDown": "0.95", "multiplierDecimal": 4}
    filters = {
        "PRICE_FILTER": {"minPrice": tick, "maxPrice": "10000000", "tickSize": tick},
        "LOT_SIZE": {**sizes, "maxQty": text(terms.max_limit)},
        "MARKET_LOT_SIZE": {**sizes, "maxQty": text(terms.max_market)},
        "MAX_NUM_ORDERS": {"limit": 200},
        "MIN_NOTIONAL": {"notional": text(terms.min_notional)},
        "PERCENT_PRICE": band,
    }
    return {
        "symbol": tape.symbol,
        "pair": tape.symbol,
        "contractType": "PERPETUAL" if tape.asset == "crypto" else "TRADIFI_PERPETUAL",
        "deliveryDate": tape.delists or NEVER,
        "onboardDate": tape.listed,
        "status": "TRADING" if tape.trading else "SETTLING",
        "maintMarginPercent": "2.5000",
        "requiredMarginPercent": "5.0000",
        "baseAsset": tape.base,
        "quoteAsset": "USDT",
        "marginAsset": "USDT",
        "pricePrecision": len(tick.partition(".")[2]),
        "quantityPrecision": len(text(terms.lot).partition(".")[2]),
        "baseAssetPrecision": 8,
        "quotePrecision": 8,
        "underlyingType": {"crypto": "COIN", "stock": "EQUITY"}.get(tape.asset, tape.asset.upper()),
        "underlyingSubType": [],
        "settlePlan": 0,
        "triggerProtect": "0.05",
        "liquidationFee": "0.0125",
        "marketTakeBound": "0.05",
        "filters": [{"filterType": kind, **rule} for kind, rule in filters.items()],
        "orderTypes": [
            "LIMIT",
            "MARKET",
            "STOP",
            "STOP_MARKET",
            "TAKE_PROFIT",
            "TAKE_PROFIT_MARKET",
        ],
        "timeInForce": ["GTC", "IOC", "FOK", "GTX"],
    }


def _candle_weight(request):
    limit = request.whole("limit", 500)
    return 1 if limit < 100 else 2 if limit < 500 else 5 if limit <= 1000 else 10


@routes.public("GET /fapi/v1/klines", "candles", _candle_weight)
def candles(exchange, request):
    tape, span = tape_of(exchange, request.need("symbol")), request.need("interval", INTERVALS)
    since, until, timeframe = request.whole("startTime"), request.whole("endTime"), parse_span(span)
    limit = request.limit(500, 1500, strict=True)
    bars = tape.bars(exchange.now, timeframe, since, until, limit, oldest=since is not None)
    if bars is None:
        raise Refused("parameter", "interval")
    return [_candle(bar, timeframe) for bar in bars]


@lru_cache(maxsize=20_000)
def _candle(bar, timeframe):
    turnover = bar.volume * bar.close
    takers = [text(bar.volume / 2), text(turnover / 2), "0"]
    return [bar.time, *map(text, bar[1:]), bar.time + timeframe - 1, text(turnover), 1, *takers]


@routes.public("GET /fapi/v1/ticker/24hr", "quote", by_symbol(1, 40))
def tickers(exchange, request):
    def row(tape):
        day = tape.day()
        return {
            "symbol": tape.symbol,
            "priceChange": text(day.close - day.open),
            "priceChangePercent": text(round((day.close / day.open - 1) * 100, 3)),
            "weightedAvgPrice": text(day.close),
            "lastPrice": text(tape.price),
            "lastQty": text(tape.terms.lot),
            "openPrice": text(day.open),
            "highPrice": text(day.high),
            "lowPrice": text(day.low),
            "volume": text(day.volume),
            "quoteVolume": text(day.volume * day.close),
            "openTime": exchange.now - DAY,
            "closeTime": exchange.now,
            "firstId": 1,
            "lastId": 2,
            "count": 2,
        }

    return _one_or_all(exchange, request, row)


@routes.public("GET /fapi/v1/ticker/bookTicker", "quote", by_symbol(2, 5))
def best_prices(exchange, request):
    def row(tape):
        prices = {"bidPrice": text(tape.touch(-1)), "askPrice": text(tape.touch(1))}
        sizes = {"bidQty": "1000", "askQty": "1000"}
        return {"symbol": tape.symbol, **prices, **sizes, "time": exchange.now, "lastUpdateId": 1}

    return _one_or_all(exchange, request, row)


@routes.public("GET /fapi/v1/depth", "quote", 2)
def order_book(exchange, request):
    """One deep level a side, for freqtrade's prices."""
    tape = tape_of(exchange, request.need("symbol"))
    bids, asks = ([[text(tape.touch(sign)), "1000000"]] for sign in (-1, 1))
    return {"lastUpdateId": 1, "E": exchange.now, "T": exchange.now, "bids": bids, "asks": asks}


@routes.public("GET /fapi/v1/premiumIndex", "quote", by_symbol(1, 10))
def marks(exchange, request):
    def row(tape):
        return {
            "symbol": tape.symbol,
            **dict.fromkeys(("markPrice", "indexPrice", "estimatedSettlePrice"), text(tape.mark)),
            "lastFundingRate": text(tape.rate(exchange.now)),
            "interestRate": "0.0001",
            "nextFundingTime": next_funding(exchange.now),
            "time": exchange.now,
        }

    return _one_or_all(exchange, request, row)


@routes.public("GET /fapi/v1/fundingInfo", "funding", 0)
def funding_intervals(exchange, request):
    """Only contracts that depart from eight hours are listed, and none here does."""
    return []


@routes.public("GET /fapi/v1/fundingRate", "funding", 0)
def funding(exchange, request):
    tape, since = tape_of(exchange, request.need("symbol")), request.whole("startTime")
    until, limit = request.whole("endTime", exchange.now), request.limit(100, 1000, strict=True)
    rows = tape.settlements(since or 0, min(until, exchange.now))
    mark = text(tape.mark)
    return [
        {"symbol": tape.symbol, "fundingTime": time, "fundingRate": text(rate), "markPrice": mark}
        for time, rate in (rows[-limit:] if since is None else rows[:limit])
    ]


@routes.public("GET /fapi/v1/openInterest", "open_interest")
def open_interest(exchange, request):
    tape = tape_of(exchange, request.need("symbol"))
    interest = text(tape.interest_now(exchange.now))
    return {"symbol": tape.symbol, "openInterest": interest, "time": exchange.now}


@routes.public("GET /futures/data/openInterestHist", "open_interest", 0)
def open_interest_history(exchange, request):
    tape, limit = tape_of(exchange, request.need("symbol")), request.limit(30, 500, strict=True)
    request.need("period", ("1h",))
    until = min(request.whole("endTime", exchange.now), exchange.now)
    since = request.whole("startTime", until - limit * HOUR)
    if since < exchange.now - 30 * DAY:
        raise Refused("parameter", "startTime")
    return [
        {
            "symbol": tape.symbol,
            "sumOpenInterest": text(value),
            "sumOpenInterestValue": text(value * float(tape.mark)),
            "timestamp": time,
        }
        for time, value in tape.interest(since, until)[-limit:]
    ]


def _hours(exchange, request):
    tape, limit = tape_of(exchange, request.need("symbol")), request.limit(30, 500, strict=True)
    request.need("period", ("1h",))
    return tape, tape.hours(request.whole("startTime", 0), exchange.now)[-limit:]


def _ratios(exchange, request, top):
    tape, hours = _hours(exchange, request)
    return [
        {"symbol": tape.symbol, "longShortRatio": f"{tape.ratios[top](at):.4f}", "timestamp": at}
        for at in hours
    ]


@routes.public("GET /futures/data/globalLongShortAccountRatio", "positioning", 0)
def account_ratio(exchange, request):
    return _ratios(exchange, request, False)


@routes.public("GET /futures/data/topLongShortPositionRatio", "positioning", 0)
def top_ratio(exchange, request):
    return _ratios(exchange, request, True)


@routes.public("GET /futures/data/takerlongshortRatio", "positioning", 0)
def taker_volume(exchange, request):
    tape, hours = _hours(exchange, request)
    return [
        dict(zip(("buyVol", "sellVol"), map(text, tape.takers(at)), strict=True), timestamp=at)
        for at in hours
    ]

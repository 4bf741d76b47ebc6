"""OKX v5: signatures, limits and errors. An order's own refusal is an `sCode` inside `data`."""

import base64

from kestrel.domain.errors import InputError
from kestrel.domain.times import SECOND, parse_time
from tests.loopback.venue.books import Refused
from tests.loopback.venue.faults import PLACING
from tests.loopback.venue.okx import account, algos, market, orders
from tests.loopback.venue.wire import Reply, blank, digest

ROUTES = market.routes | account.routes | orders.routes | algos.routes
UNHEARD_OF = 51999
ERRORS = {
    "rate_limit": (50011, "Too Many Requests"),
    "overloaded": (50013, "Systems are busy. Please try again later."),
    "time": (50102, "Timestamp request expired"),
    "passphrase": (50105, "Request header OK-ACCESS-PASSPHRASE incorrect."),
    "key": (50111, "Invalid OK-ACCESS-KEY"),
    "signature": (50113, "Invalid Sign"),
    "permission": (50120, "API key doesn't have permission"),
    "parameter": (51000, "Parameter error"),
    "client_id": (51000, "Parameter clOrdId error"),
    "position_mode": (51000, "Parameter posSide error"),
    "price_precision": (51000, "Parameter px error"),
    "symbol": (51001, "Instrument ID doesn't exist."),
    "not_trading": (51001, "Instrument ID doesn't exist."),
    "margin": (51008, "Order failed. Insufficient USDT margin in account"),
    "account_level": (51010, "You can't complete this request under your current account mode."),
    "duplicate": (51016, "Client order ID already exists."),
    "too_few": (51020, "Your order should meet or exceed the minimum order amount."),
    "too_small": (51020, "Your order should meet or exceed the minimum order amount."),
    "duplicate_algo": (51068, "The id already exists within algoClOrdId and attachAlgoClOrdId."),
    "cannot_amend": (51527, "Order modification failed: the order does not exist."),
    "second_close": (51088, "You can only place 1 TP/SL order to close an entire position"),
    "precision": (51121, "Order quantity must be a multiple of the lot size."),
    "unknown": (51149, "Order timed out."),
    "nothing_to_reduce": (51169, "You don't have any positions in this direction to reduce."),
    "too_large": (51202, "Market order amount exceeds the maximum amount."),
    "stop_too_large": (51275, "A stop-market order cannot exceed the upper limit."),
    "crossed": (51280, "The trigger price is on the wrong side of the price."),
    "cannot_cancel": (51400, "The order has been filled, canceled or does not exist."),
    "not_found": (51603, "Order does not exist"),
    "position_in_the_way": (59000, "Settings failed. Close any open positions or orders first."),
    "leverage": (59102, "Leverage exceeds the maximum limit."),
}
CROSSED = {
    ("target", False): (51277, 51300),
    ("stop", False): (51280, 51304),
    ("target", True): (51279, 51303),
    ("stop", True): (51278, 51302),
}
"""By kind and by whether it waits for a rise: the code on the last price, and on the mark."""
STATUSES = {50011: 429, 50013: 429, 50001: 503, 50004: 400, 50026: 500, 51149: 500, 51054: 500}
LIMITS = {
    "/api/v5/public/time": 10,
    "/api/v5/public/mark-price": 10,
    "/api/v5/market/candles": 40,
    "/api/v5/public/funding-rate-history": 10,
    "/api/v5/rubik/stat/contracts/open-interest-history": 10,
    "/api/v5/account/balance": 10,
    "/api/v5/account/positions": 10,
    "/api/v5/account/config": 5,
    "/api/v5/account/trade-fee": 5,
    "/api/v5/account/bills": 10,
    "/api/v5/account/bills-archive": 5,
    "/api/v5/trade/order": 60,
    "/api/v5/trade/batch-orders": 60,
    "/api/v5/trade/cancel-order": 60,
    "/api/v5/trade/orders-pending": 60,
    "/api/v5/trade/fills": 60,
    "/api/v5/trade/fills-history": 10,
}
"""Requests in two seconds. Other routes take 20."""


def symbol_of(request):
    return market.symbol_of(request.get("instId"))


def charge(meter, route, request):
    each = request.action in (*PLACING, "cancel", "funding", "open_interest")
    each |= request.path == "/api/v5/public/mark-price"
    bucket = (request.method, request.path, request.symbol if each else None)
    meter.spend(bucket, 1, LIMITS.get(request.path, 20), 2 * SECOND)
    return {}


def authenticate(exchange, request, check_time):
    key, headers = exchange.key, request.headers
    if headers.get("ok-access-key") != key.id:
        raise Refused("key")
    if headers.get("ok-access-passphrase") != key.passphrase:
        raise Refused("passphrase")
    stamp = headers.get("ok-access-timestamp", "")
    signature = digest(key.secret, stamp + request.method + request.target + request.body)
    if headers.get("ok-access-sign") != base64.b64encode(signature).decode():
        raise Refused("signature")
    try:
        age = exchange.shown_time - parse_time(stamp)
    except InputError:
        raise Refused("time") from None
    if check_time and abs(age) > 30 * SECOND:
        raise Refused("time")


def success(exchange, payload):
    """A route that acts on several orders gives a refusal in the place of each that failed."""
    rows = [_refusal(row) if isinstance(row, Refused) else row for row in payload]
    failed = sum(isinstance(row, Refused) for row in payload)
    code = "0" if not failed else "1" if failed == len(rows) else "2"
    return _envelope(exchange, code, "Operation failed." if failed else "", rows)


def failure(exchange, request, refused):
    if refused.why == "too_large" and request.action in ("stop", "target"):
        refused = Refused("stop_too_large")
    code, message = _error(refused)
    if request.action in (*PLACING, "cancel") and code >= 51000 and code not in STATUSES:
        return success(exchange, [refused])
    status = 401 if 50100 <= code < 50200 else STATUSES.get(code, 200)
    return _envelope(exchange, str(code), message, [], status)


def _error(refused):
    code, message = ERRORS.get(refused.why) or (int(refused.why), "The request was refused.")
    if refused.why == "crossed" and (order := refused.detail):
        code = CROSSED[order.kind, order.rising][order.on_mark]
    return code, f"Parameter {refused.detail} error" if refused.why == "parameter" else message


def _refusal(refused):
    code, message = _error(refused)
    return {**blank("ordId clOrdId algoId algoClOrdId tag"), "sCode": str(code), "sMsg": message}


def _envelope(exchange, code, message, rows, status=200):
    times = blank("inTime outTime", str(exchange.shown_time * 1000))
    acted = rows and isinstance(rows[0], dict) and "sCode" in rows[0]
    return Reply.of(
        {"code": code, "msg": message, "data": rows, **(times if acted else {})}, status
    )

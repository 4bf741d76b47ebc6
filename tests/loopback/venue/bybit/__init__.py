"""Bybit v5: signatures, limits and errors. Nearly every refusal is an HTTP 200."""

from kestrel.domain.times import SECOND
from tests.loopback.venue.books import Refused
from tests.loopback.venue.bybit import account, market, orders
from tests.loopback.venue.wire import Reply, digest

ROUTES = market.routes | account.routes | orders.routes
UNHEARD_OF = 119999
ERRORS = {
    "unknown": (10016, "Internal server error."),
    "parameter": (10001, "params error"),
    "symbol": (10001, "params error: symbol invalid"),
    "precision": (10001, "Qty invalid"),
    "price_precision": (10001, "Price invalid"),
    "too_few": (10001, "The number of contracts exceeds minimum limit allowed"),
    "too_large": (10001, "The number of contracts exceeds maximum limit allowed"),
    "client_id": (10001, "orderLinkId is invalid"),
    "position_mode": (10001, "position idx not match position mode"),
    "no_position": (10001, "can not set tp/sl/ts for zero position"),
    "exit_crossed": (10001, "StopLoss or TakeProfit is on the wrong side of base_price"),
    "leverage": (10001, "leverage invalid"),
    "window": (10001, "The time range between startTime and endTime cannot exceed 7 days."),
    "time": (10002, "invalid request, please check your server timestamp or recv_window param"),
    "key": (10003, "API key is invalid."),
    "signature": (10004, "error sign!"),
    "permission": (10005, "Permission denied, please check your API key permissions."),
    "rate_limit": (10006, "Too many visits. Exceeded the API Rate Limit."),
    "overloaded": (10429, "System level frequency protection."),
    "same_stop": (34040, "not modified"),
    "not_found": (110001, "Order does not exist"),
    "cannot_cancel": (110001, "order not exists or too late to cancel"),
    "margin": (110007, "ab not enough for new order"),
    "too_many_stops": (110009, "The number of stop orders exceeds the maximum allowable limit."),
    "nothing_to_reduce": (110017, "current position is zero, cannot fix reduce-only order qty"),
    "position_in_the_way": (110024, "You have an existing position, so the mode cannot change"),
    "same_position_mode": (110025, "Position mode is not modified"),
    "same_leverage": (110043, "leverage not modified"),
    "duplicate": (110072, "OrderLinkedID is duplicate"),
    "not_trading": (110074, "This contract is not live"),
    "crossed_rising": (110092, "expect Rising, but trigger_price <= current"),
    "crossed": (110093, "expect Falling, but trigger_price >= current"),
    "too_small": (110094, "Order does not meet minimum order value"),
    "margin_mode": (3400045, "Set margin mode failed"),
}
LIMITS = {"/v5/account/transaction-log": 25, "/v5/account/set-margin-mode": 5}
"""Requests in a second. Other orders take 10, and other reads 50."""


def symbol_of(request):
    return request.get("symbol")


def charge(meter, route, request):
    meter.spend("bybit", 1, 600, 5 * SECOND)
    if route.signed:
        usual = 10 if request.method == "POST" else 50
        meter.spend(request.path, 1, LIMITS.get(request.path, usual), SECOND)
    return {}


def authenticate(exchange, request, check_time):
    key, headers = exchange.key, request.headers
    if headers.get("x-bapi-api-key") != key.id:
        raise Refused("key")
    stamp, window = headers.get("x-bapi-timestamp", ""), headers.get("x-bapi-recv-window", "")
    message = stamp + key.id + window + (request.body or request.query)
    if headers.get("x-bapi-sign") != digest(key.secret, message).hex():
        raise Refused("signature")
    age = exchange.shown_time - int(stamp) if stamp.isdigit() else -SECOND
    if check_time and not -SECOND < age <= int(window or 5 * SECOND):
        raise Refused("time")


def ban(exchange):
    return Reply(403, b"<html>403, access too frequent</html>")


def success(exchange, payload):
    return _envelope(exchange, 0, "OK", payload)


def failure(exchange, request, refused):
    why = refused.why
    if why == "crossed" and refused.detail:
        own = refused.detail.quantity is not None and not refused.detail.tied
        why = "exit_crossed" if not own else "crossed_rising" if refused.detail.rising else why
    code, message = ERRORS.get(why) or (int(why), "The request was refused.")
    detail = f": {refused.detail}" if why == "parameter" else ""
    reasons = [{"reasonCode": "3400000", "reasonMsg": text} for text in exchange.margin_obstacles]
    result = {"reasons": reasons} if why == "margin_mode" else {}
    return _envelope(exchange, code, message + detail, result)


def _envelope(exchange, code, message, result):
    head = {"retCode": code, "retMsg": message}
    return Reply.of({**head, "result": result, "retExtInfo": {}, "time": exchange.shown_time})

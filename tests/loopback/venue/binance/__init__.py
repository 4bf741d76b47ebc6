"""Binance USD-M: signatures, limits and errors. Its routes are in the modules beside this."""

import re

from kestrel.domain.times import MINUTE, SECOND
from tests.loopback.venue.binance import account, market, orders
from tests.loopback.venue.books import Refused
from tests.loopback.venue.faults import PLACING
from tests.loopback.venue.wire import Reply, digest

ROUTES = market.routes | account.routes | orders.routes
UNHEARD_OF = -4999
ERRORS = {
    "unknown": (-1000, "Unknown error, please check your request or try again later."),
    "rate_limit": (-1003, "Too many requests."),
    "overloaded": (-1008, "Server is currently overloaded with other requests."),
    "time": (-1021, "Timestamp for this request is outside of the recvWindow."),
    "signature": (-1022, "Signature for this request is not valid."),
    "parameter": (-1102, "A mandatory parameter was not sent, was empty/null, or malformed."),
    "unwanted": (-1106, "A parameter was sent when not required."),
    "precision": (-1111, "Precision is over the maximum defined for this asset."),
    "symbol": (-1121, "Invalid symbol."),
    "window": (-4165, "Maximum time interval is 7 days"),
    "cannot_cancel": (-2011, "Unknown order sent."),
    "not_found": (-2013, "Order does not exist."),
    "key": (-2015, "Invalid API-key, IP, or permissions for action."),
    "permission": (-2015, "Invalid API-key, IP, or permissions for action."),
    "margin": (-2019, "Margin is insufficient."),
    "crossed": (-2021, "Order would immediately trigger."),
    "nothing_to_reduce": (-2022, "ReduceOnly Order is rejected."),
    "too_few": (-4003, "Quantity less than or equal to zero."),
    "too_large": (-4005, "Quantity greater than max quantity."),
    "price_precision": (-4014, "Price not increased by tick size."),
    "client_id": (-4015, "Client order id is not valid."),
    "leverage": (-4028, "Leverage is not valid."),
    "too_many_stops": (-4045, "Reach max stop order limit."),
    "same_margin_mode": (-4046, "No need to change margin type."),
    "orders_in_the_way": (-4067, "Position side cannot be changed if there exists open orders."),
    "position_in_the_way": (-4048, "Margin type cannot be changed if there exists position."),
    "same_position_mode": (-4059, "No need to change position side."),
    "position_mode": (-4061, "Order's position side does not match user's setting."),
    "duplicate": (-4116, "ClientOrderId is duplicated."),
    "algo_only": (-4120, "Order type not supported for this endpoint."),
    "second_close": (-4130, "An open stop or take profit order with closePosition is existing."),
    "not_trading": (-4140, "Invalid symbol status for opening position."),
    "too_small": (-4164, "Order's notional must be no smaller than the minimum."),
    "leverage_cap": (-4421, "Subaccounts are restricted from using leverage greater than 5x."),
    "no_position": (-4509, "Time in Force (TIF) GTE can only be used with open positions."),
}
STATUSES = {-1000: 503, -1006: 503, -1007: 408, -1008: 503, -1003: 429, -2015: 401}


def symbol_of(request):
    return request.get("symbol")


def charge(meter, route, request):
    if request.action in PLACING:
        meter.spend("binance orders", 1, 1200, MINUTE)
    if request.path in ("/fapi/v1/fundingRate", "/fapi/v1/fundingInfo"):
        meter.spend("binance funding", 1, 500, 5 * MINUTE)
    if request.path.startswith("/futures/data/"):
        meter.spend("binance statistics", 1, 1000, 5 * MINUTE)
    weight = route.weight(request) if callable(route.weight) else route.weight
    return {"X-MBX-USED-WEIGHT-1M": meter.spend("binance", weight, 2400, MINUTE)}


def authenticate(exchange, request, check_time):
    if request.headers.get("x-mbx-apikey") != exchange.key.id:
        raise Refused("key")
    message = re.sub(r"&?signature=\w*", "", request.query + request.body)
    if request.need("signature") != digest(exchange.key.secret, message).hex():
        raise Refused("signature")
    age, window = exchange.shown_time - request.whole("timestamp", 0), request.whole("recvWindow")
    if check_time and not -SECOND < age <= min(window or 5 * SECOND, MINUTE):
        raise Refused("time")


def ban(exchange):
    return Reply.of({"code": -1003, "msg": "Way too many requests; IP banned."}, 418)


def success(exchange, payload):
    return Reply.of(payload)


def failure(exchange, request, refused):
    code, message = ERRORS.get(refused.why) or (int(refused.why), "The request was refused.")
    if refused.why in ("parameter", "unwanted"):
        message += f" ({refused.detail})"
    return Reply.of({"code": code, "msg": message}, STATUSES.get(code, 400))

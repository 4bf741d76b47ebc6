"""Binance's orders. Plain and conditional ones live on separate routes, with separate ids."""

import re

from tests.loopback.venue.binance.market import by_symbol
from tests.loopback.venue.books import Order, Refused
from tests.loopback.venue.wire import Routes, between, tape_of, text, week

routes = Routes()
CONDITIONAL = {
    "STOP_MARKET": "stop",
    "STOP": "stop",
    "TAKE_PROFIT_MARKET": "target",
    "TAKE_PROFIT": "target",
}
FORCED = {
    "liquidation": "autoclose-{}",
    "adl": "adl_autoclose",
    "delisting": "settlement_autoclose-{}",
}
STATUS = {"open": "NEW", "cancelled": "CANCELED", "triggered": "FINISHED"}
ALL_CANCELLED = {"code": 200, "msg": "The operation of cancel all open order is done."}


def _placing(request):
    plain = "close" if request.flag("reduceOnly") else "entry"
    return CONDITIONAL.get(request.get("type"), plain)


def _new(exchange, request, kind, id_name):
    symbol = tape_of(exchange, request.need("symbol")).symbol
    order = Order(symbol, 1 if request.need("side", ("BUY", "SELL")) == "BUY" else -1, None, kind)
    order.client_id, order.reduce_only = request.get(id_name, ""), request.flag("reduceOnly")
    if id_name in request.params and not re.fullmatch(r"[A-Za-z0-9.:/_-]{1,36}", order.client_id):
        raise Refused("client_id")
    peers = [o for o in exchange.open_orders() if o.conditional == order.conditional]
    if order.client_id and any(peer.client_id == order.client_id for peer in peers):
        raise Refused("duplicate")
    if request.get("positionSide", "BOTH") != "BOTH":
        raise Refused("position_mode")
    if not request.flag("closePosition"):
        order.quantity = request.number("quantity")
    if not request.get("type").endswith("MARKET"):
        order.price = request.number("price")
    elif "price" in request.params:
        raise Refused("unwanted", "price")
    return order


@routes.signed("POST /fapi/v1/order", _placing, 0)
def place(exchange, request):
    if request.get("type") in CONDITIONAL:
        raise Refused("algo_only")
    if request.flag("closePosition"):
        raise Refused("unwanted", "closePosition")
    kind = request.need("type", ("MARKET", "LIMIT")).lower()
    return _receipt(exchange.place(_new(exchange, request, kind, "newClientOrderId")))


@routes.signed("POST /fapi/v1/algoOrder", _placing, 0)
def place_conditional(exchange, request):
    request.need("algoType", ("CONDITIONAL",))
    order = _new(exchange, request, CONDITIONAL[request.need("type", CONDITIONAL)], "clientAlgoId")
    order.trigger = request.number("triggerPrice")
    order.on_mark = request.get("workingType") == "MARK_PRICE"
    waiting = [other for other in exchange.open_orders() if other.conditional]
    if len(waiting) >= 200:
        raise Refused("too_many_stops")
    if order.quantity is None:
        _check_whole_position(exchange, request, order, waiting)
        order.tied = True
    return _conditional(exchange.place(order))


def _check_whole_position(exchange, request, order, waiting):
    for name in ("quantity", "reduceOnly"):
        if name in request.params:
            raise Refused("unwanted", name)
    if not exchange.holding(order.symbol).size:
        raise Refused("no_position")
    same = (order.symbol, order.kind, order.sign, None)
    if any((other.symbol, other.kind, other.sign, other.quantity) == same for other in waiting):
        raise Refused("second_close")


def _among(exchange, request, conditional):
    symbol = request.get("symbol")
    if symbol and symbol not in exchange.tapes:
        raise Refused("symbol")
    return [
        o for o in exchange.orders if o.conditional == conditional and symbol in (None, o.symbol)
    ]


def _find(exchange, request, conditional, missing="not_found"):
    own, client = ("algoId", "clientAlgoId") if conditional else ("orderId", "origClientOrderId")
    if not conditional:
        request.need("symbol")
    wanted = request.whole(own)
    for order in reversed(_among(exchange, request, conditional)):
        if order.id == wanted if wanted else _client_id(order) == request.need(client):
            return order
    raise Refused(missing)


def _cancel(exchange, request, conditional):
    order = _find(exchange, request, conditional, "cannot_cancel")
    if not order.open:
        raise Refused("cannot_cancel")
    exchange.finish(order)
    return order


@routes.signed("GET /fapi/v1/order", "order")
def look_up(exchange, request):
    return _plain(_find(exchange, request, False))


@routes.signed("GET /fapi/v1/algoOrder", "order")
def look_up_conditional(exchange, request):
    return _conditional(_find(exchange, request, True))


@routes.signed("DELETE /fapi/v1/order", "cancel")
def cancel(exchange, request):
    return _receipt(_cancel(exchange, request, False))


@routes.signed("DELETE /fapi/v1/algoOrder", "cancel")
def cancel_conditional(exchange, request):
    order = _cancel(exchange, request, True)
    return {"algoId": order.id, "clientAlgoId": _client_id(order), "code": "200", "msg": "success"}


@routes.signed("DELETE /fapi/v1/allOpenOrders", "cancel")
@routes.signed("DELETE /fapi/v1/algoOpenOrders", "cancel")
def cancel_all(exchange, request):
    request.need("symbol")
    for order in _among(exchange, request, "algo" in request.path):
        exchange.finish(order)
    return ALL_CANCELLED


@routes.signed("GET /fapi/v1/openOrders", "orders", by_symbol(1, 40))
def open_orders(exchange, request):
    return [_plain(order) for order in _among(exchange, request, False) if order.open]


@routes.signed("GET /fapi/v1/openAlgoOrders", "orders", by_symbol(1, 40))
def open_conditionals(exchange, request):
    return [_conditional(order) for order in _among(exchange, request, True) if order.open]


@routes.signed("GET /fapi/v1/allOrders", "history", 5)
@routes.signed("GET /fapi/v1/allAlgoOrders", "history", 5)
def history(exchange, request):
    request.need("symbol")
    conditional = "Algo" in request.path
    orders = _among(exchange, request, conditional)
    orders = between(orders, *week(exchange, request), lambda order: order.created)
    return list(map(_conditional if conditional else _plain, orders[: request.limit(500, 1000)]))


@routes.signed("GET /fapi/v1/forceOrders", "history", by_symbol(20, 50))
def forced(exchange, request):
    origins = [kind.lower()] if (kind := request.get("autoCloseType")) else ["liquidation", "adl"]
    orders = [order for order in _among(exchange, request, False) if order.origin in origins]
    orders = between(orders, *week(exchange, request), lambda order: order.created)
    return [_plain(order) for order in orders[-request.limit(50, 100) :]]


def _client_id(order):
    """A conditional order's child has an id of the venue's making."""
    return order.client_id or FORCED.get(order.origin, "web_{}").format(order.id)


def _common(order):
    return {
        "symbol": order.symbol,
        "side": "BUY" if order.sign > 0 else "SELL",
        "positionSide": "BOTH",
        "price": text(order.price),
        "timeInForce": "GTC",
        "reduceOnly": order.reduce_only or order.quantity is None,
        "closePosition": order.quantity is None,
        "workingType": "MARK_PRICE" if order.on_mark else "CONTRACT_PRICE",
        "priceProtect": False,
        "priceMatch": "NONE",
        "selfTradePreventionMode": "EXPIRE_MAKER",
        "goodTillDate": 0,
        "updateTime": order.updated,
    }


def _plain(order):
    status = STATUS.get(order.status, order.status.upper())
    return {
        **_common(order),
        "orderId": order.id,
        "clientOrderId": _client_id(order),
        "status": "PARTIALLY_FILLED" if order.open and order.filled else status,
        "type": order.kind.upper(),
        "origType": order.kind.upper(),
        "origQty": text(order.quantity),
        "executedQty": text(order.filled),
        "avgPrice": text(order.average),
        "cumQuote": text(order.cost),
        "stopPrice": "0",
        "time": order.created,
    }


def _receipt(order):
    """The reply to placing or cancelling has no price in it."""
    row = {k: v for k, v in _plain(order).items() if k not in ("avgPrice", "cumQuote", "time")}
    return {**row, "cumQty": text(order.filled)}


def _conditional(order):
    child, status = order.child, STATUS.get(order.status, order.status.upper())
    kind = "STOP" if order.kind == "stop" else "TAKE_PROFIT"
    row = {
        **_common(order),
        "algoId": order.id,
        "clientAlgoId": _client_id(order),
        "algoType": "CONDITIONAL",
        "orderType": kind + ("_MARKET" if order.price is None else ""),
        "algoStatus": "TRIGGERED" if child and child.open else status,
        "quantity": text(order.quantity),
        "triggerPrice": text(order.trigger),
        "actualOrderId": str(child.id) if child else "",
        "actualPrice": text(child.average if child else 0),
        "icebergQuantity": None,
        **dict.fromkeys(("tpTriggerPrice", "tpPrice", "slTriggerPrice", "slPrice"), "0"),
        "tpOrderType": "",
        "createTime": order.created,
        "triggerTime": child.created if child else 0,
    }
    if child:
        row |= {"actualQty": text(child.filled), "actualType": child.kind.upper()}
    return row

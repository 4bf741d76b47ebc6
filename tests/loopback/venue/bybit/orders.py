"""Bybit's orders. All kinds share the same routes, and a stop keeps its id when it triggers."""

import re

from tests.loopback.venue.books import Order, Refused
from tests.loopback.venue.bybit.market import linear, page
from tests.loopback.venue.checks import check_prices
from tests.loopback.venue.wire import Routes, between, blank, tape_of, text, week

routes = Routes()
EXITS = {"stop": ("stopLoss", "sl"), "target": ("takeProfit", "tp")}
CREATORS = {"liquidation": "CreateByTakeOver_PassThrough", "adl": "CreateByAdl_PassThrough"}


def side(sign):
    return "Buy" if sign > 0 else "Sell"


def scope(exchange, request):
    """The one symbol that is asked about, or None for all that settle in USDT."""
    linear(request)
    if symbol := request.get("symbol"):
        return tape_of(exchange, symbol).symbol
    request.need("settleCoin", ("USDT",))
    return None


def _placing(request):
    if request.get("triggerPrice"):
        rising = str(request.get("triggerDirection")) == "1"
        return "stop" if rising == (request.get("side") == "Buy") else "target"
    return "close" if request.flag("reduceOnly") else "entry"


@routes.signed("POST /v5/order/create", _placing)
def place(exchange, request):
    linear(request)
    symbol = tape_of(exchange, request.need("symbol")).symbol
    sign = 1 if request.need("side", ("Buy", "Sell")) == "Buy" else -1
    kind = request.need("orderType", ("Market", "Limit")).lower()
    if not isinstance(request.get("qty"), str):
        raise Refused("parameter", "qty")
    order = Order(symbol, sign, request.number("qty"), kind, _link_id(exchange, request))
    order.reduce_only = request.flag("reduceOnly") or request.flag("closeOnTrigger")
    order.price = request.number("price") if kind == "limit" else None
    order.extra = {"isolated": exchange.isolated_account, "venue_splits": order.reduce_only}
    if request.whole("positionIdx"):
        raise Refused("position_mode")
    if request.get("triggerPrice"):
        _make_conditional(exchange, request, order)
    order.attached, order.attach_early = _exits(request, symbol, -sign, order.quantity), True
    if order.attached and order.reduce_only:
        raise Refused("parameter", "a reduce-only order takes no stopLoss or takeProfit")
    return _ids(exchange.place(order))


def _link_id(exchange, request):
    link = request.get("orderLinkId", "")
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,36}", link):
        raise Refused("client_id")
    if link and any(order.client_id == link for order in exchange.orders):
        raise Refused("duplicate")
    return link


def _make_conditional(exchange, request, order):
    request.need("triggerDirection", (1, 2, "1", "2"))
    order.kind, order.trigger = _placing(request), request.number("triggerPrice")
    order.on_mark = request.get("triggerBy") == "MarkPrice"
    if order.reduce_only and exchange.holding(order.symbol).sign != -order.sign:
        raise Refused("nothing_to_reduce")
    if sum(other.conditional for other in exchange.open_orders(order.symbol)) >= 10:
        raise Refused("too_many_stops")


def _exits(request, symbol, sign, quantity=None):
    """The position's own stop and target. In `Full` mode they follow its size."""
    legs, partial = [], request.get("tpslMode") == "Partial"
    for kind, (name, short) in EXITS.items():
        if request.get(name) and (trigger := request.number(name)):
            size = (quantity or request.number(f"{short}Size")) if partial else None
            leg = Order(symbol, sign, size, kind, reduce_only=True, trigger=trigger, tied=True)
            leg.on_mark = request.get(f"{short}TriggerBy") == "MarkPrice"
            if request.get(f"{short}OrderType") == "Limit":
                leg.price = request.number(f"{short}LimitPrice")
            legs.append(leg)
    return legs


def _setting_exits(request):
    if request.get("stopLoss") not in (None, "", "0"):
        return "stop"
    return "target" if request.get("takeProfit") not in (None, "", "0") else "cancel"


@routes.signed("POST /v5/position/trading-stop", _setting_exits)
def set_exits(exchange, request):
    linear(request)
    tape = tape_of(exchange, request.need("symbol"))
    if str(request.need("positionIdx")) != "0" or exchange.hedge_mode:
        raise Refused("position_mode")
    if not (sign := exchange.holding(tape.symbol).sign):
        raise Refused("no_position")
    legs = _exits(request, tape.symbol, -sign)
    for leg in legs:
        check_prices(tape, leg)
    standing = {o.kind: o for o in exchange.open_orders(tape.symbol) if o.quantity is None}
    lifted = [order for kind, order in standing.items() if request.get(EXITS[kind][0]) == "0"]
    same = {(order.kind, order.trigger, order.on_mark, None) for order in standing.values()}
    legs = [leg for leg in legs if (leg.kind, leg.trigger, leg.on_mark, leg.quantity) not in same]
    if not legs and not lifted:
        raise Refused("same_stop")
    for order in lifted:
        exchange.finish(order)
    for leg in legs:
        if leg.quantity is None and (old := standing.get(leg.kind)):
            old.on_mark = leg.on_mark
            exchange.amend(old, leg.trigger, None)
        else:
            exchange.accept(leg)
    return {}


def _named(exchange, request):
    """Newest first. An order id outranks a link id."""
    linear(request)
    orders = [o for o in reversed(exchange.orders) if not o.parent]
    orders = [order for order in orders if request.get("symbol") in (None, order.symbol)]
    if wanted := request.get("orderId"):
        return [order for order in orders if _ids(order)["orderId"] == wanted]
    if wanted := request.get("orderLinkId"):
        return [order for order in orders if order.client_id == wanted]
    filters = {
        "Order": lambda order: not order.conditional,
        "StopOrder": lambda order: order.conditional,
    }
    return list(filter(filters.get(request.get("orderFilter")), orders))


def _by_id(request):
    return bool(request.get("orderId") or request.get("orderLinkId"))


def _live(order):
    return (order.child or order).open


@routes.signed("POST /v5/order/cancel", "cancel")
def cancel(exchange, request):
    request.need("symbol")
    if not _by_id(request):
        raise Refused("parameter", "orderId or orderLinkId")
    for order in filter(_live, _named(exchange, request)):
        exchange.finish(order.child or order)
        return _ids(order)
    raise Refused("cannot_cancel")


@routes.signed("POST /v5/order/cancel-all", "cancel")
def cancel_all(exchange, request):
    scope(exchange, request)
    orders = list(filter(_live, _named(exchange, request)))
    for order in orders:
        exchange.finish(order.child or order)
    return {"list": list(map(_ids, orders)), "success": "1"}


@routes.signed("GET /v5/order/realtime", lambda request: "order" if _by_id(request) else "orders")
def realtime(exchange, request):
    """Asked for one order, it also knows those that have lately ended."""
    orders = _named(exchange, request)
    if not _by_id(request):
        scope(exchange, request)
        orders = [order for order in orders if _live(order) != bool(request.whole("openOnly"))]
    return page(request, [described(exchange, order) for order in orders], 20, 50)


@routes.signed("GET /v5/order/history", lambda request: "order" if _by_id(request) else "history")
def history(exchange, request):
    orders = [order for order in _named(exchange, request) if not _live(order)]
    orders = [order for order in orders if order.updated + exchange.history_lag <= exchange.now]
    orders = between(orders, *week(exchange, request), lambda order: order.created)
    rows = [described(exchange, order) for order in orders]
    rows = [row for row in rows if request.get("orderStatus") in (None, row["orderStatus"])]
    return page(request, rows, 20, 50)


def _ids(order):
    return {"orderId": f"00000000-0000-4000-8000-{order.id:012}", "orderLinkId": order.client_id}


def _status(order):
    """A market order that fills in part ends as `Cancelled`, with its fills."""
    if order.conditional:
        ended = "Rejected" if order.status == "rejected" else "Deactivated"
        return "Untriggered" if order.open else ended
    if order.open:
        return "PartiallyFilled" if order.filled else "New"
    return "Filled" if order.status == "filled" else "Cancelled"


def _kinds(order):
    if not order.conditional:
        return "", CREATORS.get(order.origin, "CreateByUser")
    if not order.tied:
        return "Stop", "CreateByStopOrder"
    name = ("" if order.quantity is None else "Partial") + (
        "StopLoss" if order.kind == "stop" else "TakeProfit"
    )
    return name, f"CreateBy{name}"


def described(exchange, order):
    work, (stop_type, creator) = order.child or order, _kinds(order)
    quantity = work.quantity or abs(exchange.holding(order.symbol).size)
    left = quantity - work.filled if work.open else 0
    basis = "MarkPrice" if order.on_mark else "LastPrice"
    exits = {leg.kind: leg.trigger for leg in order.attached}
    return {
        **_ids(order),
        "symbol": order.symbol,
        "side": side(order.sign),
        "orderType": "Market" if order.price is None else "Limit",
        "timeInForce": "IOC" if order.price is None else "GTC",
        "orderStatus": _status(work),
        "createType": creator,
        "stopOrderType": stop_type,
        "price": text(order.price),
        "qty": text(quantity),
        "avgPrice": text(work.average or None, ""),
        "leavesQty": text(left),
        "leavesValue": text(left * (order.price or 0)),
        "cumExecQty": text(work.filled),
        "cumExecValue": text(work.cost),
        "cumExecFee": text(work.fee),
        "triggerPrice": text(order.trigger, ""),
        "triggerDirection": (1 if order.rising else 2) if order.conditional else 0,
        "triggerBy": basis if order.conditional else "",
        "stopLoss": text(exits.get("stop"), ""),
        "takeProfit": text(exits.get("target"), ""),
        "tpslMode": ("Full" if order.quantity is None else "Partial") if order.tied else "",
        "reduceOnly": order.reduce_only,
        "closeOnTrigger": order.tied,
        "cancelType": "UNKNOWN",
        "rejectReason": "EC_NoError",
        "smpType": "None",
        "createdTime": str(order.created),
        "updatedTime": str(work.updated),
        **blank("positionIdx smpGroup", 0),
        **blank("blockTradeId isLeverage orderIv tpTriggerBy slTriggerBy lastPriceOnCreated"),
        **blank("smpOrderId tpLimitPrice slLimitPrice placeType"),
    }

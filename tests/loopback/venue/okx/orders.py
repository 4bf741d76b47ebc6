"""OKX's plain orders, and the exits that can be attached to them."""

import copy
import re

from tests.loopback.venue.books import Order, Refused
from tests.loopback.venue.okx.market import asked, contracts, named, symbol_of
from tests.loopback.venue.wire import Routes, between, blank, number, text

routes = Routes()
LEGS = {"sl": "stop", "tp": "target"}
CATEGORIES = {"liquidation": "full_liquidation", "adl": "adl", "delisting": "delivery"}
DONE = {"sCode": "0", "sMsg": ""}


def each(exchange, request, handle):
    """One result for each item of a batch: a row, or why it was refused."""
    results = []
    for params in request.batch:
        item = copy.copy(request)
        item.params = params
        try:
            results.append(handle(exchange, item))
        except Refused as refused:
            request.refused = refused.why
            results.append(refused)
    return results


def page(request, rows, key):
    """Newest first. `after` asks for ids below its own."""
    after, before = request.whole("after", 10**30), request.whole("before", 0)
    rows = [row for row in rows if before < int(row[key]) < after]
    rows = [row for row in rows if request.get("instId") in (None, row["instId"])]
    return sorted(rows, key=lambda row: -int(row[key]))[: request.limit(100, 100)]


def client_id(exchange, params, name, conditional):
    value = params.get(name, "")
    if not re.fullmatch(r"[A-Za-z0-9]{0,32}", value):
        raise Refused("parameter", name)
    peers = [order for order in exchange.open_orders() if order.conditional == conditional]
    if value and any(peer.client_id == value for peer in peers):
        raise Refused("duplicate_algo" if conditional else "duplicate")
    return value


def draft(exchange, request, sized=True):
    """What plain and conditional orders have in common."""
    tape = asked(exchange, request)
    order = Order(tape.symbol, 1 if request.need("side", ("buy", "sell")) == "buy" else -1, None)
    order.quantity = request.number("sz") * tape.terms.contract_size if sized else None
    order.reduce_only = request.flag("reduceOnly")
    isolated = request.need("tdMode", ("isolated", "cross")) == "isolated"
    order.extra = {"isolated": isolated, "no_min_notional": tape.terms.dust_closes}
    if request.get("posSide", "net") != "net":
        raise Refused("position_mode")
    if isolated and exchange.account_level > 2:
        raise Refused("account_level")
    held = exchange.holding(tape.symbol)
    # An isolated position and a cross one are two positions.
    if order.reduce_only and held.size and held.isolated != isolated:
        raise Refused("nothing_to_reduce")
    return order


def exits(params, model):
    """A stop, a target, or one of each as a pair. An order price of -1 means at market."""
    legs = []
    for short, kind in LEGS.items():
        if params.get(f"{short}TriggerPx"):
            leg = copy.copy(model)
            leg.kind, leg.trigger = kind, number(params[f"{short}TriggerPx"], f"{short}TriggerPx")
            price = number(params.get(f"{short}OrdPx"), f"{short}OrdPx")
            leg.price = None if price == -1 else price
            leg.on_mark = params.get(f"{short}TriggerPxType") == "mark"
            legs.append(leg)
    if len(legs) == 2:
        legs[0].twin, legs[1].twin = legs[1], legs[0]
    return legs


def exit_fields(legs):
    fields = blank("slTriggerPx slOrdPx slTriggerPxType tpTriggerPx tpOrdPx tpTriggerPxType")
    for leg in legs:
        short = "sl" if leg.kind == "stop" else "tp"
        fields[f"{short}TriggerPx"] = text(leg.trigger)
        fields[f"{short}OrdPx"] = text(leg.price, "-1")
        fields[f"{short}TriggerPxType"] = "mark" if leg.on_mark else "last"
    return fields


def lead(order):
    """A pair goes by the id of its stop."""
    return order.twin if order.twin and order.kind == "target" else order


def _placing(request):
    return "close" if request.flag("reduceOnly") else "entry"


@routes.signed("POST /api/v5/trade/order", _placing)
@routes.signed("POST /api/v5/trade/batch-orders", _placing)
def place(exchange, request):
    return each(exchange, request, _place)


def _place(exchange, request):
    order = draft(exchange, request)
    order.kind = request.need("ordType", ("market", "limit"))
    order.price = request.number("px") if order.kind == "limit" else None
    order.client_id = client_id(exchange, request.params, "clOrdId", False)
    for params in request.get("attachAlgoOrds", []):
        name = client_id(exchange, params, "attachAlgoClOrdId", True)
        model = Order(order.symbol, -order.sign, order.quantity, client_id=name, reduce_only=True)
        model.extra = order.extra
        order.attached += exits(params, model)
    return _receipt(exchange.place(order))


def _receipt(order):
    ids = {"ordId": str(order.id), "clOrdId": order.client_id}
    return {**ids, "tag": "", "ts": str(order.updated), **DONE}


def _plain(exchange):
    return [order for order in exchange.orders if not order.conditional]


def _find(exchange, request, missing):
    symbol, wanted = asked(exchange, request).symbol, request.get("ordId")
    for order in reversed(_plain(exchange)):
        found = str(order.id) == wanted if wanted else order.client_id == request.need("clOrdId")
        if found and order.symbol == symbol:
            return order
    raise Refused(missing)


@routes.signed("GET /api/v5/trade/order", "order")
def look_up(exchange, request):
    return [described(exchange, _find(exchange, request, "not_found"))]


@routes.signed("POST /api/v5/trade/cancel-order", "cancel")
@routes.signed("POST /api/v5/trade/cancel-batch-orders", "cancel")
def cancel(exchange, request):
    return each(exchange, request, _cancel)


def _cancel(exchange, request):
    order = _find(exchange, request, "cannot_cancel")
    if not order.open:
        raise Refused("cannot_cancel")
    exchange.finish(order)
    return _receipt(order)


@routes.signed("GET /api/v5/trade/orders-pending", "orders")
def open_orders(exchange, request):
    if request.get("instId") and symbol_of(request.get("instId")) not in exchange.tapes:
        raise Refused("symbol")
    return page(request, [described(exchange, o) for o in _plain(exchange) if o.open], "ordId")


@routes.signed("GET /api/v5/trade/orders-history", "history")
@routes.signed("GET /api/v5/trade/orders-history-archive", "history")
def history(exchange, request):
    request.need("instType")
    span = request.whole("begin", 0), request.whole("end", exchange.now)
    orders = between(_plain(exchange), *span, lambda order: order.created)
    seen = exchange.now - exchange.history_lag
    rows = [described(exchange, o) for o in orders if not o.open and o.updated <= seen]
    return page(request, [r for r in rows if request.get("state") in (None, r["state"])], "ordId")


def common(exchange, order):
    held = exchange.holding(order.symbol)
    return {
        **named(order.symbol),
        "side": "buy" if order.sign > 0 else "sell",
        "posSide": "net",
        "tdMode": "isolated" if order.extra.get("isolated", held.isolated) else "cross",
        "sz": "" if order.quantity is None else contracts(exchange, order.symbol, order.quantity),
        "lever": str(held.leverage),
        "reduceOnly": str(order.reduce_only).lower(),
        "cTime": str(order.created),
        "uTime": str(order.updated),
        **blank("ccy tag tgtCcy quickMgnType"),
    }


def described(exchange, order):
    algo, working = order.parent, "partially_filled" if order.filled else "live"
    fills = [fill for fill in exchange.fills if fill.order is order]
    ended = "filled" if order.status == "filled" else "canceled"
    attached = {**exit_fields(order.attached), "attachAlgoId": str(order.id)}
    attached["attachAlgoClOrdId"] = order.attached[0].client_id if order.attached else ""
    return {
        **common(exchange, order),
        **exit_fields([]),
        "ordId": str(order.id),
        "clOrdId": f"O{order.id}" if algo else order.client_id,
        "algoId": str(lead(algo).id) if algo else "",
        "algoClOrdId": algo.client_id if algo else "",
        "source": "7" if algo else "",
        "category": CATEGORIES.get(order.origin, "normal"),
        "ordType": order.kind,
        "state": working if order.open else ended,
        "px": text(order.price, ""),
        "avgPx": text(order.average or None, ""),
        "accFillSz": contracts(exchange, order.symbol, order.filled),
        "fillSz": contracts(exchange, order.symbol, fills[-1].quantity) if fills else "0",
        "fillPx": text(fills[-1].price) if fills else "",
        "fillTime": str(fills[-1].time) if fills else "",
        "tradeId": str(fills[-1].id) if fills else "",
        "fee": text(-order.fee),
        "pnl": text(sum(fill.profit for fill in fills)),
        "rebate": "0",
        "isTpLimit": "false",
        "attachAlgoOrds": [attached] if order.attached else [],
        "linkedAlgoOrd": {"algoId": ""},
        **blank("feeCcy rebateCcy", "USDT"),
        **blank("attachAlgoClOrdId cancelSource cancelSourceReason pxType pxUsd pxVol"),
        **blank("stpId stpMode"),
    }

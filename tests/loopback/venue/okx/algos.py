"""OKX's conditional orders. They are listed by `ordType`, and their fills belong to a child."""

import copy

from tests.loopback.venue.books import Refused
from tests.loopback.venue.checks import check_order
from tests.loopback.venue.okx import orders
from tests.loopback.venue.okx.market import contracts, symbol_of
from tests.loopback.venue.wire import Routes, blank, text

routes = Routes()
OTHER_TYPES = ("trigger", "move_order_stop", "iceberg", "twap", "chase")


@routes.signed(
    "POST /api/v5/trade/order-algo", lambda r: "stop" if r.get("slTriggerPx") else "target"
)
def place(exchange, request):
    """`clOrdId` is not the name that a look-up goes by: only `algoClOrdId` is."""
    paired, whole = (
        request.need("ordType", ("conditional", "oco")) == "oco",
        request.get("closeFraction"),
    )
    model = orders.draft(exchange, request, sized=not whole)
    model.client_id = orders.client_id(exchange, request.params, "algoClOrdId", True)
    model.extra["clOrdId"] = request.get("clOrdId", "")
    model.tied = bool(whole) or request.flag("cxlOnClosePos")
    if whole and (whole != "1" or request.get("sz")):
        raise Refused("parameter", "closeFraction")
    if model.tied and not model.reduce_only:
        raise Refused("parameter", "reduceOnly")
    if model.tied and exchange.holding(model.symbol).sign != -model.sign:
        raise Refused("nothing_to_reduce")
    if whole and any(order.quantity is None for order in exchange.open_orders(model.symbol)):
        raise Refused("second_close")
    legs = orders.exits(request.params, model)
    if len(legs) < 1 + paired:
        raise Refused("parameter", "slTriggerPx or tpTriggerPx")
    if not paired:
        # Given both, a one-way order keeps the stop and forgets the target.
        legs, legs[0].twin = legs[:1], None
    for leg in legs:
        check_order(exchange, leg)
    for leg in legs:
        exchange.accept(leg)
    ids = {"algoId": str(legs[0].id), "algoClOrdId": model.client_id}
    return [{**ids, "clOrdId": model.extra["clOrdId"], "tag": "", **orders.DONE}]


@routes.signed("POST /api/v5/trade/amend-algos", "stop")
def amend(exchange, request):
    """The ids stay, and a refusal changes nothing."""
    order, new = _find(exchange, request, "cannot_amend"), request.params
    if not order.open or order.symbol != symbol_of(request.need("instId")):
        raise Refused("cannot_amend")
    changed = copy.copy(order)
    if new.get("newSlTriggerPx"):
        changed.trigger = request.number("newSlTriggerPx")
    if new.get("newSz"):
        size = exchange.tapes[order.symbol].terms.contract_size
        changed.quantity = request.number("newSz") * size
    check_order(exchange, changed)
    exchange.amend(order, changed.trigger, changed.quantity)
    return [{"algoId": str(order.id), "algoClOrdId": order.client_id, **orders.DONE}]


def _algos(exchange):
    return [o for o in reversed(exchange.orders) if o.conditional and orders.lead(o) is o]


def _find(exchange, request, missing):
    wanted = request.get("algoId")
    for order in _algos(exchange):
        if str(order.id) == wanted if wanted else order.client_id == request.need("algoClOrdId"):
            return order
    raise Refused(missing)


@routes.signed("GET /api/v5/trade/order-algo", "order")
def look_up(exchange, request):
    return [_described(exchange, _find(exchange, request, "not_found"))]


@routes.signed("POST /api/v5/trade/cancel-algos", "cancel")
def cancel(exchange, request):
    return orders.each(exchange, request, _cancel)


def _cancel(exchange, request):
    order = _find(exchange, request, "cannot_cancel")
    if not order.open or order.symbol != symbol_of(request.need("instId")):
        raise Refused("cannot_cancel")
    exchange.finish(order)
    return {"algoId": str(order.id), **orders.DONE}


@routes.signed("GET /api/v5/trade/orders-algo-pending", "orders")
def pending(exchange, request):
    return _listed(exchange, request, [order for order in _algos(exchange) if order.open])


@routes.signed("GET /api/v5/trade/orders-algo-history", "history")
def history(exchange, request):
    if not request.get("algoId"):
        request.need("state", ("effective", "canceled", "order_failed"))
    return _listed(exchange, request, [order for order in _algos(exchange) if not order.open])


def _listed(exchange, request, algos):
    together = ("conditional,oco", "oco,conditional")
    types = request.need("ordType", ("conditional", "oco", *together, *OTHER_TYPES)).split(",")
    rows = [row for o in algos if (row := _described(exchange, o))["ordType"] in types]
    for name in ("state", "algoId", "algoClOrdId"):
        rows = [row for row in rows if request.get(name) in (None, row[name])]
    return orders.page(request, rows, "algoId")


def _described(exchange, order):
    legs = [order, order.twin] if order.twin else [order]
    child = next((leg.child for leg in legs if leg.child), None)
    failed = any(leg.status == "rejected" for leg in legs)
    ended = "effective" if child else "order_failed" if failed else "canceled"
    return {
        **orders.common(exchange, order),
        **orders.exit_fields(legs),
        "algoId": str(order.id),
        "algoClOrdId": order.client_id,
        "clOrdId": order.extra.get("clOrdId", ""),
        "ordType": "oco" if order.twin else "conditional",
        "state": "live" if order.open else ended,
        "closeFraction": "1" if order.quantity is None else "",
        "last": text(exchange.tapes[order.symbol].price),
        "ordId": str(child.id) if child else "",
        "ordIdList": [str(child.id)] if child else [],
        "actualSide": ("sl" if child.parent.kind == "stop" else "tp") if child else "",
        "actualSz": contracts(exchange, order.symbol, child.quantity) if child else "0",
        "triggerTime": str(child.created) if child else "",
        "failCode": "51169" if failed else "",
        "attachAlgoOrds": [],
        "linkedOrd": {"ordId": ""},
        **blank("activePx actualPx amendPxOnTriggerType callbackRatio callbackSpread ordPx"),
        **blank(
            "moveTriggerPx pxLimit pxSpread pxVar szLimit timeInterval triggerPx triggerPxType"
        ),
    }

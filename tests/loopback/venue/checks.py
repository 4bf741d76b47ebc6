"""The reasons for which every venue refuses an order."""

from tests.loopback.venue.books import Refused


def check_order(exchange, order):
    tape = exchange.tapes[order.symbol]
    if not exchange.key.can_trade:
        raise Refused("permission")
    if not tape.trading:
        raise Refused("not_trading")
    if tape.barred and not order.reduce_only:
        raise Refused(tape.barred)
    if exchange.hedge_mode:
        raise Refused("position_mode")
    if order.quantity is not None:
        _check_size(tape, order)
    for leg in (order, *order.attached):
        check_prices(tape, leg)
    if not order.conditional:
        _check_account(exchange, tape, order)


def check_prices(tape, order):
    for price in (order.price, order.trigger):
        if price is not None and (price <= 0 or price % tape.terms.tick):
            raise Refused("price_precision")
    if order.conditional and order.reached(tape.mark if order.on_mark else tape.price):
        raise Refused("crossed", order)


def _check_size(tape, order):
    terms = tape.terms
    if order.quantity % terms.lot:
        raise Refused("precision")
    if order.quantity < terms.least:
        raise Refused("too_few")
    most = terms.max_market if order.price is None else terms.max_limit
    if order.quantity > most and not order.extra.get("venue_splits"):
        raise Refused("too_large")
    exempt = order.reduce_only and terms.dust_closes
    exempt |= order.extra.get("no_min_notional", False)
    if not exempt and order.quantity * (order.price or tape.mark) < terms.min_notional:
        raise Refused("too_small")


def _check_account(exchange, tape, order):
    held = exchange.holding(order.symbol)
    reducing = held.sign == -order.sign
    if order.reduce_only:
        if not reducing:
            raise Refused("nothing_to_reduce")
        waiting = exchange.open_orders(order.symbol)
        if exchange.clash and any(o.kind == "limit" and o.reduce_only for o in waiting):
            raise Refused(exchange.clash)
        return
    added = max(0, order.quantity - abs(held.size)) if reducing else order.quantity
    notional = added * (order.price or tape.mark)
    if notional / held.leverage + notional * tape.terms.fee_pct / 100 > exchange.available():
        raise Refused("margin")

"""OKX's balance, positions, settings, fills and bills. A fee that is paid is negative."""

from kestrel.domain.times import DAY
from tests.loopback.venue.books import MAINTENANCE_MARGIN, Refused
from tests.loopback.venue.okx.market import asked, contracts, named
from tests.loopback.venue.okx.orders import page
from tests.loopback.venue.wire import Routes, between, blank, text

routes = Routes()
SUBTYPES = {"liquidation": ("106", "107"), "adl": ("127", "128"), "delisting": ("113", "112")}
"""For a buy and for a sell. An ordinary trade is 1 or 2."""
DAYS_KEPT = {"/api/v5/trade/fills": 3, "/api/v5/account/bills": 7}
BILL_TYPES = {"liquidation": "5", "adl": "9", "delisting": "3"}


@routes.signed("GET /api/v5/account/config", "key")
def account_settings(exchange, request):
    key = exchange.key
    rights = ["read_only", *["withdraw"] * key.can_withdraw, *["trade"] * key.can_trade]
    row = {
        "uid": str(key.account),
        "mainUid": str(key.account) if key.master else "7000",
        "perm": ",".join(rights),
        "ip": "127.0.0.1",
        "acctLv": str(exchange.account_level),
        "posMode": "long_short_mode" if exchange.hedge_mode else "net_mode",
        "acctStpMode": "cancel_maker",
        "autoLoan": False,
        "greeksType": "PA",
        "level": "Lv1",
        **blank("ctIsoMode mgnIsoMode", "automatic"),
        **blank("roleType spotRoleType opAuth kycLv", "0"),
        **blank("traderInsts spotTraderInsts", []),
        **blank("label levelTmp spotOffsetType"),
    }
    return [row]


@routes.signed("GET /api/v5/account/balance", "balance")
def balance(exchange, request):
    profit, margin, now = exchange.open_profit(), exchange.margin(), str(exchange.now)
    equity = text(exchange.wallet + profit)
    coin = {
        "ccy": "USDT",
        **blank("eq eqUsd disEq", equity),
        **blank("availBal availEq cashBal", text(exchange.available())),
        **blank("frozenBal isoEq", text(margin + profit)),
        **blank("upl isoUpl", text(profit)),
        **blank("fixedBal ordFrozen rewardBal spotIsoBal stgyEq twap", "0"),
        **blank("borrowFroz crossLiab imr interest isoLiab liab maxLoan mgnRatio mmr uplLiab"),
        **blank("notionalLever spotInUseAmt clSpotInUseAmt maxSpotInUseAmt"),
        "uTime": now,
    }
    unused = blank("adjEq borrowFroz imr mgnRatio mmr notionalUsd ordFroz upl")
    return [{"totalEq": equity, "isoEq": coin["isoEq"], "uTime": now, "details": [coin], **unused}]


@routes.signed("GET /api/v5/account/positions", "positions")
def positions(exchange, request):
    """Asked for by name, a position that has been closed still has a row."""
    wanted = request.get("instId", "").split(",") if request.get("instId") else None
    symbols = sorted({fill.symbol for fill in exchange.fills}) if wanted else exchange.held()
    rows = [_position(exchange, symbol) for symbol in symbols]
    return [row for row in rows if not wanted or row["instId"] in wanted]


def _position(exchange, symbol):
    held, tape, hedged = exchange.holding(symbol), exchange.tapes[symbol], exchange.hedge_mode
    notional, profit = abs(held.size) * tape.mark, held.profit(tape.mark)
    amounts = {
        **blank("avgPx bePx", held.entry),
        **blank("markPx idxPx", tape.mark),
        **blank("upl uplLastPx", profit),
        **blank("uplRatio uplRatioLastPx", profit / held.margin if held.size else None),
        "last": tape.price,
        "liqPx": held.liquidation or None,
        "margin": held.margin if held.isolated else None,
        "imr": None if held.isolated else held.margin,
        "mmr": notional * MAINTENANCE_MARGIN,
        "mgnRatio": 10,
        "notionalUsd": notional,
    }
    return {
        **named(symbol),
        **{name: text(amount, "") if held.size else "" for name, amount in amounts.items()},
        "pos": contracts(exchange, symbol, abs(held.size) if hedged else held.size),
        "posSide": ("long" if held.size > 0 else "short") if hedged else "net",
        "posId": str(list(exchange.tapes).index(symbol) + 1),
        "mgnMode": "isolated" if held.isolated else "cross",
        "lever": str(held.leverage),
        "ccy": "USDT",
        "adl": "1",
        "cTime": str(held.opened),
        **blank("uTime pTime", str(held.updated)),
        "closeOrderAlgo": [],
        **blank("realizedPnl pnl fee fundingFee liqPenalty", "0"),
        **blank("availPos deltaBS deltaPA gammaBS gammaPA thetaBS thetaPA vegaBS vegaPA optVal"),
        **blank("interest usdPx liab liabCcy pendingCloseOrdLiabVal posCcy tradeId bizRefId"),
        **blank("baseBorrowed baseInterest quoteBorrowed quoteInterest bizRefType"),
        **blank("spotInUseAmt spotInUseCcy clSpotInUseAmt maxSpotInUseAmt"),
    }


@routes.signed("GET /api/v5/account/leverage-info", "settings")
def leverage(exchange, request):
    symbol, mode = asked(exchange, request).symbol, request.need("mgnMode", ("isolated", "cross"))
    lever = str(exchange.holding(symbol).leverage)
    return [{"instId": request.get("instId"), "mgnMode": mode, "posSide": "net", "lever": lever}]


@routes.signed("POST /api/v5/account/set-leverage", "configure")
def set_leverage(exchange, request):
    tape, lever = asked(exchange, request), request.number("lever")
    if not 1 <= lever <= tape.terms.max_leverage:
        raise Refused("leverage")
    request.need("mgnMode", ("isolated", "cross"))
    exchange.holding(tape.symbol).leverage = int(lever)
    return leverage(exchange, request)


@routes.signed("POST /api/v5/account/set-position-mode", "configure")
def set_position_mode(exchange, request):
    mode = request.need("posMode", ("net_mode", "long_short_mode"))
    if exchange.held() or exchange.open_orders():
        raise Refused("position_in_the_way")
    exchange.hedge_mode = mode != "net_mode"
    return [{"posMode": mode}]


@routes.signed("GET /api/v5/account/trade-fee", "settings")
def fee_rates(exchange, request):
    request.need("instType", ("SWAP",))
    taker = -next(iter(exchange.tapes.values())).terms.fee_pct / 100
    rates = blank("taker takerU", text(taker)) | blank("maker makerU", text(taker * 2 / 5))
    return [{"instType": "SWAP", "level": "Lv1", "ts": str(exchange.now), **rates}]


def _within(exchange, request, events):
    """A recent list forgets after some days, and an archive lags."""
    if request.get("instType") == "":
        raise Refused("parameter", "instType")
    days, now = DAYS_KEPT.get(request.path), exchange.now
    kept = (now - days * DAY, now) if days else (now - 90 * DAY, now - exchange.archive_lag)
    return between(between(events, *kept), request.whole("begin", 0), request.whole("end", now))


@routes.signed("GET /api/v5/trade/fills", "fills")
@routes.signed("GET /api/v5/trade/fills-history", "fills")
def fills(exchange, request):
    if "history" in request.path:
        request.need("instType")
    rows = [_fill(exchange, fill) for fill in _within(exchange, request, exchange.past_fills())]
    return page(request, [r for r in rows if request.get("ordId") in (None, r["ordId"])], "billId")


def _entry(event):
    """What a fill and a bill have in common."""
    return {
        **(named(event.symbol) if event.symbol else blank("instType instId")),
        "billId": str(event.id),
        **blank("ts fillTime", str(event.time)),
        **blank("ordId clOrdId tradeId execType tag fillIdxPx fillMarkPx"),
        **blank("fillFwdPx fillMarkVol fillPxUsd fillPxVol"),
    }


def _fill(exchange, fill):
    order = fill.order
    return {
        **_entry(fill),
        "tradeId": str(-fill.id if order.origin in SUBTYPES else fill.id),
        "ordId": str(order.id),
        "clOrdId": f"O{order.id}" if order.parent else order.client_id,
        "side": "buy" if order.sign > 0 else "sell",
        "subType": SUBTYPES.get(order.origin, ("1", "2"))[order.sign < 0],
        "posSide": "net",
        "execType": "T",
        "fillPx": text(fill.price),
        "fillSz": contracts(exchange, fill.symbol, fill.quantity),
        "fillPnl": text(fill.profit),
        "fee": text(-fill.fee),
        "feeRate": "",
        "feeCcy": "USDT",
    }


@routes.signed("GET /api/v5/account/bills", "payments")
@routes.signed("GET /api/v5/account/bills-archive", "payments")
def bills(exchange, request):
    rows = [_paid(exchange, paid) for paid in _within(exchange, request, exchange.payments)]
    rows += [_traded(exchange, fill) for fill in _within(exchange, request, exchange.past_fills())]
    return page(request, [r for r in rows if request.get("type") in (None, r["type"])], "billId")


def _bill(exchange, event, change, size):
    """What an isolated position pays in funding leaves its own margin, not the balance."""
    isolated = bool(event.symbol) and exchange.holding(event.symbol).isolated
    return {
        **_entry(event),
        "ccy": "USDT",
        "bal": text(exchange.available()),
        "balChg": "0" if isolated else text(change),
        "posBalChg": text(change) if isolated else "0",
        "mgnMode": "isolated" if isolated else "cross",
        "px": text(event.price),
        "sz": contracts(exchange, event.symbol, size) if event.symbol else text(abs(change)),
        **blank("fee pnl interest posBal", "0"),
        **blank("from to notes"),
    }


def _paid(exchange, paid):
    bill, received = _bill(exchange, paid, paid.amount, abs(paid.size)), paid.amount > 0
    if not paid.symbol:
        return {**bill, "type": paid.kind or "1", "subType": "11" if received else "12"}
    return {**bill, "type": "8", "subType": "174" if received else "173", "pnl": text(paid.amount)}


def _traded(exchange, fill):
    row = _fill(exchange, fill)
    return {
        **_bill(exchange, fill, fill.profit - fill.fee, fill.quantity),
        **{name: row[name] for name in ("ordId", "clOrdId", "tradeId", "subType", "fee")},
        "type": BILL_TYPES.get(fill.order.origin, "2"),
        "pnl": text(fill.profit),
    }

"""Bybit's unified account: balance, positions, settings and executions."""

from kestrel.domain.times import DAY, iso
from tests.loopback.venue.books import MAINTENANCE_MARGIN, Refused
from tests.loopback.venue.bybit.market import linear, page
from tests.loopback.venue.bybit.orders import described, scope, side
from tests.loopback.venue.wire import Routes, between, blank, tape_of, text, week

routes = Routes()
EXECUTIONS = {"liquidation": "BustTrade", "adl": "AdlTrade", "delisting": "Delivery"}


@routes.signed("GET /v5/user/query-api", "key")
def key_rights(exchange, request):
    key = exchange.key
    unused = "Spot Options Derivatives CopyTrading BlockTrade Exchange NFT Affiliate"
    rights = {"ContractTrade": ["Order", "Position"], "Wallet": ["Withdraw"] * key.can_withdraw}
    return {
        "id": "1",
        "apiKey": key.id,
        "readOnly": int(not key.can_trade),
        "permissions": {**blank(unused, []), **rights},
        "ips": ["127.0.0.1"],
        "type": 1,
        "deadlineDay": -2,
        "expiredAt": iso(0),
        "createdAt": iso(exchange.now - DAY),
        "unified": 0,
        "uta": 1,
        "userID": key.account,
        "isMaster": key.master,
        "parentUid": "0" if key.master else "7000",
        "vipLevel": "No VIP",
        "mktMakerLevel": "0",
        "kycLevel": "LEVEL_DEFAULT",
        **blank("inviterID affiliateID", 0),
        **blank("note secret rsaPublicKey kycRegion"),
    }


@routes.signed("GET /v5/account/info", "settings")
def account_settings(exchange, request):
    return {
        "marginMode": "ISOLATED_MARGIN" if exchange.isolated_account else "REGULAR_MARGIN",
        "unifiedMarginStatus": 5,
        "updatedTime": "0",
        "timeWindow": 0,
        "smpGroup": 0,
        "isMasterTrader": False,
        **blank("dcpStatus spotHedgingStatus", "OFF"),
    }


@routes.signed("GET /v5/account/wallet-balance", "balance")
def balance(exchange, request):
    """In isolated mode the account-wide margin figures are empty strings."""
    request.need("accountType", ("UNIFIED",))
    wallet, profit, margin = exchange.wallet, exchange.open_profit(), exchange.margin()
    coin = {
        "coin": "USDT",
        "walletBalance": text(wallet),
        "equity": text(wallet + profit),
        "usdValue": text(wallet + profit),
        "unrealisedPnl": text(profit),
        "totalPositionIM": text(margin),
        **blank("totalOrderIM totalPositionMM cumRealisedPnl locked bonus", "0"),
        **blank("accruedInterest spotHedgingQty borrowAmount", "0"),
        **blank("availableToBorrow availableToWithdraw"),
        **blank("collateralSwitch marginCollateral", True),
    }
    pooled = {
        "totalMarginBalance": text(wallet + profit),
        "totalInitialMargin": text(margin),
        "totalAvailableBalance": text(exchange.available()),
        **blank("totalMaintenanceMargin accountIMRate accountMMRate accountLTV", "0"),
    }
    account = {
        "accountType": "UNIFIED",
        "totalEquity": text(wallet + profit),
        "totalWalletBalance": text(wallet),
        "totalPerpUPL": text(profit),
        **(dict.fromkeys(pooled, "") if exchange.isolated_account else pooled),
    }
    return {"list": [{**account, "coin": [coin]}]}


@routes.signed("GET /v5/position/list", "positions")
def positions(exchange, request):
    """Asked for one symbol, it gives a row even when flat, and two in hedge mode."""
    symbol, rows = scope(exchange, request), []
    for name in [symbol] if symbol else exchange.held():
        sign = exchange.holding(name).sign
        slots = [1, 2] if symbol else [1 if sign > 0 else 2]
        rows += [
            _position(exchange, name, slot) for slot in (slots if exchange.hedge_mode else [0])
        ]
    return page(request, rows, 20, 200)


def _position(exchange, symbol, slot):
    held, mark = exchange.holding(symbol), exchange.tapes[symbol].mark
    size = abs(held.size) if slot != (2 if held.sign > 0 else 1) else 0
    own = {o.kind: o.trigger for o in exchange.open_orders(symbol) if o.quantity is None}
    amounts = {
        "positionValue": size * held.entry,
        "positionBalance": held.margin,
        "positionIM": held.margin,
        "positionMM": size * held.entry * MAINTENANCE_MARGIN,
        "liqPrice": held.liquidation or None,
        "unrealisedPnl": held.profit(mark),
        "stopLoss": own.get("stop"),
        "takeProfit": own.get("target"),
    }
    return {
        "symbol": symbol,
        "positionIdx": slot,
        "side": side(held.sign) if size else "",
        "size": text(size),
        "avgPrice": text(held.entry),
        "markPrice": text(mark),
        "leverage": str(held.leverage),
        **{name: text(amount, "") if size else "" for name, amount in amounts.items()},
        "positionStatus": "Normal",
        "tpslMode": "Full",
        "isReduceOnly": False,
        "createdTime": str(held.opened),
        "updatedTime": str(held.updated),
        **blank("riskId seq", 1),
        **blank("tradeMode autoAddMargin adlRankIndicator", 0),
        **blank("riskLimitValue trailingStop curRealisedPnl cumRealisedPnl", "0"),
        **blank("bustPrice mmrSysUpdateTime leverageSysUpdatedTime sessionAvgPrice"),
    }


@routes.signed("POST /v5/position/set-leverage", "configure")
def set_leverage(exchange, request):
    linear(request)
    tape, leverage = tape_of(exchange, request.need("symbol")), request.number("buyLeverage")
    if leverage != request.number("sellLeverage") or not 1 <= leverage <= tape.terms.max_leverage:
        raise Refused("leverage")
    if leverage == exchange.holding(tape.symbol).leverage:
        raise Refused("same_leverage")
    exchange.holding(tape.symbol).leverage = int(leverage)
    return {}


@routes.signed("POST /v5/account/set-margin-mode", "configure")
def set_margin_mode(exchange, request):
    mode = request.need("setMarginMode", ("ISOLATED_MARGIN", "REGULAR_MARGIN"))
    if exchange.margin_obstacles:
        raise Refused("margin_mode")
    exchange.isolated_account = mode == "ISOLATED_MARGIN"
    return {"reasons": []}


@routes.signed("POST /v5/position/switch-mode", "configure")
def set_position_mode(exchange, request):
    hedged = request.whole("mode") == 3
    if hedged == exchange.hedge_mode:
        raise Refused("same_position_mode")
    if exchange.held() or exchange.open_orders():
        raise Refused("position_in_the_way")
    exchange.hedge_mode = hedged
    return {}


@routes.signed(
    "GET /v5/execution/list", lambda r: "payments" if r.get("execType") == "Funding" else "fills"
)
def executions(exchange, request):
    """With no `execType`, forced closes and funding are mixed in with the trades."""
    linear(request)
    span = week(exchange, request)
    rows = [_trade(exchange, fill) for fill in between(exchange.past_fills(), *span)]
    rows += [_funding(paid) for paid in between(exchange.payments, *span) if paid.symbol]
    for name in ("symbol", "orderId", "orderLinkId", "execType"):
        rows = [row for row in rows if request.get(name) in (None, row[name])]
    return page(request, sorted(rows, key=lambda row: -row["seq"]), 50, 100)


def _execution(event, quantity, fee):
    return {
        "symbol": event.symbol,
        "execId": f"exec-{event.id}",
        "seq": event.id,
        "execTime": str(event.time),
        "execPrice": text(event.price),
        "markPrice": text(event.price),
        "execQty": text(quantity),
        "execValue": text(quantity * event.price),
        "execFee": text(fee),
        "feeCurrency": "USDT",
        "isMaker": False,
        **blank("orderPrice orderQty leavesQty closedSize", "0"),
        **blank("orderLinkId underlyingPrice indexPrice tradeIv markIv blockTradeId createType"),
    }


def _trade(exchange, fill):
    order = described(exchange, fill.order.parent or fill.order)
    fee, coin = exchange.fee_shown(fill)
    same = ("orderId", "orderLinkId", "side", "orderType", "stopOrderType", "createType")
    return {
        **_execution(fill, fill.quantity, fee),
        "feeCurrency": coin,
        **{name: order[name] for name in same},
        "orderQty": order["qty"],
        "execType": EXECUTIONS.get(fill.order.origin, "Trade"),
        "closedSize": text(fill.closed),
        "feeRate": text(exchange.tapes[fill.symbol].terms.fee_pct / 100),
    }


def _funding(paid):
    return {
        **_execution(paid, abs(paid.size), -paid.amount),
        "orderId": f"funding-{paid.id}",
        "side": side(paid.size),
        "execType": paid.kind or "Funding",
        "feeRate": text(paid.rate),
        **blank("orderType stopOrderType", "UNKNOWN"),
    }


@routes.signed("GET /v5/account/transaction-log", "payments")
def transaction_log(exchange, request):
    """Trades and funding are mixed in with transfers, which belong to no category."""
    lines = [(fill, "TRADE", fill.profit - fill.fee) for fill in exchange.past_fills()]
    for paid in exchange.payments:
        moved = "TRANSFER_IN" if paid.amount > 0 else "TRANSFER_OUT"
        lines.append((paid, paid.kind or ("SETTLEMENT" if paid.symbol else moved), paid.amount))
    lines = between(lines, *week(exchange, request), lambda line: line[0].time)
    rows = [
        {
            "id": str(event.id),
            "type": kind,
            "currency": "USDT",
            "transactionTime": str(event.time),
            "symbol": event.symbol,
            "category": "linear" if event.symbol else "",
            **blank("change cashFlow", text(change)),
            **blank("funding fee"),
        }
        for event, kind, change in sorted(lines, key=lambda line: -line[0].id)
        if event.symbol or not request.get("category")
    ]
    return page(
        request, [row for row in rows if request.get("type") in (None, row["type"])], 20, 50
    )


@routes.signed("GET /v5/position/closed-pnl", "history")
def closed_profit(exchange, request):
    linear(request)
    fills = between(exchange.past_fills(), *week(exchange, request))
    closes = {}
    for fill in reversed(fills):
        if fill.closed and request.get("symbol") in (None, fill.symbol):
            closes.setdefault(fill.order, []).append(fill)
    return page(request, [_closed(exchange, parts) for parts in closes.values()], 50, 100)


def _closed(exchange, fills):
    last, size = _trade(exchange, fills[0]), sum(fill.closed for fill in fills)
    value, entry = sum(fill.closed * fill.price for fill in fills), fills[0].entry
    return {
        **{name: last[name] for name in ("symbol", "orderId", "side", "orderType", "execType")},
        "qty": last["orderQty"],
        "orderPrice": last["execPrice"],
        "leverage": str(exchange.holding(last["symbol"]).leverage),
        "closedSize": text(size),
        "avgEntryPrice": text(entry),
        "cumEntryValue": text(entry * size),
        "avgExitPrice": text(value / size),
        "cumExitValue": text(value),
        "closedPnl": text(sum(fill.profit - fill.fee for fill in fills)),
        "fillCount": str(len(fills)),
        **blank("createdTime updatedTime", last["execTime"]),
    }

"""Binance's balance, positions, settings and account history."""

from kestrel.domain.times import DAY
from tests.loopback.venue.books import MAINTENANCE_MARGIN, Refused
from tests.loopback.venue.wire import Routes, between, listed, tape_of, text, week

routes = Routes()
DONE = {"code": 200, "msg": "success"}
CAP = 10**9


@routes.signed("GET /fapi/v3/account", "balance", 5)
def account(exchange, request):
    wallet, profit, margin = exchange.wallet, exchange.open_profit(), exchange.margin()
    sums = {
        "InitialMargin": margin,
        "MaintMargin": 0,
        "WalletBalance": wallet,
        "UnrealizedProfit": profit,
        "MarginBalance": wallet + profit,
        "PositionInitialMargin": margin,
        "OpenOrderInitialMargin": 0,
        "CrossWalletBalance": wallet - margin,
        "CrossUnPnl": 0,
    }
    free = dict.fromkeys(("availableBalance", "maxWithdrawAmount"), text(exchange.available()))
    asset = {name[0].lower() + name[1:]: text(value) for name, value in sums.items()}
    kept = "symbol positionSide positionAmt isolatedMargin notional isolatedWallet initialMargin"
    return {
        **{f"total{name}": text(value) for name, value in sums.items()},
        **free,
        "assets": [{"asset": "USDT", **asset, **free, "updateTime": exchange.now}],
        "positions": [
            {name: row[name] for name in (*kept.split(), "maintMargin", "updateTime")}
            | {"unrealizedProfit": row["unRealizedProfit"]}
            for row in positions(exchange, request)
        ],
    }


@routes.signed("GET /fapi/v3/positionRisk", "positions", 5)
def positions(exchange, request):
    """A flat symbol has a row too, while it has open orders."""
    symbols = {*exchange.held(), *(order.symbol for order in exchange.open_orders())}
    if symbol := request.get("symbol"):
        symbols &= {tape_of(exchange, symbol).symbol}
    return [_position(exchange, symbol) for symbol in sorted(symbols)]


def _position(exchange, symbol):
    held, mark = exchange.holding(symbol), exchange.tapes[symbol].mark
    side = ("LONG" if held.size > 0 else "SHORT") if exchange.hedge_mode else "BOTH"
    return {
        "symbol": symbol,
        "positionSide": side,
        "positionAmt": text(held.size),
        "entryPrice": text(held.entry),
        "breakEvenPrice": text(held.entry),
        "markPrice": text(mark),
        "unRealizedProfit": text(held.profit(mark)),
        "liquidationPrice": text(held.liquidation),
        "isolatedMargin": text(held.margin + held.profit(mark) if held.isolated else 0),
        "isolatedWallet": text(held.margin if held.isolated else 0),
        "notional": text(held.size * mark),
        "marginAsset": "USDT",
        "initialMargin": text(held.margin),
        "maintMargin": text(abs(held.size) * mark * MAINTENANCE_MARGIN),
        "positionInitialMargin": text(held.margin),
        "openOrderInitialMargin": "0",
        "adl": 1,
        "bidNotional": "0",
        "askNotional": "0",
        "updateTime": held.updated,
    }


@routes.signed("GET /fapi/v1/leverageBracket", "settings")
def brackets(exchange, request):
    tier = {"bracket": 1, "notionalCap": CAP, "notionalFloor": 0, "cum": 0}
    tier["maintMarginRatio"] = float(MAINTENANCE_MARGIN)
    return [
        {
            "symbol": tape.symbol,
            "notionalCoef": 1.0,
            "brackets": [{**tier, "initialLeverage": tape.terms.max_leverage}],
        }
        for tape in listed(exchange)
        if request.get("symbol") in (None, tape.symbol)
    ]


@routes.signed("GET /fapi/v1/symbolConfig", "settings", 5)
def symbol_settings(exchange, request):
    return [
        {
            "symbol": tape.symbol,
            "marginType": "ISOLATED" if exchange.holding(tape.symbol).isolated else "CROSSED",
            "isAutoAddMargin": "false",
            "leverage": exchange.holding(tape.symbol).leverage,
            "maxNotionalValue": str(CAP),
        }
        for tape in listed(exchange)
        if request.get("symbol") in (None, tape.symbol)
    ]


@routes.signed("GET /fapi/v1/accountConfig", "settings", 5)
def account_settings(exchange, request):
    """`canWithdraw` speaks of the account, and says nothing about the key."""
    able = dict.fromkeys(("canTrade", "canDeposit", "canWithdraw"), True)
    modes = {"dualSidePosition": exchange.hedge_mode, "multiAssetsMargin": False}
    return {"feeTier": 0, **able, **modes, "updateTime": 0, "tradeGroupId": -1}


@routes.signed("GET /fapi/v3/balance", "balance", 5)
@routes.signed("GET /fapi/v2/balance", "balance", 5)
def balances(exchange, request):
    asset = account(exchange, request)["assets"][0]
    kept = "asset crossWalletBalance crossUnPnl availableBalance maxWithdrawAmount updateTime"
    own = {"accountAlias": f"alias{exchange.key.account}", "balance": asset["walletBalance"]}
    return [{**own, "marginAvailable": True, **{name: asset[name] for name in kept.split()}}]


@routes.signed("GET /fapi/v1/positionSide/dual", "settings", 30)
def position_mode(exchange, request):
    return {"dualSidePosition": exchange.hedge_mode}


@routes.signed("POST /fapi/v1/positionSide/dual", "configure")
def set_position_mode(exchange, request):
    if request.flag("dualSidePosition") == exchange.hedge_mode:
        raise Refused("same_position_mode")
    if exchange.open_orders():
        raise Refused("orders_in_the_way")
    if exchange.held():
        raise Refused(-4068)
    exchange.hedge_mode = not exchange.hedge_mode
    return DONE


@routes.signed("POST /fapi/v1/marginType", "configure")
def set_margin_mode(exchange, request):
    symbol = tape_of(exchange, request.need("symbol")).symbol
    held = exchange.holding(symbol)
    isolated = request.need("marginType", ("ISOLATED", "CROSSED")) == "ISOLATED"
    if isolated == held.isolated:
        raise Refused("same_margin_mode")
    if held.size:
        raise Refused("position_in_the_way")
    if exchange.open_orders(symbol):
        raise Refused(-4047)
    held.isolated = isolated
    return DONE


@routes.signed("POST /fapi/v1/leverage", "configure")
def set_leverage(exchange, request):
    tape, leverage = tape_of(exchange, request.need("symbol")), request.whole("leverage", 0)
    if not 1 <= leverage <= tape.terms.max_leverage:
        raise Refused("leverage")
    if leverage > (exchange.leverage_cap or leverage):
        raise Refused("leverage_cap")
    exchange.holding(tape.symbol).leverage = leverage
    return {"symbol": tape.symbol, "leverage": leverage, "maxNotionalValue": str(CAP)}


@routes.signed("GET /sapi/v1/account/apiRestrictions", "key", 0)
def key_rights(exchange, request):
    return {
        "ipRestrict": True,
        "createTime": exchange.now - DAY,
        "enableReading": True,
        "enableFutures": exchange.key.can_trade,
        "enableWithdrawals": exchange.key.can_withdraw,
        "enableInternalTransfer": False,
        "permitsUniversalTransfer": False,
        "enableMargin": False,
        "enableSpotAndMarginTrading": False,
    }


@routes.signed("GET /fapi/v1/userTrades", "fills", 5)
def fills(exchange, request):
    symbol, first = request.need("symbol"), request.whole("fromId")
    if symbol not in exchange.tapes:
        raise Refused("symbol")
    rows = [fill for fill in exchange.past_fills() if fill.symbol == symbol]
    if first is not None and (request.get("startTime") or request.get("endTime")):
        raise Refused("unwanted", "fromId")
    if order := request.whole("orderId"):
        rows = [fill for fill in rows if fill.order.id == order]
    if first is None:
        rows = between(rows, *week(exchange, request))
    rows = [fill for fill in rows if fill.id >= (first or 0)]
    limit = request.limit(500, 1000, strict=True)
    from_start = first is not None or request.get("startTime")
    return [_fill(exchange, fill) for fill in (rows[:limit] if from_start else rows[-limit:])]


def _fill(exchange, fill):
    fee, coin = exchange.fee_shown(fill)
    return {
        "symbol": fill.symbol,
        "id": fill.id,
        "orderId": fill.order.id,
        "side": "BUY" if fill.order.sign > 0 else "SELL",
        "buyer": fill.order.sign > 0,
        "maker": False,
        "positionSide": "BOTH",
        "price": text(fill.price),
        "qty": text(fill.quantity),
        "quoteQty": text(fill.quantity * fill.price),
        "realizedPnl": text(fill.profit),
        "commission": text(fee),
        "commissionAsset": coin,
        "time": fill.time,
    }


@routes.signed("GET /fapi/v1/income", "payments", 30)
def income(exchange, request):
    lines = [
        (p, p.kind or ("FUNDING_FEE" if p.symbol else "TRANSFER"), p.amount)
        for p in exchange.payments
    ]
    for fill in exchange.past_fills():
        lines += [(fill, "COMMISSION", -fill.fee), (fill, "REALIZED_PNL", fill.profit)]
    since = request.whole("startTime", exchange.now - 7 * DAY)
    rows = [
        {
            "symbol": source.symbol,
            "incomeType": kind,
            "income": text(amount),
            "asset": "USDT",
            "info": kind,
            "time": source.time,
            "tranId": source.id,
            "tradeId": str(source.id) if hasattr(source, "order") else "",
        }
        for source, kind, amount in sorted(lines, key=lambda line: (line[0].time, line[0].id))
        if amount
        and request.get("incomeType") in (None, kind)
        and request.get("symbol") in (None, source.symbol)
        and since <= source.time <= request.whole("endTime", exchange.now)
    ]
    limit = request.limit(100, 1000, strict=True)
    return rows[(request.whole("page", 1) - 1) * limit :][:limit]

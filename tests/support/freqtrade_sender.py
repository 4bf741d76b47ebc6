"""Runs in freqtrade's environment, with its settings as the argument. For each line of input, the
bot's own code makes that event's message about a short, and its webhook sends it.
"""

import json
import sys
from datetime import datetime
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

from freqtrade.enums import TradingMode
from freqtrade.freqtradebot import FreqtradeBot
from freqtrade.persistence import Order, Trade
from freqtrade.rpc.webhook import Webhook

config = json.loads(sys.argv[1]) | {"stake_currency": "USDT"}
exchange = SimpleNamespace(
    get_rate=lambda *_, **__: 46.0,
    get_pair_base_currency=lambda pair: pair.partition("/")[0],
    get_pair_quote_currency=lambda _: "USDT",
)
bot = SimpleNamespace(config=config, exchange=exchange, rpc=Webhook(None, config))
terms = {"amount": 2.0, "stake_amount": 92.0, "open_rate": 46.0, "fee_open": 0, "fee_close": 0}
terms |= {"exchange": "binance", "trading_mode": TradingMode.FUTURES, "leverage": 1.0}
order, trades = Order(price=46.0, amount=2.0, filled=1.0), {}
bot.strategy = SimpleNamespace(order_types={"entry": "limit"})
bot.wallets, bot.update_trade_state, Trade.delete = Mock(), Mock(), Mock()
bot._notify_enter_cancel = partial(FreqtradeBot._notify_enter_cancel, bot)


def cancel(trade, filled, replacing=False):
    """freqtrade itself decides whether the trade goes on, and words the reason."""
    shown = {"status": "canceled", "filled": filled}
    FreqtradeBot.handle_cancel_enter(bot, trade, shown, Order(order_id="1"), "", replacing)


for line in sys.stdin:
    event, number, pair, time = json.loads(line)
    now = datetime.fromisoformat(time).replace(tzinfo=None)
    new = Trade(id=number, pair=pair, is_short=True, is_open=True, open_date=now, **terms)
    trade = trades.setdefault(number, new)
    if event == "entry":
        FreqtradeBot._notify_enter(bot, trade, order, "market")
    elif event == "cancel":
        cancel(trade, filled=0)
    elif event == "part filled":
        cancel(trade, filled=1)
    elif event == "replace":
        cancel(trade, filled=0, replacing=True)
    elif event == "no addition":
        trade.orders.append(
            Order(ft_order_side="sell", filled=2.0, status="closed", ft_is_open=False)
        )
        cancel(trade, filled=0)
    elif event == "partial":
        FreqtradeBot._notify_exit(bot, trade, "market", fill=True, sub_trade=True, order=order)
    else:
        trade.is_open, trade.close_rate, trade.close_date = False, 45.0, now
        FreqtradeBot._notify_exit(bot, trade, "market", fill=True)
    print("sent", flush=True)

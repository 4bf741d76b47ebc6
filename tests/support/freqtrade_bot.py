"""Runs in freqtrade's environment. As a script it is `freqtrade`, held to this machine. As a
strategy it does what the test writes in orders.json, and has callbacks of its own.
"""

import json
import sys
from pathlib import Path

from freqtrade.strategy import IntParameter, IStrategy


class Steered(IStrategy):
    timeframe, can_short, stoploss, minimal_roi = "4h", True, -0.3, {}
    process_only_new_candles, position_adjustment_enable, use_custom_stoploss = False, True, True
    stake = IntParameter(1, 1000, default=1, space="buy")
    """Hyperopt's file, beside this one, makes it 800."""

    def bot_loop_start(self, **_):
        folder = Path(self.config["user_data_dir"])
        self.orders = json.loads((folder / "orders.json").read_text())
        with (folder / "loops").open("a") as loops:
            loops.write(".")

    def populate_indicators(self, df, metadata):
        return df

    def populate_entry_trend(self, df, metadata):
        order = self.orders.get(metadata["pair"].partition("/")[0])
        return df.assign(enter_long=order == "long", enter_short=order == "short")

    def populate_exit_trend(self, df, metadata):
        leave = self.orders.get(metadata["pair"].partition("/")[0]) == "exit"
        return df.assign(exit_long=leave, exit_short=leave)

    def leverage(self, **_):
        return 3

    def custom_stake_amount(self, **_):
        return self.stake.value

    def confirm_trade_entry(self, pair, **_):
        return not pair.startswith("LTC/")

    def adjust_trade_position(self, trade, **_):
        order = self.orders.get(trade.base_currency)
        if (
            trade.has_open_orders
            or trade.nr_of_successful_entries + trade.nr_of_successful_exits > 1
        ):
            return -trade.stake_amount if order == "rest" and not trade.has_open_orders else None
        first = trade.select_filled_orders(trade.entry_side)[0].stake_amount_filled
        return {"add": (500, "more"), "double": first, "trim": -500, "most": -700}.get(order)

    def custom_entry_price(self, trade, proposed_rate, side, **_):
        """A first limit order rests until the price comes to it."""
        away = 0.01 * (self.order_types["entry"] == "limit" and not trade)
        return proposed_rate * (1 + away if side == "short" else 1 - away)

    def custom_stoploss(self, pair, trade, current_time, current_rate, current_profit, after_fill):
        """Back to its full width after each fill."""
        return self.stoploss if after_fill else None


def stay_here(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host != "127.0.0.1":
            raise OSError(f"the test allows no connection to {host}")


if __name__ == "__main__":
    from freqtrade.main import main

    sys.addaudithook(stay_here)
    main(sys.argv[1:])

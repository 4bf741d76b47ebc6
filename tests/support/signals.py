"""A daemon that trades outside signals alone, and the messages that the manual says to send it."""

import json
import re
import socket
from dataclasses import replace

import httpx

from kestrel.config.home import DEFAULTS
from kestrel.domain.times import MINUTE, iso
from tests.support.daemon import Rig, small_market
from tests.support.inbox import free_port
from tests.support.playbooks import turn_off_built_in

SECRET = "the-webhook-secret-0123456789"
MINE = "my_strategy"


def pasted(page):
    """The first JSON block of a page under docs/guide, with the secret filled in."""
    text = (DEFAULTS / f"docs/guide/{page}.md").read_text(encoding="utf-8")
    return re.search(r"```json\n(.*?)```", text, re.DOTALL)[1].replace("YOUR_SECRET", SECRET)


def tradingview(symbol, action, previous, position, time):
    """The manual's alert, as TradingView renders it."""
    values = {
        "ticker": f"{symbol}.P",
        "strategy.order.action": action,
        "strategy.prev_market_position": previous,
        "strategy.market_position": position,
        "timenow": iso(time - time % 1000),
    }
    return re.sub(r"\{\{(.*?)\}\}", lambda match: values[match[1]], pasted("tradingview"))


def list_strategies(rules, **strategies):
    """One that names no take-profit has a stop-loss of 2 ATRs, and a take-profit at 2 R."""
    usual = {"stop_atr": 2, "reward_ratio": 2}
    strategies = {n: own if "target" in own else usual | own for n, own in strategies.items()}
    (rules / "signals.yaml").write_text(f"strategies: {json.dumps(strategies)}\n")


class SignalRig(Rig):
    """Its coins have the same candles. Its clock starts a minute after a close at which the rubric
    likes a short.
    """

    def __init__(self, root, coins=("ONEUSDT", "TWOUSDT"), **settings):
        self.port = free_port()
        twins = [replace(small_market()[1], symbol=symbol) for symbol in coins]
        webhook = {"mode": "testnet", "webhook__port": self.port, "webhook__secret": SECRET}
        super().__init__(root, histories=twins, **webhook | settings)
        self.venue.advance_to(self.setups[0].time + MINUTE)
        self.url = f"http://127.0.0.1:{self.port}/signal"
        self.http = self._stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        turn_off_built_in(self.home.rules)
        list_strategies(self.home.rules, **{MINE: {}, "other": {}})

    def start(self, *, wait=True, **how):
        super().start(wait=wait, **how)
        if wait:
            self.until(self._listens, "the webhook to listen")
        return self

    def post(self, body):
        return self.http.post(self.url, content=body)

    def send(self, symbol, action, strategy=MINE, **fields):
        """The webhook's answer."""
        sent = {"secret": SECRET, "strategy": strategy, "symbol": symbol, "action": action}
        return self.post(json.dumps(sent | fields)).json()

    def signals(self):
        return json.loads(self.kestrel("signal", "list", "--json", "--last", 1000).stdout)

    def fates(self):
        """Once none is waiting: each signal's refusal, or limit, or outcome, or status."""

        def settled():
            signals = self.signals()
            return all(signal["status"] != "waiting" for signal in signals) and signals

        return [_fate(signal) for signal in self.until(settled, "every signal to be settled")]

    def until_protected(self, symbol):
        self.until(lambda: self.venue.stops(symbol), f"a stop-loss on {symbol}")

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def _fate(signal):
    decided = " ".join(each["limit"] or each["outcome"] for each in signal["decisions"])
    return signal["reason"] or decided or signal["status"]

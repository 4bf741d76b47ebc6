"""A broker on the loopback venue, through real ccxt, with a store that a test can read."""

import re
from contextlib import aclosing
from dataclasses import replace
from decimal import Decimal

from kestrel.domain.setup import Side
from kestrel.domain.times import HOUR, SECOND
from kestrel.domain.trade import Adjustment, AdjustmentCause, OrderPlan, Tally, Trade, TradeState
from kestrel.exchanges.connect import open_exchange
from kestrel.exchanges.settings import ExchangeSettings
from kestrel.execution.broker import ExchangeBroker
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.execution.orders import OrderTiming
from kestrel.execution.runner import BrokerParts
from tests.support.alerts import KeptAlerts

BTC, ETH = "BTCUSDT", "ETHUSDT"
AT_ONCE = OrderTiming(pause=0, patience=60, sweep=0, blind=1e9)
"""The guard goes by real time, and has tests of its own."""


def settings_for(venue, name, **changes):
    keys = {"api_key": venue.key.id, "secret": venue.key.secret, "password": venue.key.passphrase}
    return ExchangeSettings(**{"id": name, "base_url": venue.url} | keys | changes)


class KeptTrades:
    """Unlike the journal, it fails a test that books a trade twice."""

    def __init__(self):
        self.trades, self.closed, self.writable = {}, [], True

    def live_trades(self):
        return [trade for trade in self.trades.values() if not trade.state.final]

    def provisional_trades(self):
        return [trade for trade in self.trades.values() if trade.provisional]

    def save(self):
        return self.writable

    def tally(self):
        tally = Tally()
        for trade in self.closed:
            tally = tally.after(trade)
        return tally

    def save_trade(self, trade):
        before = self.trades[trade.decision_id]
        assert before.may_become(trade.state)
        self.trades[trade.decision_id] = trade
        if trade.state is TradeState.CLOSED:
            self.closed = [each for each in self.closed if each is not before] + [trade]


class Rig:
    """Prices start at 100. The usual intent buys 2, with its stop at 95 and its target at 110."""

    def __init__(self, venue, name):
        self.venue, self.name, self.timing = venue, name, AT_ONCE
        self.store, self.switch, self.alerts = KeptTrades(), HaltSwitch(own=True), KeptAlerts()
        self.client = self.broker = None

    async def start(self, timeout=30):
        """Also a restart: nothing is kept but the store and the switch."""
        await self.stop()
        self.client = self.open(timeout)
        self.broker = self.broker_on(self.client, self.store, self.timing)

    def broker_on(self, client, store, timing, clock=None):
        """Its waits go by the venue's clock, which a test can step."""
        parts = client, clock or self.venue, store, self.switch, self.alerts, timing
        return ExchangeBroker(BrokerParts(*parts, steady=lambda: self.venue.now() / SECOND - 1.7e9))

    async def stop(self):
        if self.client:
            await self.broker.aclose()
            await self.client.aclose()

    def open(self, timeout=30, testnet=False, **changes):
        settings = settings_for(self.venue, self.name, **changes)
        return open_exchange(settings, testnet, timeout=timeout, paced=False)

    def intent(self, symbol=BTC, side=Side.LONG, quantity=2, price=100, stop=None, target=None):
        stop, target = stop or price - 5 * side.sign, target or price + 10 * side.sign
        numbers = (Decimal(str(number)) for number in (quantity, price, stop, target))
        now = self.venue.now()
        plan = OrderPlan(symbol, side, *numbers, leverage=3, close_by=now + 48 * HOUR)
        trade = Trade(f"{symbol}-{len(self.store.trades)}", now, plan)
        self.store.trades[trade.decision_id] = trade
        return trade

    async def enter(self, *args, **options):
        return await self.broker.enter(self.intent(*args, **options))

    async def run(self, seconds=3, times=1):
        for _ in range(times):
            self.venue.advance(round(seconds * SECOND))
            await self.broker.reconcile()

    async def move(self, stop=None, sell=None, symbol=BTC, times=2, cause=AdjustmentCause.PARTIAL):
        """Tighten the stop, or take a quantity off."""
        trade, price = self.trade(symbol), self.venue.tapes[symbol].mark
        move = Adjustment(self.venue.now(), cause, price)
        if stop:
            move = replace(move, stop=Decimal(str(stop)))
        if sell:
            move = replace(move, size=trade.held - Decimal(str(sell)), quantity=Decimal(str(sell)))
        self.broker.adjust(trade, move)
        await self.run(times=times)

    async def flatten(self, trades, symbol=None, pause=0):
        """As another process would, that knows only these trades."""
        store, timing = KeptTrades(), replace(AT_ONCE, pause=pause)
        store.trades = {trade.decision_id: trade for trade in trades or ()}
        parts = BrokerParts(
            client := self.open(), self.venue, store, self.switch, self.alerts, timing
        )
        # A second passes at each look.
        parts = replace(parts, steady=lambda: len(self.venue.requests("positions")))
        async with aclosing(client), aclosing(ExchangeBroker(parts)) as broker:
            return await broker.flatten(symbol)

    async def enter_needing_a_stop(self, **options):
        """With a fill that leaves Kestrel to place the stop, on venues that attach one too."""
        self.venue.inject("watch", "entry", after=self.cancel_stops)
        return await self.enter(**options)

    def cancel_stops(self):
        for stop in self.venue.stops():
            self.venue.cancel(stop)

    def trade(self, symbol=BTC):
        return [trade for trade in self.store.trades.values() if trade.plan.symbol == symbol][-1]

    def stops(self, symbol=BTC):
        """Each as its trigger and the quantity that it would close."""
        held = abs(self.venue.position(symbol))
        return [(stop.trigger, stop.quantity or held) for stop in self.venue.stops(symbol)]

    def accepted(self, action, symbol=None):
        return [request for request in self.venue.requests(action, symbol) if not request.refused]

    def clean(self, symbol=BTC):
        return not self.venue.position(symbol) and not self.venue.open_orders(symbol)

    def told(self, words):
        return [message for message in self.alerts.told if words in message]

    def earned(self):
        """By the venue's own wallet."""
        return self.venue.exchange.wallet - 10_000


def looks_up_a_stop(request):
    at_market = any(re.fullmatch("kst.{20}[euomk][0-9]+", str(v)) for v in request.params.values())
    return request.action == "order" and not (at_market or request.path.endswith("/order"))

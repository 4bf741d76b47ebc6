"""Failures that users of other bots have reported, on the market's side, through real ccxt."""

from dataclasses import replace
from decimal import Decimal
from functools import cache

import numpy as np
import pytest

from kestrel.domain.context import NoteKind
from kestrel.domain.decision import Flinch
from kestrel.domain.engine_state import EngineState
from kestrel.domain.errors import ExchangeError, InputError
from kestrel.domain.market import History
from kestrel.domain.times import HOUR, MINUTE, SECOND, parse_time
from kestrel.domain.trade import Exit
from kestrel.market.synthetic import START, synthetic_market
from kestrel.rules.account_state import account_state_for
from kestrel.rules.sizing import plan_order
from kestrel.scanner.scan import Scanner
from tests.loopback.venue import VENUES, LoopbackVenue, steady
from tests.support.builders import BAR, T0, a_history, a_setup, shipped_book
from tests.support.playbooks import scan
from tests.support.trading import Site, market_of, until

BTC, ETH = "BTCUSDT", "ETHUSDT"

pytestmark = pytest.mark.parametrize("exchange", VENUES)


@pytest.fixture
async def venue():
    histories = [a_history(symbol, [(100, 100, 100, 100)] * 30) for symbol in (BTC, ETH)]
    async with LoopbackVenue(histories, start=T0 + 10 * BAR + 3 * SECOND, check_rate=False) as v:
        yield v


async def test_17_shib_is_refused_at_the_start_with_its_near_match_named(tmp_path, exchange):
    async with LoopbackVenue([steady("1000SHIBUSDT", 0.017), steady(BTC, 100)]) as venue:
        site = Site(tmp_path, venue, exchange)
        site.set(universe__symbols='["BTC", "SHIB"]')
        with pytest.raises(InputError, match="not list SHIBUSDT, but it lists 1000SHIBUSDT"):
            await site.hold()
        assert not venue.requests("candles")


async def test_17_a_stop_that_is_1000_times_off_is_refused(tmp_path, exchange):
    shib, limits = "1000SHIBUSDT", shipped_book().limits
    async with LoopbackVenue([steady(shib, 0.017)]) as venue:
        venue.advance(3 * SECOND)
        async with Site(tmp_path, venue, exchange).open() as trading:
            await trading.advance()
            account, quote = await trading.broker.account(), await trading.market.quote(shib)

            def plan(*prices):
                levels = zip(("entry", "stop", "target"), map(Decimal, prices), strict=True)
                setup = a_setup(shib, time=quote.time, **dict(levels))
                standing = account_state_for(setup, account, EngineState(), False, quote.time)
                terms = trading.market.instrument(shib)
                return plan_order(limits, setup, Flinch(), standing, quote, terms)

            assert plan("0.017", "0.016", "0.019").stop == Decimal("0.016")
            assert plan("0.017", "0.000016", "0.019") == "liquidation"
            assert plan("0.000017", "0.000016", "0.000019") == "entry_drift"


async def test_21_a_delisted_symbol_in_the_fixed_list_blocks_no_restart(tmp_path, venue, exchange):
    site = Site(tmp_path, venue, exchange)
    site.set(universe__symbols=f'["{BTC}", "{ETH}"]')
    await site.hold(ETH)
    venue.delist(ETH)
    venue.advance(BAR)
    async with site.open() as trading:
        assert await trading.advance() == [BTC]
        assert "does not list ETHUSDT" in trading.alerts.faults["unlisted ETHUSDT"]

        async def settled():
            venue.advance(MINUTE)
            await trading.advance()
            return not trading.journal.live_trades()

        await until(settled)
    assert site.trades[ETH].exit_price >= 95
    async with site.open() as trading:
        assert await trading.advance() == [BTC]


async def test_21_a_delisting_is_noted_and_then_stops_no_other_symbol(tmp_path, venue, exchange):
    venue.tapes[ETH].delists, notes = venue.now() + HOUR, []
    async with Site(tmp_path, venue, exchange, "paper").open(notes.append) as trading:
        await trading.advance()
        assert [(note.symbol, note.kind) for note in notes] == [(ETH, NoteKind.DELISTING)]
        await trading.buy(ETH)
        venue.set_price(ETH, 0)
        with pytest.raises(ExchangeError):
            await trading.market.quote(ETH)
        venue.delist(ETH)
        venue.advance(HOUR)
        assert await trading.advance() == [BTC]
        assert (await trading.broker.account()).positions[0].mark == 100
        await trading.broker.close(ETH, Exit.OPERATOR)
        assert 9_999 < (await trading.broker.account()).equity < 10_000


@pytest.mark.parametrize("mode", ["testnet", "live"])
async def test_23_a_hedge_mode_with_a_position_is_refused_with_the_reason(
    tmp_path, venue, exchange, mode
):
    venue.trade(BTC, 1)
    venue.exchange.hedge_mode = True
    with pytest.raises(InputError, match=r"hedge mode.*one-way mode"):
        await Site(tmp_path, venue, exchange, mode).hold()
    assert not venue.requests(("place", "configure", "cancel"))


@pytest.mark.parametrize(
    ("ends_with", "acts"), [("10:00", True), ("09:00", True), ("08:00", False)]
)
async def test_25_at_two_seconds_past_ten_only_the_nine_oclock_candle_is_acted_on_once(
    exchange, ends_with, acts
):
    history, playbooks, ten = hourly_history_with_a_setup_at_ten()
    async with LoopbackVenue([history], start=ten + 2 * SECOND, ticking=False) as venue:
        venue.tapes[history.symbol].lag = 10 - int(ends_with[:2])
        async with market_of(venue, exchange, HOUR, symbols=[history.symbol]) as market:
            scanner, found = Scanner(), []
            for _ in range(2):
                await market.advance(ten, playbooks.window(HOUR), ())
                found += scanner.setups(market.universe(), playbooks, ten)
            last = market.history(history.symbol).candles.time[-1]
    assert last == ten - (1 if acts else 2) * HOUR
    assert found == ([s for s in scan(history, playbooks) if s.time == ten] if acts else [])


@cache
def hourly_history_with_a_setup_at_ten():
    (history,) = synthetic_market(14, coins=1)
    time = START + HOUR * np.arange(len(history.candles))
    history = History(history.symbol, replace(history.candles, timeframe=HOUR, time=time))
    playbooks = shipped_book().playbooks
    ten = parse_time("2025-03-03T10:00")
    # A shift by whole 4-hour bars changes no setup.
    shift = next(ten - s.time for s in scan(history, playbooks) if (ten - s.time) % (4 * HOUR) == 0)
    return History(history.symbol, replace(history.candles, time=time + shift)), playbooks, ten

from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.context import NoteKind
from kestrel.domain.errors import ExchangeError, JournalError
from kestrel.domain.ports import Activity
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.journal.database import Database
from kestrel.journal.notes import JournalNotes
from kestrel.market.universe import Universe, UniverseSettings, unlisted
from tests.support.alerts import KeptAlerts
from tests.support.builders import T0, a_history
from tests.support.source import FakeSource

TURNOVER = {"BTC": 900, "USDC": 800, "NEW": 700, "WIDE": 600, "SOL": 500, "ETH": 500, "DEAD": 0}


@pytest.fixture
def source():
    source = FakeSource([a_history(f"{coin}USDT", [(1, 1, 1, 1)]) for coin in TURNOVER], T0)
    source.active = {f"{c}USDT": Activity(Decimal(t), Decimal("0.01")) for c, t in TURNOVER.items()}
    source.active["WIDEUSDT"] = Activity(Decimal(600), Decimal("0.5"))
    change(source, "NEWUSDT", listed=T0 - 29 * DAY)
    return source


def change(source, symbol, **changes):
    source.listed[symbol] = replace(source.listed[symbol], **changes)


def a_universe(source, alerts=None, add_note=None, **settings):
    return Universe(UniverseSettings(**settings), source, alerts or KeptAlerts(), add_note)


@pytest.mark.parametrize(
    ("settings", "coins"),
    [
        ({}, "BTC ETH SOL"),
        ({"top": 2}, "BTC ETH"),
        ({"min_age_days": 29}, "BTC NEW ETH SOL"),
        ({"max_spread_pct": "0.5%"}, "BTC WIDE ETH SOL"),
        ({"deny": ["btc"]}, "USDC ETH SOL"),
        ({"symbols": ["WIDE", "new/usdt", "WIDE", "SOL"], "deny": ["SOL"]}, "WIDE NEW"),
    ],
)
async def test_it_is_the_fixed_list_or_the_busiest_that_pass_the_filters(source, settings, coins):
    universe = a_universe(source, **settings)
    await universe.refresh(T0, ())
    assert universe.symbols == [f"{coin}USDT" for coin in coins.split()]


async def test_it_is_refreshed_hourly_and_sooner_after_a_failure(source):
    universe = a_universe(source, top=1)
    await universe.refresh(T0, ())
    source.active["SOLUSDT"] = Activity(Decimal(1000), None)
    await universe.refresh(T0 + 45 * MINUTE, ())
    assert universe.symbols == ["BTCUSDT"]
    await universe.refresh(T0 + HOUR, ())
    assert universe.symbols == ["SOLUSDT"]
    del source.listed["SOLUSDT"]
    universe.doubt(T0 + HOUR)
    await universe.refresh(T0 + HOUR + 5 * MINUTE, ())
    assert universe.symbols == ["BTCUSDT"]


async def test_a_refresh_that_fails_leaves_the_last_universe_in_force(source):
    universe, source.failing = a_universe(source, alerts := KeptAlerts(), top=1), {"activity"}
    with pytest.raises(ExchangeError):
        await universe.refresh(T0, ())
    source.failing = set()
    await universe.refresh(T0, ())
    source.listed = {}
    await universe.refresh(T0 + HOUR, ())
    assert universe.symbols == ["BTCUSDT"]
    assert "stays as it was" in alerts.faults["universe"]


async def test_filters_that_nothing_passes_are_reported(source):
    await a_universe(source, alerts := KeptAlerts(), max_spread_pct="0.001").refresh(T0, ())
    assert "Nothing is scanned" in alerts.faults["universe"]


async def test_a_delisting_notice_is_a_note_at_every_close_for_as_long_as_it_stands(source):
    change(source, "SOLUSDT", delists=T0 + 60 * DAY)
    notes, alerts = JournalNotes(Database(None)), KeptAlerts()
    universe = a_universe(source, alerts, notes.add)
    for close in range(T0, T0 + 3 * DAY, 6 * HOUR):
        await universe.refresh(close, {"SOLUSDT"})
        assert [note.kind for note in notes.active("SOLUSDT", close)] == [NoteKind.DELISTING]
        assert not notes.active("BTCUSDT", close)
    assert len(alerts.told) == 1
    notes.database.close()


async def test_a_coin_whose_delisting_note_cannot_be_stored_is_not_scanned_until_it_is(source):
    def add(note):
        if note.received == T0:
            raise JournalError("locked")

    change(source, "SOLUSDT", delists=T0 + DAY)
    universe = a_universe(source, add_note=add)
    await universe.refresh(T0, ())
    assert "SOLUSDT" not in universe.symbols
    await universe.refresh(T0 + MINUTE, ())
    assert "SOLUSDT" in universe.symbols


@pytest.mark.parametrize(
    ("symbol", "listed", "said"),
    [
        ("SHIBUSDT", "1000SHIBUSDT", "lists 1000SHIBUSDT, which is priced in another unit"),
        ("1000SHIBUSDT", "SHIB1000USDT", "lists SHIB1000USDT"),
        ("1000PEPEUSDT", "PEPEUSDT", "lists PEPEUSDT"),
        ("BABYDOGEUSDT", "1MBABYDOGEUSDT", "lists 1MBABYDOGEUSDT"),
        ("DOGUSDT", "DOGEUSDT", "nearest that it lists is DOGEUSDT"),
    ],
)
def test_a_symbol_that_is_not_listed_names_its_near_match(symbol, listed, said):
    assert said in unlisted(symbol, ["BTCUSDT", listed])
    assert unlisted(symbol, ["BTCUSDT"]) == f"the exchange does not list {symbol}"

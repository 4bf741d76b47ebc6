"""`kestrel stop`, `kestrel close --share` and alarms, beside a daemon and without one."""

import json
from decimal import Decimal

import pytest

from kestrel.journal import queries
from kestrel.journal.database import read_journal
from kestrel.reports.trades import read_fills
from tests.loopback.venue import VENUES
from tests.support.daemon import Rig


def trade_of(rig):
    with read_journal(rig.home.journal) as journal:
        return queries.trades(journal)[0]


def enter(rig, **options):
    """Returns the trade, and a price half-way to its stop."""
    rig.start(**options).step_to(rig.sound[0].time)
    trade = trade_of(rig)
    return trade, round((trade.stop + trade.plan.price) / 2, 2)


@pytest.mark.parametrize("running", [True, False], ids=["daemon", "no daemon"])
@pytest.mark.parametrize("exchange", ["paper", *VENUES])
def test_the_operator_tightens_a_stop_and_closes_a_half(tmp_path, exchange, running):
    options = {} if exchange == "paper" else {"mode": "testnet", "venue_id": exchange}
    with Rig(tmp_path, **options) as rig:
        trade, tighter = enter(rig)
        symbol = trade.plan.symbol
        if not running:
            rig.stop()
        moved = rig.kestrel("stop", symbol.removesuffix("USDT"), tighter)
        assert (moved.returncode, "has moved" in moved.stdout) == (0, True), moved.stderr
        halved = rig.kestrel("close", symbol, "--share", "50%", "--json")
        assert json.loads(halved.stdout)["ok"], halved.stdout
        after = trade_of(rig)
        assert (after.stop, after.held) == (
            tighter,
            pytest.approx(trade.held / 2, rel=Decimal("0.01")),
        )
        if exchange != "paper":
            (stop,) = rig.venue.stops(symbol)
            assert (stop.trigger, stop.quantity or after.held) == (tighter, after.held)
            assert abs(rig.venue.position(symbol)) == after.held
        entry, half = read_fills(rig.home)
        assert (half["fill"], Decimal(half["quantity"])) == ("partial", trade.held - after.held)
        assert float(entry["fees"]) == pytest.approx(float(trade.fees))
        told = rig.kestrel("explain", 1).stdout
        assert told.count("(the operator, by command line)") == 2


def test_what_is_refused_says_why_and_sends_nothing(tmp_path):
    with Rig(tmp_path, mode="testnet") as rig:
        trade, _ = enter(rig)
        symbol, sent = trade.plan.symbol, len(rig.venue.requests("place"))
        for arguments, words in [
            (("stop", symbol, 2 * trade.stop - trade.plan.price), "only tightens"),
            (("stop", symbol, trade.stop), "only tightens"),
            (("stop", symbol, trade.plan.target), "would close"),
            (("stop", symbol, "break-even"), "would close"),
            (("stop", "ETH", 1), "No position is open in ETHUSDT"),
            *((("stop", symbol, bad), "not a price") for bad in ("1,5", "nan", "0", "1e999")),
            *((("close", symbol, "--share", bad), "not a share") for bad in ("50", "0", "half")),
            (("close", symbol, "--share", "0.0001"), "minimum order"),
        ]:
            refused = rig.kestrel(*arguments)
            assert (refused.returncode, words in refused.stderr) == (2, True), arguments
        assert (trade_of(rig).moves, len(rig.venue.requests("place"))) == ((), sent)


def test_a_hack_note_on_a_held_coin_alerts_and_closes_before_the_next_close(tmp_path):
    with Rig(tmp_path, mode="testnet") as rig:
        trade, _ = enter(rig)
        symbol = trade.plan.symbol
        (rig.home.rules / "exits.yaml").write_text("on_alarm: close\n")
        rig.until_logged("New rules are in force")
        assert rig.kestrel("note", "add", "It was hacked.", "--symbol", symbol).returncode == 0
        rig.until_logged(f"Closed {symbol} {trade.plan.side} (alarm)")
        assert f"Alarm (hack) on {symbol}, which is held" in rig.log()
        rig.until(lambda: not (rig.venue.position(symbol) or rig.venue.open_orders()))


def test_on_paper_an_alarm_at_a_start_does_not_undo_an_exit_that_was_missed(tmp_path):
    with Rig(tmp_path) as rig:
        trade, _ = enter(rig)
        rig.stop()
        (rig.home.rules / "exits.yaml").write_text("on_alarm: close\n")
        note = "note", "add", "It was hacked.", "--symbol", trade.plan.symbol
        assert rig.kestrel(*note).returncode == 0
        rig.venue.advance_to(trade.plan.close_by + rig.timeframe)
        rig.start().until(lambda: trade_of(rig).exit)
        assert trade_of(rig).exit in ("stop", "target", "time")
        assert trade_of(rig).closed <= trade.plan.close_by


def test_explain_rounds_the_mean_price_of_several_exits(tmp_path):
    with Rig(tmp_path) as rig:
        trade, _ = enter(rig)
        assert rig.kestrel("close", trade.plan.symbol, "--share", "0.3").returncode == 0
        rig.step()
        assert rig.kestrel("close", trade.plan.symbol).returncode == 0
        rig.until(lambda: trade_of(rig).exit)
        price = rig.kestrel("explain", 1).stdout.split("closed at ")[1].split()[0]
        assert len(price) <= 9 < len(str(trade_of(rig).exit_price))


def test_a_note_on_the_whole_market_says_that_it_reaches_every_position(tmp_path):
    with Rig(tmp_path) as rig:
        added = rig.kestrel("note", "add", "USDT trades at 0.93.", "--kind", "depeg")
    assert "an alarm on every open position" in added.stdout


def test_a_move_that_the_exchange_refuses_is_not_shown_as_the_stop_loss(tmp_path, monkeypatch):
    monkeypatch.setattr("kestrel.commands.executor.CONFIRMED_WITHIN", 1)
    with Rig(tmp_path, mode="testnet") as rig:
        trade, tighter = enter(rig)
        rig.venue.inject("refuse", "stop", code="margin", times=None)

        assert rig.kestrel("stop", trade.plan.symbol, tighter).returncode == 1

        (shown,) = json.loads(rig.kestrel("status", "--json").stdout)["positions"]
        assert (Decimal(shown["stop"]), Decimal(shown["wanted_stop"])) == (trade.stop, tighter)
        assert "not yet moved to" in rig.kestrel("status").stdout

import re
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.errors import JournalError
from kestrel.domain.trade import (
    Adjustment,
    AdjustmentCause,
    OrderPlan,
    Trade,
    TradeFill,
    TradeState,
)
from kestrel.journal.candles import KEPT, read_candles, store_candles
from kestrel.web.console.chart import candle_chart
from tests.support.builders import BAR, T0, a_history
from tests.support.records import a_decision


def candles(rows, start=T0):
    return a_history("BTCUSDT", rows, start).candles


def test_a_stop_loss_steps_at_its_move_and_labels_at_one_price_do_not_overlap():
    decision = a_decision()
    setup, end = decision.setup, T0 + 20 * BAR
    plan = OrderPlan(
        "BTCUSDT", setup.side, Decimal(1), setup.entry, setup.stop, setup.target, 3, end
    )
    trade = Trade(decision.id, T0, plan, TradeState.OPEN, Decimal(1), setup.entry, T0)
    trade = trade.moved(
        Adjustment(T0 + 10 * BAR, AdjustmentCause.BREAK_EVEN, setup.target, setup.entry)
    ).with_stops_in_place()
    trade = replace(trade, closed=end, exited_quantity=Decimal(1), exit_price=setup.entry)
    exits = [TradeFill(end, Decimal(1), setup.entry, Decimal(0))]
    chart = candle_chart(candles([(100, 101, 99, 100)] * 30), decision, trade, end, exits)

    _, entry, stop = chart.levels
    opened, moved, closed = chart.marks
    _, first, step, last, _ = map(float, re.findall(r"[\d.]+", stop.line))
    assert (step, last) == moved[:2]
    assert first > last == opened[1] == closed[1]
    assert step == pytest.approx((opened[0] + closed[0]) / 2, abs=0.02)
    assert (stop.label, stop.place - entry.place >= 6.9) == (entry.label, True)


def test_a_position_has_no_stop_loss_line_until_the_exchange_shows_one():
    decision, bars = a_decision(), candles([(100, 101, 99, 100)] * 30)
    setup = decision.setup
    plan = OrderPlan("BTCUSDT", setup.side, Decimal(1), setup.entry, setup.stop, None, 3, None)
    held = Trade(decision.id, T0, plan, TradeState.OPEN, Decimal(1), setup.entry, T0)
    for missing, drawn in ((True, {"entry"}), (False, {"entry", "stop"})):
        chart = candle_chart(bars, decision, replace(held, stop_missing=missing), T0 + BAR)
        assert {level.kind for level in chart.levels} == drawn


def test_a_long_trade_is_drawn_in_longer_candles_that_keep_the_extremes():
    rows = [(100, 101, 99, 100)] * 400
    rows[201] = 100, 200, 99, 100
    chart = candle_chart(candles(rows), a_decision(), None, T0 + 400 * BAR)
    tops = [float(top) for top in re.findall(r" ([\d.]+)V", chart.wicks["up"])]
    assert (chart.timeframe, len(tops), sum(top < 5 for top in tops)) == (4 * BAR, 100, 1)
    assert candle_chart(candles(rows, T0 + 999 * BAR), a_decision(), None, T0) is None


def test_old_candles_go_and_a_damaged_file_is_named(tmp_path):
    path, later = tmp_path / "candles.db", T0 + KEPT + BAR
    assert read_candles(path, "BTCUSDT", 0, later) is None
    for start in (T0, later):
        store_candles(path, {"BTCUSDT": candles([(1, 4, 0.5, 2)], start)})
    kept = read_candles(path, "BTCUSDT", 0, later)
    assert [c.tolist() for c in (kept.time, kept.high, kept.close)] == [[later], [4], [2]]
    path.write_bytes(b"damaged" * 100)
    with pytest.raises(JournalError, match="may be deleted"):
        read_candles(path, "BTCUSDT", 0, later)

"""The exit rules on paper. A setup is at 100, with one R of 5 and an ATR of 2.5."""

from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from random import Random

import pytest

from kestrel.domain.errors import InputError
from kestrel.domain.fills import Costs
from kestrel.domain.setup import Side
from kestrel.domain.trade import AdjustmentCause, AdjustmentState, Exit, TradeState
from kestrel.engine.exits import ExitManager
from kestrel.journal.journal import JournalListener
from kestrel.rules.exits import Exits
from tests.support.bench import COINS
from tests.support.builders import BAR, book_with

A = COINS[0]
COSTS = Costs(fee=0.0005, slippage=0)
BREAK_EVEN = {"break_even": {"after_r": 1}}
TRAIL = {"trail": {"after_r": 1, "distance_atr": 2}}
HALF = {"partials": [{"at_r": 1, "share": 0.5}]}


def manager(bench):
    return ExitManager(bench.clock, bench.market, bench.broker, bench.journal, COSTS)


async def closes(bench, rules, *prices):
    """Returns the trade."""
    for price in prices:
        bench.price(A, price)
        await bench.cycle()
        manager(bench).at_close(bench.clock.time, Exits(**rules))
    return bench.trades[0]


@pytest.mark.parametrize("side", Side)
async def test_break_even_pays_for_both_fees(bench, side):
    await bench.cycle({"symbol": A, "side": side})
    assert not (await closes(bench, BREAK_EVEN, 100 + 4.99 * side.sign)).moves
    trade = await closes(bench, BREAK_EVEN, 100 + 5 * side.sign, 100 + 6 * side.sign)
    assert [move.cause for move in trade.moves] == [AdjustmentCause.BREAK_EVEN]
    trade = await closes(bench, BREAK_EVEN, float(trade.stop))
    assert (trade.exit, trade.net) == (Exit.STOP, pytest.approx(0, abs=1e-4))


async def test_a_trail_follows_the_best_close_and_not_a_wick(bench):
    await bench.cycle(A)
    await closes(bench, TRAIL, 106)
    bench.price(A, 104)
    candles = bench.histories[A].candles
    candles.high[candles.closed_by(bench.clock.time)] = 109
    await bench.cycle()
    trade = await closes(bench, TRAIL, 104, 107, 105)
    assert [move.stop for move in trade.moves] == [101, 102]


async def test_a_partial_exit_is_taken_once_whatever_is_edited_or_restarted(bench):
    await bench.cycle(A)
    await closes(bench, HALF, 105, 104, 106)
    bench.start()
    trade = await closes(bench, {"partials": [{"at_r": 1.2, "share": 0.5}]}, 107)
    assert (trade.held, len(trade.moves)) == (trade.quantity / 2, 1)
    two = {"partials": [{"at_r": 1.6, "share": 0.25}, *HALF["partials"]]}
    assert (await closes(bench, two, 108)).held == trade.quantity / 4


@pytest.mark.parametrize(("share", "reason"), [(0.001, "minimum order"), (0.999, "would leave")])
async def test_a_partial_exit_that_is_too_small_or_leaves_dust_is_skipped_once(
    bench, share, reason
):
    await bench.cycle(A)
    trade = await closes(bench, {"partials": [{"at_r": 1, "share": share}]}, 105, 106)
    (move,) = trade.moves
    assert (trade.held, move.state) == (trade.quantity, AdjustmentState.SKIPPED)
    assert reason in move.detail
    with pytest.raises(InputError, match=reason):
        await manager(bench).reduce(A, Decimal(str(share)), "a test")


async def test_a_position_that_is_gone_and_not_yet_booked_cannot_be_reduced(bench):
    await bench.cycle(A)
    trade = await closes(bench, {}, 100)
    bench.journal.save_trade(replace(trade, exited_quantity=trade.quantity))
    with pytest.raises(InputError, match="No position is open"):
        await manager(bench).reduce(A, Decimal("0.5"), "test")


async def test_a_part_closed_before_the_entry_is_priced_keeps_its_fee(bench):
    await bench.cycle(A)
    bench.broker.terms = bench.broker.terms.model_copy(update={"fills": "next_open"})
    await manager(bench).reduce(A, Decimal("0.5"), "test")
    bench.price(A, 102)
    await bench.cycle()
    trade = bench.trades[0]
    turnover = trade.entry_price * trade.quantity + 100 * trade.exited_quantity
    assert (trade.entry_price, trade.fees) == (102, turnover * Decimal("0.0005"))
    assert trade.gross == -2 * trade.exited_quantity


async def test_a_reload_tightens_an_open_position_and_never_loosens_it(bench):
    await bench.cycle(A)
    await closes(bench, {}, 108)
    assert (await closes(bench, TRAIL, 106)).stop == 103
    assert (await closes(bench, {"trail": {"after_r": 1, "distance_atr": 4}}, 107)).stop == 103
    assert (await closes(bench, {}, 107)).stop == 103


async def opened_under(bench, rules):
    bench.book = book_with(exits=rules)
    bench.journal.use_book(bench.book)
    await bench.cycle(A)


async def test_a_stop_that_the_price_passed_while_the_daemon_was_down_closes_the_position(bench):
    await opened_under(bench, TRAIL)
    bench.price(A, 108)
    await bench.cycle()
    trade = await closes(bench, TRAIL, 102)
    assert (trade.exit, trade.exit_price) == (Exit.STOP, 102)


async def test_a_rule_that_is_turned_on_closes_no_position_for_a_close_before_it(bench):
    await bench.cycle(A)
    await closes(bench, {}, 108)
    trade = await closes(bench, TRAIL, 102)
    assert (trade.state, trade.stop) == (TradeState.OPEN, 95)


@pytest.mark.parametrize("restarted", [False, True])
async def test_a_position_keeps_its_exit_rules_when_the_file_loses_them(bench, restarted):
    await opened_under(bench, {"playbooks": {"breakout": TRAIL | HALF}})
    if restarted:
        bench.start()
    trade = await closes(bench, {}, 106)
    assert (trade.stop, trade.held) == (101, trade.quantity / 2)


async def test_a_listed_playbook_has_only_its_own_rules(bench):
    await bench.cycle(A)
    assert not (await closes(bench, TRAIL | {"playbooks": {"breakout": {}}}, 106)).moves
    trade = await closes(bench, HALF | {"playbooks": {"breakout": TRAIL}}, 106)
    assert [move.cause for move in trade.moves] == [AdjustmentCause.TRAIL]


@pytest.mark.parametrize(("low", "close", "ended"), [(97, 100, False), (97, 98, True)])
async def test_a_stop_moved_in_mid_candle_meets_only_that_candles_close(bench, low, close, ended):
    await bench.cycle(A)
    candles = bench.histories[A].candles
    row = candles.closed_by(bench.clock.time)
    candles.low[row], candles.close[row] = low, close
    bench.clock.time += BAR // 2
    await manager(bench).tighten(A, Decimal(99), "a test")
    await bench.cycle()
    assert (bench.trades[0].exit_price == 99) == ended


class Ratchet(JournalListener):
    def __init__(self):
        self.changes = []

    def on_trade(self, before, after):
        if before.state is TradeState.OPEN:
            tighter = (after.stop - before.stop) * after.plan.side.sign
            self.changes.append((tighter, before.held - after.held))


def any_rules(random):
    def level():
        return random.uniform(0.01, 1.5)

    rules = {
        "break_even": {"after_r": level()},
        "trail": {"after_r": level(), "distance_atr": random.uniform(0.1, 4)},
        "partials": [{"at_r": level(), "share": random.uniform(0.001, 0.33)} for _ in range(3)],
    }
    return Exits(**{name: rule for name, rule in rules.items() if random.random() < 0.6})


@pytest.mark.parametrize("seed", range(8))
async def test_over_any_candles_edits_and_commands_a_position_only_gets_tighter(bench, seed):
    random, ratchet, rules = Random(seed), Ratchet(), Exits()
    prices = dict.fromkeys(COINS, 100.0)
    bench.journal.listeners.append(ratchet)
    await bench.cycle(*({"symbol": coin, "side": random.choice([*Side])} for coin in COINS))
    for _ in range(60):
        for coin in COINS:
            prices[coin] += random.gauss(0, 0.7)
            bench.price(coin, prices[coin])
        await bench.cycle()
        rules = any_rules(random) if random.random() < 0.2 else rules
        manager(bench).at_close(bench.clock.time, rules)
        bench.clock.time += random.randrange(BAR)
        coin, number = random.choice(COINS), Decimal(str(round(random.uniform(0.01, 0.99), 2)))
        with suppress(InputError):
            if random.random() < 0.7:
                await manager(bench).tighten(coin, random.choice((None, 85 + 30 * number)), "")
            else:
                await manager(bench).reduce(coin, number, "")
        if random.random() < 0.05:
            bench.start()
            bench.journal.listeners.append(ratchet)
    tighter, smaller = zip(*ratchet.changes, strict=True)
    assert min(tighter) >= 0 < max(tighter)
    assert min(smaller) >= 0 < max(smaller)

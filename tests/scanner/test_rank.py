"""Neither the order of the symbols nor their company changes a cycle's setups."""

from dataclasses import replace

from kestrel.market.synthetic import synthetic_market
from kestrel.scanner.scan import Scanner, rank
from tests.support.builders import shipped_book
from tests.support.playbooks import scan


def test_setups_of_equal_score_go_by_symbol_whatever_the_order_of_the_universe():
    history, playbooks = synthetic_market(days=20, coins=3)[0], shipped_book().playbooks
    close = scan(history, playbooks)[0].time
    twins = [replace(history, symbol=symbol) for symbol in ("AUSDT", "BUSDT")]

    forwards = Scanner().setups(twins, playbooks, close)

    assert [setup.symbol for setup in forwards[:2]] == ["AUSDT", "BUSDT"]
    assert Scanner().setups(twins[::-1], playbooks, close) == forwards


def test_symbols_scanned_together_get_the_setups_that_each_gets_alone():
    """These have enough signals to fill one batch and start another."""
    universe, playbooks = synthetic_market(days=30, coins=4), shipped_book().playbooks
    alone = [setup for history in universe for setup in scan(history, playbooks)]
    scanner, closes = Scanner(), sorted({setup.time for setup in alone})

    together = [setup for close in closes for setup in scanner.setups(universe, playbooks, close)]

    assert len({setup.symbol for setup in alone}) == 4
    assert together == sorted(alone, key=lambda setup: (setup.time, *rank(setup)))

"""A cycle's order is total, so the order in which symbols were loaded cannot decide it."""

from dataclasses import replace

from kestrel.market.synthetic import synthetic_market
from kestrel.scanner.scan import Scanner, scan
from tests.support.builders import shipped_book


def test_setups_of_equal_score_go_by_symbol_whatever_the_order_of_the_universe():
    history, playbooks = synthetic_market(days=20, coins=3)[0], shipped_book().playbooks
    close = scan(history, playbooks)[0].time
    twins = [replace(history, symbol=symbol) for symbol in ("AUSDT", "BUSDT")]

    forwards = Scanner().setups(twins, playbooks, close)

    assert [setup.symbol for setup in forwards[:2]] == ["AUSDT", "BUSDT"]
    assert Scanner().setups(twins[::-1], playbooks, close) == forwards

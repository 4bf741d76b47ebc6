"""A custom playbook is added beside a running daemon, which must then find what replay finds."""

from contextlib import closing

import pytest

from kestrel.config.rule_files import load_rule_book
from kestrel.domain.errors import InputError
from kestrel.domain.times import DAY, HOUR
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.market.synthetic import START, TIMEFRAME
from tests.loopback.venue import LoopbackVenue
from tests.support.daemon import Rig, small_market
from tests.support.playbooks import add_custom, scan, turn_off_built_in
from tests.support.rule_files import edit

SLOW = """\
  slow:
    timeframe: 4h
    long: close > open and known(ema(close, 21)) and known(ago(funding, 30))
    short: close < open and known(ema(close, 21))
    counter_signal: beside"""


def test_a_playbook_added_while_it_runs_gets_its_history_and_a_misfit_is_refused(tmp_path):
    draft = tmp_path / "draft"
    with Rig(draft):
        add_custom(draft / "rules", SLOW)
        book = load_rule_book(draft / "rules")
    found = [s for h in small_market() for s in scan(h, book.playbooks) if "slow" in s.playbook]
    close = min(setup.time for setup in found if setup.time > START + 16 * DAY)
    venue = LoopbackVenue(small_market(), start=close - TIMEFRAME)

    with venue, Rig(tmp_path / "home", venue=venue) as rig:
        rules = rig.home.rules
        turn_off_built_in(rules)
        edit(rules / "rubric.yaml", "  without: [trend]", "  without: []")
        rig.start()
        add_custom(rules, SLOW.replace("4h", "20m"))
        rig.call(rig.daemon.reload)
        rig.until_logged("custom.slow.timeframe: this cannot be built from 15m candles")
        edit(rules / "playbooks.yaml", "timeframe: 20m", "timeframe: 4h")
        rig.call(rig.daemon.reload)
        rig.until_logged("the rubric vetoes this experiment")
        assert "\\n" not in rig.log()
        rig.step_to(close)
        rig.stop()

    with closing(Database(rig.home.journal)) as journal:
        seen = {decision.id: decision.setup for _, decision in queries.decisions(journal)}
    assert close % (4 * HOUR) == 0
    assert seen == {setup.id: setup for setup in found if setup.time == close}


def test_it_does_not_start_with_a_playbook_that_its_candles_cannot_build(tmp_path):
    with Rig(tmp_path) as rig:
        add_custom(rig.home.rules, SLOW.replace("4h", "20m"))

        assert "cannot be built from 15m candles" in rig.kestrel("doctor").stdout
        with pytest.raises(InputError, match="cannot be built from 15m candles"):
            rig.start()

"""What the migration to revision 0006 writes out, and who may run it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from kestrel import load_rule_book
from kestrel.config.home import Home, lock_home
from kestrel.domain.trade import TradeState
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.fills import stored_exits
from kestrel.journal.lessons import JournalLessons
from kestrel.journal.migrations import REVISIONS
from kestrel.journal.results import result_of
from kestrel.lessons.library import features
from tests.promises.make_home import HOMES
from tests.support.builders import shipped_book
from tests.support.command import kestrel
from tests.support.daemon import Rig


def copy(release, tmp_path):
    return Home(shutil.copytree(HOMES / release, tmp_path / "home"))


def upgraded(tmp_path):
    """The home of 0.2.0 after the changelog's step for `signals.yaml`."""
    home = copy("0.2.0", tmp_path)
    (home.rules / "signals.yaml").write_text("strategies: {mine: {stop_atr: 2, reward_ratio: 2}}")
    return home


def sql(home, statement, *values):
    with closing(sqlite3.connect(home.journal)) as raw, raw:
        return raw.execute(statement, values).fetchall()


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_stored_rule_book_holds_every_value_under_its_old_hash(tmp_path, release):
    home = copy(release, tmp_path)
    ((rules_hash, body),) = sql(home, "SELECT hash, body FROM rule_book")
    book = json.loads(body)
    book["playbooks"]["custom"] = {"dip": {"long": "rsi < 30"}}
    book["rubric"]["playbooks"] = {"dip": {"without": ["trend"]}}
    book["exits"] = {"playbooks": {"dip": {"on_alarm": "close"}}}
    sql(home, "UPDATE rule_book SET body = ?", json.dumps(book))

    with closing(Database(home.journal)) as database:
        read = queries.rule_book(database, rules_hash)

    assert json.loads(sql(home, "SELECT body FROM rule_book")[0][0]) == json.loads(read.canonical)


def test_an_old_decision_keeps_the_old_defaults_and_the_same_files_get_the_better(tmp_path):
    home = copy("0.1.0", tmp_path)
    with closing(Database(home.journal)) as database:
        stored, files = queries.last_rule_book(database), load_rule_book(home.rules)

    assert (stored.rubric.readings["trend"].by, stored.rubric.facts) == ("model", ())
    assert (files.rubric.readings["trend"].by, files.rubric.facts[0]) == ("code", "leader_move")
    assert files.rubric.readings["context"].by == "model"
    assert (stored.risk_lexicon.headings, files.risk_lexicon.headings[0]) == ((), "risk")


def test_a_retired_key_changes_nothing_and_is_named(tmp_path):
    home = upgraded(tmp_path)

    done = kestrel("rules", "check", "--home", home.root)

    assert load_rule_book(home.rules).rubric.facts == shipped_book().rubric.facts
    assert "to upgrade: `alarm` has no effect" in done.stdout
    assert (done.returncode, "rubric.yaml:21: to upgrade: `masking`" in done.stdout) == (0, True)


def test_the_one_fact_of_a_decision_is_among_the_named_ones(tmp_path):
    home = copy("0.1.0", tmp_path)
    sql(home, "UPDATE decision SET body = json_set(body, '$.open_interest_change_pct', 4.5)")

    with closing(Database(home.journal)) as database:
        assert queries.decision_by_seq(database, 1).facts == {"open_interest": 4.5}


def test_a_lesson_names_its_playbook_and_an_audit_its_result(tmp_path):
    with closing(Database(copy("0.1.0", tmp_path).journal)) as database:
        store = JournalLessons(database)
        for lesson in store.lessons():
            ((_, decision),) = queries.decisions_of(database, [lesson.decision_id])
            assert lesson.playbook == decision.setup.playbook
            assert lesson.features == features(decision.setup)
        audits = store.audits()
        assert [a.r for a in audits] == [result_of(database, a.decision_id).r for a in audits] != []


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_each_trades_exits_add_up_to_it(tmp_path, release):
    with closing(Database(copy(release, tmp_path).journal)) as database:
        exits, trades = stored_exits(database), queries.trades(database)
    for trade in trades:
        own = exits.get(trade.id, ())
        assert sum(fill.quantity for fill in own) == trade.exited_quantity
        assert sum(fill.gross for fill in own) == pytest.approx(trade.gross)
    assert exits


def test_kestrels_own_halt_stays_its_own_and_the_operators_theirs(tmp_path):
    home = copy("0.1.0", tmp_path)
    home.halt_file.write_text("lunch\nno stop could be placed on BTCUSDT\n")
    switch = HaltSwitch(home.halt_file)
    reason = switch.reason()

    Database(home.journal).close()

    assert switch.reason() == reason
    assert switch.fault().startswith("Kestrel halted entries: no stop could be placed on BTCUSDT.")


def test_a_drawdown_halt_is_timed_from_the_last_reading_of_the_account(tmp_path):
    home = copy("0.2.0", tmp_path)
    halted = "json_set(memory, '$.performance.drawdown_halted', json('true'))"
    sql(home, f"UPDATE state SET memory = {halted}")
    with closing(Database(home.journal)) as journal:
        performance = queries.engine_state(journal).performance
    assert performance.halted_since == performance.time > 0


def test_a_damaged_row_stops_no_migration(tmp_path):
    home = copy("0.1.0", tmp_path)
    sql(home, "UPDATE trade SET body = '{\"exited_quantity\": \"1\"}' WHERE state = 'closed'")
    sql(home, "UPDATE lesson SET body = 'not JSON'")

    with closing(Database(home.journal)) as database:
        assert queries.trades(database, TradeState.OPEN)


@pytest.mark.parametrize("command", ["status", "report", "trades --fills", "doctor", "note list"])
def test_reading_an_old_journal_changes_no_byte(tmp_path, command):
    home = copy("0.1.0", tmp_path)
    before = home.journal.read_bytes()

    with Rig(home.root) as rig:
        done = rig.kestrel(*command.split())

    assert done.returncode == 0, done.stdout + done.stderr
    assert home.journal.read_bytes() == before


def test_a_command_that_writes_migrates_it_but_not_under_a_running_daemon(tmp_path):
    home = copy("0.2.0", tmp_path)
    with lock_home(home):
        refused = kestrel("note", "add", "Calm.", "--home", home.root)
    assert "restart the daemon, which upgrades it" in refused.stderr
    assert sql(home, "SELECT * FROM alembic_version") == [("0005",)]

    assert kestrel("note", "add", "Calm.", "--home", home.root).returncode == 0
    assert sql(home, "SELECT * FROM alembic_version") == [(REVISIONS[-1],)]


def test_an_earlier_backtests_journal_has_no_revision_and_is_explained(tmp_path):
    home = copy("0.2.0", tmp_path)
    sql(home, "DROP TABLE alembic_version")
    home.journal.rename(tmp_path / "replay.db")

    assert kestrel("explain", 1, "--replay", tmp_path, "--home", home.root).returncode == 0


def test_a_halt_that_cannot_be_read_stops_no_migration(tmp_path):
    home = copy("0.2.0", tmp_path)
    home.halt_file.mkdir()
    Database(home.journal).close()
    assert sql(home, "SELECT * FROM alembic_version") == [(REVISIONS[-1],)]
    assert HaltSwitch(home.halt_file).reason()


def test_rules_diff_does_not_take_the_last_book_for_an_earlier_one(tmp_path):
    home = upgraded(tmp_path)
    done = kestrel("rules", "diff", home.rules, "--home", home.root)
    assert "0 of 10 stored rulings" in done.stdout
    assert "earlier rule books" not in done.stdout

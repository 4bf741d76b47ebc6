"""A home that any release wrote opens whole in this one. The homes are never edited."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict

import pytest
from sqlalchemy import select
from sqlmodel import SQLModel

from kestrel import load_rule_book
from kestrel.advisor.artefacts import Artefacts
from kestrel.advisor.brief import write_brief
from kestrel.advisor.prompt import asked_readings, write_prompt
from kestrel.config.home import Home, lock_home
from kestrel.domain.ruling import Question
from kestrel.domain.times import DAY
from kestrel.domain.trade import TradeState
from kestrel.journal import queries
from kestrel.journal.database import REVISIONS, Database
from kestrel.journal.tables import Body
from tests.promises.make_home import HOMES
from tests.support.command import kestrel
from tests.support.daemon import Rig, small_market


@pytest.fixture(params=["0.1.0", "0.2.0"])
def home(request, tmp_path):
    return Home(shutil.copytree(HOMES / request.param, tmp_path / "home"))


def answer(home, *command):
    done = kestrel(*command, "--json", "--home", home.root)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def within(stored, read):
    """Whether all that was stored is still there. A later release may add to it."""
    if isinstance(stored, dict):
        return all(key in read and within(stored[key], read[key]) for key in stored)
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(within, stored, read))
    return stored == read


def test_every_value_in_the_journal_is_read_back(home):
    with closing(sqlite3.connect(home.journal)) as raw:
        raw.row_factory = sqlite3.Row
        names = {name for (name,) in raw.execute("SELECT tbl_name FROM sqlite_master")}
        names.remove("alembic_version")
        stored = {
            name: raw.execute(f"SELECT * FROM {name} ORDER BY 1, 2").fetchall() for name in names
        }
    assert [name for name in names if not stored[name]] == ["audit_waiver"]

    with closing(Database(home.journal)) as database:
        for name, rows in stored.items():
            table = SQLModel.metadata.tables[name]
            read = database.read(select(table).order_by(*list(table.columns)[:2]))
            for before, now in zip(rows, read, strict=True):
                for column, old in dict(before).items():
                    new, kind = now._mapping[column], table.columns[column].type
                    if isinstance(kind, Body):
                        old, new = json.loads(old), json.loads(kind.process_bind_param(new, None))
                    assert within(old, new), (name, column)


def test_its_log_rules_artefacts_and_lessons_open(home):
    records = [json.loads(line) for line in home.public_log.read_bytes().splitlines()]
    key = home.public_key.read_text().strip()

    assert answer(home, "log", "verify", home.public_log, "--key", key)["records"] == len(records)
    assert kestrel("rules", "check", "--home", home.root).returncode == 0
    with closing(Database(home.journal)) as database:
        assert queries.rule_book(database, records[-1]["rules_hash"]) == load_rule_book(home.rules)
    for record in records:
        if record["model"] != "rubric":
            assert Artefacts(home.artefacts).load(record["artefact"]).samples
        assert record["reason"] in json.dumps(
            answer(home, "explain", record["seq"]), ensure_ascii=False
        )
    assert answer(home, "report")["decisions"] == len(records)
    assert [bool(lesson["retired"]) for lesson in answer(home, "lessons", "list", "--all")] == [
        True,
        False,
    ]


def test_its_rules_make_the_requests_that_they_made_whatever_else_is_known_now(home):
    book = load_rule_book(home.rules)
    with closing(Database(home.journal)) as database:
        decisions = [decision for _, decision in queries.decisions(database)]
    setups = {(d.setup.time, d.setup.symbol): d.setup for d in decisions if d.limit != "outranked"}
    symbols = tuple(history.symbol for history in small_market())
    asked = [decision for decision in decisions if decision.advice and decision.advice.artefact]

    for decision in asked:
        others = tuple(setups[decision.setup.time, name] for name in decision.candidates.values())
        unread = {"leader_move": 1.0, "fear_greed": 20.0}.items()
        facts = {name: value for name, value in unread if name not in book.rubric.facts}
        context = facts | dict(decision.facts), decision.notes, decision.lessons, symbols
        question = Question(decision.setup, others, *context, decision.headlines, decision.event)
        brief = write_brief(question, book.rubric)
        prompt = write_prompt(brief, asked_readings(book.rubric, brief), "en")
        sent = Artefacts(home.artefacts).load(decision.advice.artefact).request
        assert asdict(prompt) == {key: sent[key] for key in ("system", "user", "schema")}
    assert any(decision.lessons for decision in asked)


def test_the_daemon_carries_on_with_its_position_and_its_chain(home):
    log = home.public_log.read_bytes()
    with closing(Database(home.journal)) as database:
        held, last = (
            queries.trades(database, TradeState.OPEN),
            queries.engine_state(database).last_cycle,
        )

    with Rig(home.root) as rig:
        rig.venue.advance_to(last + 2 * DAY)
        rig.start()
        for setup in (setup for setup in rig.setups if setup.time > last + 2 * DAY):
            rig.step_to(setup.time)
            if home.public_log.read_bytes() != log:
                break

    with closing(Database(home.journal)) as database:
        assert {queries.trade_of(database, trade.decision_id).state for trade in held} == {"closed"}
    assert home.public_log.read_bytes().startswith(log)
    assert answer(home, "log", "verify", home.public_log)["records"] > log.count(b"\n")


@pytest.fixture
def unmigrated(home, monkeypatch):
    """As a release with one more migration finds it: short of a table and of a column."""
    with closing(sqlite3.connect(home.journal)) as raw:
        raw.executescript("DROP TABLE note; ALTER TABLE audit_waiver DROP COLUMN reason")
    monkeypatch.setattr("kestrel.journal.database.REVISIONS", (*REVISIONS, "next"))
    return home


@pytest.mark.parametrize("home", ["0.1.0"], indirect=True)
@pytest.mark.parametrize(
    "command", ["status", "explain 1", "report", "lessons list", "note list", "rules diff RULES"]
)
def test_reading_needs_no_migration_and_changes_no_byte(unmigrated, command):
    before = unmigrated.journal.read_bytes()

    answer(unmigrated, *[unmigrated.rules if w == "RULES" else w for w in command.split()])

    assert unmigrated.journal.read_bytes() == before
    log = unmigrated.state / "journal.db-wal"
    assert not log.exists() or not log.read_bytes()


def test_a_command_that_writes_migrates_nothing_under_a_running_daemon(unmigrated):
    before = unmigrated.journal.read_bytes()

    with lock_home(unmigrated):
        done = kestrel("note", "add", "Calm.", "--home", unmigrated.root)

    assert done.returncode
    assert "restart the daemon, which upgrades it" in done.stderr
    assert unmigrated.journal.read_bytes() == before


@pytest.mark.parametrize("home", ["0.1.0"], indirect=True)
def test_its_one_fact_is_among_the_named_ones(home):
    stored = {"open_interest_change_pct": 4.5}
    with closing(sqlite3.connect(home.journal)) as raw, raw:
        raw.execute("UPDATE decision SET body = json_patch(body, ?)", [json.dumps(stored)])

    decision = answer(home, "explain", 1)["decision"]

    assert decision.items() >= (stored | {"facts": {"open_interest": 4.5}}).items()

"""A home that any release wrote opens whole in this one. The homes are never edited."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import select
from sqlmodel import SQLModel

from kestrel.config.home import Home
from kestrel.domain.times import DAY
from kestrel.domain.trade import TradeState
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.tables import ResultRow, ScoreRow
from kestrel.publiclog.record import WITHHELD
from tests.promises.make_home import HOMES, take_the_upgrade_step
from tests.support.command import kestrel
from tests.support.daemon import Rig


@pytest.fixture(params=sorted(home.name for home in HOMES.iterdir()))
def home(request, tmp_path):
    return Home(shutil.copytree(HOMES / request.param, tmp_path / "home"))


def answer(home, *command):
    done = kestrel(*command, "--json", "--home", home.root)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_row_is_still_there_and_can_be_read(home):
    with closing(sqlite3.connect(home.journal)) as raw:
        names = {name for (name,) in raw.execute("SELECT tbl_name FROM sqlite_master")}
        counts = {n: raw.execute(f"SELECT count(*) FROM {n}").fetchone()[0] for n in names}
        exits = raw.execute("SELECT count(*) FROM property WHERE key LIKE 'exit:%'").fetchone()[0]
    del counts["alembic_version"]
    counts["property"] -= exits

    with closing(Database(home.journal)) as database:
        tables = SQLModel.metadata.tables
        assert {name: len(database.read(select(tables[name]))) for name in counts} == counts


@pytest.mark.parametrize("migrated", [False, True])
def test_it_verifies_and_its_frozen_answers_explain_each_decision(home, migrated):
    if migrated:
        Database(home.journal).close()
    records = [json.loads(line) for line in home.public_log.read_bytes().splitlines()]
    key = home.public_key.read_text().strip()

    assert answer(home, "log", "verify", home.public_log, "--key", key)["records"] == len(records)
    for record in records:
        explained = answer(home, "explain", record["seq"])
        advice = explained["decision"]["advice"]
        reason = WITHHELD if advice["private_reason"] else advice["ruling"]["reason"]
        assert record["reason"] == reason
        if record["artefact"]:
            assert {sample["kept"] for sample in explained["samples"]} == {True}
    assert answer(home, "report")["decisions"] == len(records)
    assert [bool(lesson["retired"]) for lesson in answer(home, "lessons", "list", "--all")] == [
        True,
        False,
    ]


def test_a_stored_playbook_that_is_now_refused_hides_no_decision(home):
    old = json.dumps({"old": {"long": "rsi(close, 1) > 50"}})
    with closing(sqlite3.connect(home.journal)) as raw, raw:
        raw.execute(
            "UPDATE rule_book SET body = json_set(body, '$.playbooks.custom', json(?))", [old]
        )

    assert answer(home, "explain", 1)["decision"]
    assert answer(home, "report")["decisions"]


def test_the_daemon_carries_on_with_its_position_and_its_chain(home):
    log = home.public_log.read_bytes()
    with closing(Database(home.journal)) as database:
        held, last = (
            queries.trades(database, TradeState.OPEN),
            queries.engine_state(database).last_cycle,
        )
        older = set(database.read(select(ResultRow.decision_id)))

    take_the_upgrade_step(home)
    assert kestrel("rules", "check", "--home", home.root).returncode == 0
    with Rig(home.root) as rig:
        rig.venue.advance_to(last + 2 * DAY)
        rig.start()
        for setup in (setup for setup in rig.setups if setup.time > last + 2 * DAY):
            rig.step_to(setup.time)
            if home.public_log.read_bytes() != log:
                break
        scored = partial(rig.daemon.journal.database.read, select(ScoreRow.decision_id))
        rig.until(lambda: set(rig.call(scored)) >= older)

    with closing(Database(home.journal)) as database:
        assert {queries.trade_of(database, trade.decision_id).state for trade in held} == {"closed"}
        assert set(database.read(select(ScoreRow.decision_id))) >= older > set()
    assert home.public_log.read_bytes().startswith(log)
    assert answer(home, "log", "verify", home.public_log)["records"] > log.count(b"\n")

"""The journal's file is deleted or overwritten while the daemon has it open."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from kestrel.domain.errors import JournalError
from kestrel.journal.database import Database
from kestrel.journal.tables import PropertyRow
from tests.support.daemon import Rig


def store(database, value):
    database.stage(PropertyRow, "k", key="k", value=value)
    database.commit()


def checkpoint(path):
    with closing(sqlite3.connect(path)) as other:
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "journal.db")) as database:
        database.watch_file()
        store(database, "old")
        with (
            closing(sqlite3.connect(database.path)) as source,
            closing(sqlite3.connect(tmp_path / "backup.db")) as backup,
        ):
            source.backup(backup)
        store(database, "new")
        yield database


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.unlink(),
        lambda path: path.with_name("journal.db-wal").unlink(),
        lambda path: path.with_name("backup.db").replace(path),
        lambda path: shutil.copy(path.with_name("backup.db"), path),
        lambda path: path.write_bytes(b"not a database" * 1000),
        lambda path: path.write_bytes(b""),
    ],
    ids=["deleted", "log deleted", "replaced", "old backup", "garbage", "emptied"],
)
def test_no_write_is_taken_for_stored_once_the_file_is_lost(database, harm):
    assert not database.due
    harm(database.path)
    assert database.due
    for write in (database.commit, lambda: store(database, "later")):
        with pytest.raises(JournalError, match="under the daemon"):
            write()


def test_another_programs_checkpoint_is_no_loss(database):
    checkpoint(database.path)
    store(database, "later")
    assert database.get_property("k") == "later"


def test_a_deleted_journal_is_copied_out_as_it_is_closed(tmp_path):
    with closing(Database(tmp_path / "journal.db")) as database:
        database.watch_file()
        store(database, "kept")
        for file in tmp_path.iterdir():
            file.unlink()
    with closing(Database(tmp_path / "journal.rescued-1.db")) as rescued:
        assert rescued.get_property("k") == "kept"


@pytest.mark.parametrize("harm", ["os.remove(path)", "open(path, 'w').write('junk' * 9999)"])
def test_the_daemon_reports_it_enters_nothing_and_still_replaces_a_stop(tmp_path, harm):
    with Rig(tmp_path, mode="testnet") as rig:
        symbol, venue = rig.setups[0].symbol, rig.venue
        rig.start().step_to(rig.setups[0].time)
        script = f"import os, sys; path = sys.argv[1]; {harm}"
        subprocess.run([sys.executable, "-c", script, rig.home.journal], check=True)
        rig.until(lambda: "under the daemon" in rig.daemon_status().faults.get("journal", ""))
        venue.cancel(*venue.stops(symbol))
        rig.until(lambda: venue.stops(symbol))
        rig.step_to(next(s.time for s in rig.setups if s.symbol != symbol and s.score >= 80))
        assert len(venue.requests("entry")) == 1
        status = json.loads(rig.kestrel("status", "--json").stdout)
        assert (status["health"], "journal" in status["faults"]) == ("degraded", True)

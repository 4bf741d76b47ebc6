"""Neither the console nor the journal's lock stands between the operator and a position."""

import signal
import socket
import sqlite3
from contextlib import chdir, closing

from kestrel.journal.commands import latest_commands
from kestrel.journal.database import read_journal
from tests.support.console import forked_console, give, signed_in
from tests.support.daemon import Rig


def commands(rig):
    with read_journal(rig.home.journal) as journal:
        return [(c.kind, c.state, c.source) for c in reversed(latest_commands(journal, 9))]


def test_trading_goes_on_with_the_console_frozen_and_a_flatten_with_the_journal_locked(tmp_path):
    with (
        Rig(tmp_path, mode="testnet") as rig,
        forked_console(rig.home) as (console, address, token),
        signed_in(address, token) as client,
    ):
        first, venue = rig.start(forked=True).sound[0], rig.venue
        second = next(s for s in rig.sound if s.symbol != first.symbol and s.score >= 80)
        with closing(sqlite3.connect(rig.home.journal, isolation_level=None)) as other:
            # The most that it can hold: a command half given, and a snapshot half read.
            half_given = socket.socket(socket.AF_UNIX)
            with chdir(rig.home.state):
                half_given.connect("commands.sock")
            half_given.sendall(b'{"asked": ')
            console.send_signal(signal.SIGSTOP)
            other.executescript("BEGIN; SELECT * FROM decision")
            rig.step_to(first.time)
            assert (venue.position(first.symbol) != 0, len(venue.stops())) == (True, 1)
            assert rig.kestrel("halt", "--flatten").returncode == 0
            assert (venue.position(first.symbol), rig.daemon_status().faults) == (0, {})
            console.send_signal(signal.SIGCONT)
            half_given.close()
            assert ">Done<" in give(client, "resume").text

            rig.step_to(second.time)
            assert venue.position(second.symbol) != 0
            other.rollback()
            other.execute("BEGIN IMMEDIATE")
            assert f"{second.symbol}: closed " in give(client, "flatten").text
            assert (venue.position(second.symbol), rig.home.halt_file.exists()) == (0, True)
        rig.until(lambda: len(commands(rig)) == 3)
        assert commands(rig)[1:] == [("resume", "done", "console"), ("flatten", "done", "console")]

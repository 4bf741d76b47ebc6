import json
import resource
import shutil
import signal
from contextlib import closing, contextmanager

import pytest

from kestrel.domain.engine_state import EngineState
from kestrel.domain.errors import InputError, JournalError
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.publiclog.verify import verify_log
from tests.support.alerts import KeptAlerts
from tests.support.records import Log, varied

DECISIONS = varied(5)


@contextmanager
def started(log):
    alerts = KeptAlerts()
    log.warnings = alerts.told
    with closing(Database(log.home.journal)) as database:
        yield Journal(database, log.path, "paper", log.sign, alerts)


def run(log, decisions=()):
    with started(log) as journal:
        for decision in decisions:
            journal.record(decision, EngineState())


def kept_aside(log):
    return [path.read_bytes() for path in sorted(log.home.logs.glob("*.damaged-*"))]


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path)
    run(log, DECISIONS[:4])
    return log


@pytest.mark.parametrize("stamped", [True, False])
def test_a_crash_at_any_point_of_a_write_leaves_each_decision_exactly_once(log, stamped):
    whole = log.path.read_bytes()
    ends = [at + 1 for at, byte in enumerate(whole) if byte == ord("\n")]
    in_a_character = whole.index("风".encode()) + 1
    for cut in (0, 1, in_a_character, *(end + step for end in ends for step in (-1, 0, 1))):
        log.write([whole[:cut]])
        if not stamped:
            (log.home.state / "public-log.stamp").unlink()

        run(log)

        assert log.path.read_bytes() == whole
        assert (log.warnings, kept_aside(log)) == ([], [])


DAMAGE = {
    "zeros after a power cut": lambda lines, other: [*lines[:3], bytes(900)],
    "a same-size edit": lambda lines, other: [lines[0].replace(b"late", b"soon"), *lines[1:]],
    "a line removed": lambda lines, other: [lines[0], *lines[2:]],
    "the last line twice": lambda lines, other: [*lines, lines[-1]],
    "a note at the end": lambda lines, other: [*lines, b"a note with no line break"],
    "line ends converted": lambda lines, other: [line[:-1] + b"\r\n" for line in lines],
    "another home's log": lambda lines, other: Log(other, varied(6, step=1000)).lines,
}  # fmt: skip


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_kept_aside_and_written_again(log, tmp_path, damage, running):
    whole, inode = log.lines, log.path.stat().st_ino
    found = DAMAGE[damage](whole, tmp_path / "other")

    if running:
        with started(log) as journal:
            log.write(found)
            journal.record(DECISIONS[4], EngineState())
    else:
        log.write(found)
        run(log, DECISIONS[4:])

    assert (log.lines[:4], verify_log(log.path).records, len(log.lines)) == (whole, 5, 5)
    assert kept_aside(log) == [b"".join(found)]
    assert ["damaged-1" in warning for warning in log.warnings] == [True]
    assert log.path.stat().st_ino == inode


def test_a_second_damage_does_not_overwrite_the_first_copy(log):
    for junk in (b"first\n", b"second\n"):
        log.write([junk])
        run(log)

    assert kept_aside(log) == [b"first\n", b"second\n"]


def test_a_file_that_is_removed_under_the_daemon_comes_back_whole(log):
    with started(log) as journal:
        log.path.unlink()
        journal.record(DECISIONS[4], EngineState())

    assert verify_log(log.path).records == 5


@pytest.mark.parametrize("backup", [True, False])
def test_an_old_or_lost_journal_does_not_fork_the_public_chain(log, tmp_path, backup):
    shutil.copy(log.home.journal, tmp_path / "backup")
    run(log, DECISIONS[4:])
    whole = log.lines
    log.home.journal.unlink()
    if backup:
        shutil.copy(tmp_path / "backup", log.home.journal)

    with pytest.raises(JournalError, match="goes on past the journal"):
        run(log)

    assert (log.lines, kept_aside(log)) == (whole, [])


def test_the_journal_refuses_another_key_even_with_the_log_gone(log, tmp_path):
    log.path.unlink()
    log.sign = Log(tmp_path / "other").sign

    with pytest.raises(InputError, match="another key"):
        run(log)


def test_a_disk_that_fills_in_the_middle_of_a_line_loses_nothing(tmp_path):
    log, limits = Log(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    # In memory, so that the limit on the size of files meets the public log alone.
    with closing(Database(None)) as database:
        journal = Journal(database, log.path, "paper", log.sign, KeptAlerts())
        for decision in DECISIONS:
            journal.record(decision, EngineState())
        handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            with pytest.raises(JournalError, match="cannot write"):
                journal.flush()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        assert verify_log(log.path).fault.kind == "torn"

        journal.flush()

    assert [json.loads(line)["seq"] for line in log.lines] == [1, 2, 3, 4, 5]
    assert kept_aside(log) == []

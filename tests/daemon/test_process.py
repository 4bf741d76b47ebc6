"""`kestrel run` as a process: what it sends to the venue, and how it takes signals and systemd."""

import os
import signal
from contextlib import closing, suppress
from dataclasses import replace
from decimal import Decimal

import pytest

from kestrel.domain.context import make_note
from kestrel.domain.times import DAY
from kestrel.journal.database import Database
from kestrel.journal.notes import JournalNotes
from tests.loopback.model import KEY, reply, says
from tests.support.daemon import Rig, small_market
from tests.support.inbox import TOKEN, Inbox

ANSWERS = {
    "CLEANUSDT": ("one", "PROCEED", "Trend and volume agree."),
    "DOUBTUSDT": ("two", "PROCEED", "<b>Overheated</b>,\x1b[31m and\nthere is risk. 风险"),
    "NEVERUSDT": ("six", "VETO", "The move is spent."),
}


def test_a_hesitant_yes_is_smaller_and_tighter_than_a_clean_one_and_a_veto_sends_nothing(tmp_path):
    def by_note(request):
        answers = (a for a in ANSWERS.values() if f"marker {a[0]}" in request.brief)
        return reply(request, *next(answers)[1:]) if request.is_ruling else reply(request)

    # Three coins with the same candles have the same setup. A note tells their briefs apart.
    triplets = [replace(small_market()[1], symbol=symbol) for symbol in ANSWERS]
    with (
        Inbox() as inbox,
        Rig(
            tmp_path,
            histories=triplets,
            model=by_note,
            mode="testnet",
            alerts__urls=inbox.apprise_url,
            alerts__heartbeat_url=inbox.url,
        ) as rig,
    ):
        setup, venue = rig.setups[0], rig.venue
        rig.start(process=True)
        with closing(Database(rig.home.journal)) as database:
            for symbol, (marker, *_) in ANSWERS.items():
                note = make_note(setup.time, setup.time + DAY, symbol, "test", f"marker {marker}")
                JournalNotes(database).add(note)
        rig.step_to(setup.time)
        status = rig.kestrel("status")
        assert rig.stop() == 0

        clean, doubt = (abs(venue.position(symbol)) for symbol in ("CLEANUSDT", "DOUBTUSDT"))
        (wide,), (tight,) = venue.stops("CLEANUSDT"), venue.stops("DOUBTUSDT")
        closer = abs(tight.trigger - setup.entry) / abs(wide.trigger - setup.entry)
        assert doubt / clean == pytest.approx(Decimal("0.6"), abs=Decimal("0.02"))
        assert closer == pytest.approx(Decimal("0.85"), abs=Decimal("0.02"))
        assert not [r for r in venue.requests("signed") if r.symbol == "NEVERUSDT"]

    assert [(r["symbol"], r["outcome"], r["risk_words"]) for r in rig.records()] == [
        ("CLEANUSDT", "approved", []),
        ("DOUBTUSDT", "approved", ["risk", "overheated"]),
        ("NEVERUSDT", "vetoed", []),
    ]
    for text in (rig.log(), rig.stderr(), status.stdout):
        assert r"<b>Overheated</b>,\x1b[31m and" in text
        assert "F-072: PROCEED with risk words: ['risk', 'overheated'] -> auto-tightening" in text
        assert not any(secret in text for secret in ("\x1b", KEY, TOKEN, venue.key.secret))
    assert [line.partition(":")[0] for line in inbox.lines()] == [
        "Filled CLEANUSDT short",
        "Filled DOUBTUSDT short",
    ]
    assert b"" in inbox.accepted, "no heartbeat came"


def test_systemd_hears_ready_watchdog_and_stopping_and_nothing_while_the_loop_hangs(
    tmp_path, systemd
):
    with Rig(tmp_path) as rig:
        rig.start(process=True)
        rig.until(lambda: "READY=1" in systemd.messages and systemd.feeds() > 2)

        rig.process.send_signal(signal.SIGHUP)
        rig.until_logged("SIGHUP: rules")

        # Opening a pipe that nobody writes to blocks the event loop, as a dead disk would.
        pipe = rig.home.state / "halt"
        rig.until(lambda: _made_pipe(pipe))
        rig.until(systemd.goes_quiet, "the watchdog to go quiet")
        fed, moved = systemd.feeds(), pipe.rename(tmp_path / "pipe")
        moved.write_text("")
        rig.until(lambda: systemd.feeds() > fed + 2)

        assert "STOPPING=1" not in systemd.messages
        assert rig.stop() == 0
        rig.until(lambda: "STOPPING=1" in systemd.messages)
    assert any(message.startswith("STATUS=paper, 0 open") for message in systemd.messages)


def test_sigterm_finishes_the_order_in_hand_and_leaves_its_stop(tmp_path):
    with Rig(tmp_path, model=says(), mode="testnet") as rig:
        setup, venue = rig.setups[0], rig.venue
        rig.start(forked=True)
        venue.inject("hang", on="entry", seconds=1, before=rig.process.terminate)
        venue.advance_to(setup.time)
        assert rig.process.wait(90) == 0
        assert venue.position(setup.symbol) != 0
        assert len(venue.stops(setup.symbol)) == len(venue.requests("entry")) == 1
    assert [record["outcome"] for record in rig.records()] == ["approved"]
    assert rig.log().index("Stopping.") < rig.log().index("Filled") < rig.log().index("Stopped.")


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("STABLE_PROMPT_TIME", "1", "no quorum"),
        ("KESTREL_ALERTS__URLS", f"nonsense://{TOKEN}", "alerts.urls"),
        ("KESTREL_MQTT__HOST", "mqtt://127.0.0.1", "write only the name"),
        ("KESTREL_MODE", "live", "audit"),
    ],
)
def test_a_start_that_must_not_be_is_refused_with_the_cause(tmp_path, name, value, said):
    with Rig(tmp_path) as rig:
        rig.env[name] = value
        refusal = rig.kestrel("run")
    assert (refusal.returncode, said in refusal.stderr) == (2, True), refusal.stderr
    assert TOKEN not in refusal.stderr


def _made_pipe(path):
    with suppress(FileExistsError):
        os.mkfifo(path)
        return True

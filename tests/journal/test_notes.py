import json
from contextlib import closing

import pytest

from kestrel.domain.context import make_note
from kestrel.domain.errors import InputError
from kestrel.domain.times import DAY, HOUR, parse_time
from kestrel.journal.database import Database
from kestrel.journal.notes import MAX_IN_FORCE, JournalNotes
from kestrel.journal.tables import NoteRow
from tests.support.builders import T0
from tests.support.command import kestrel


@pytest.fixture
def notes():
    with closing(Database(None)) as database:
        yield JournalNotes(database)


def note(text, symbol=None, received=T0):
    return make_note(received, received + HOUR, symbol, "wire", text)


def texts(notes, symbol="BTCUSDT", time=T0):
    return [note.text for note in notes.active(symbol, time)]


def test_a_note_counts_for_its_coin_from_its_receipt_until_its_expiry(notes):
    for text, symbol in (("all", None), ("own", "btc"), ("frog", "PEPE/USDT")):
        notes.add(note(text, symbol))
    assert texts(notes) == texts(notes, time=T0 + HOUR - 1) == ["own", "all"]
    assert texts(notes, "1000PEPEUSDT") == ["frog", "all"]
    assert texts(notes, time=T0 - 1) == texts(notes, time=T0 + HOUR) == []


def test_a_repeated_note_is_added_only_once_the_first_has_expired(notes):
    added = [notes.add(note("again", received=T0 + later)) for later in (0, 0, 60, HOUR)]
    assert added == [True, False, False, True]


def test_long_expired_notes_are_cleared_away(notes):
    notes.add(note("old"))
    notes.add(note("new", received=T0 + 2 * DAY))
    assert [note.text for note in notes.unexpired(0).values()] == ["new"]


def test_a_flood_of_news_is_refused_and_cannot_hide_a_delisting(notes):
    for n in range(1, MAX_IN_FORCE + 1):
        notes.database.stage(NoteRow, n, id=n, expires=T0 + HOUR, body=note(f"news {n}", "BTC"))
    with pytest.raises(InputError, match="which is the most"):
        notes.add(note("more news"))
    assert notes.add(note("To be delisted.", "BTC", received=T0 - 60))
    assert (texts(notes)[0], len(texts(notes))) == ("To be delisted.", 5)


def fill(notes, text, symbol):
    for n in range(1, MAX_IN_FORCE + 1):
        notes.database.stage(NoteRow, n, id=n, expires=T0 + HOUR, body=note(f"{text} {n}", symbol))


def test_a_flood_of_news_leaves_room_for_a_warning_to_the_whole_market(notes):
    fill(notes, "news", None)
    assert notes.add(note("A large exchange is hacked."))


def test_a_flood_of_warnings_shuts_out_neither_another_coins_nor_a_longer_one(notes):
    fill(notes, "hack", "ETH")
    assert notes.add(note("Hacked.", "BTC"))
    with pytest.raises(InputError, match="which is the most"):
        notes.add(note("Another hack.", "ETH"))
    assert notes.add(note("A later hack.", "ETH", received=T0 + 1))
    assert [len(notes.active("ETHUSDT", time)) for time in (T0, T0 + 1, T0 + HOUR)] == [1, 2, 1]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Bridge HACKED", "hack"),
        ("跨链桥被盗", "hack"),
        ("It lost its peg", "depeg"),
        ("即将下架", "delisting"),
        ("A hackathon", "news"),
        ("SOL was NOT hacked, and won't be delisted", "news"),
        ("项目没有被盗，也不会下架", "news"),
        ("No refunds after the hack", "hack"),
        ("It was not hacked, but it is delisted", "delisting"),
    ],
)
def test_the_kind_is_told_from_the_text_unless_it_is_given(text, kind):
    assert note(text).kind == kind
    assert make_note(0, 1, None, "wire", text, "NEWS").kind == "news"


def test_notes_are_added_listed_and_dropped_by_command(tmp_path):
    def run(*arguments):
        return kestrel("note", *arguments, "--home", tmp_path)

    adding = (
        "add",
        "The bridge was hacked.",
        "--symbol",
        "sol",
        "--source",
        "wire",
        "--expires",
        "6h",
    )
    assert "a PROCEED on SOLUSDT is escalated" in run(*adding).stdout
    assert "in force already" in run(*adding).stdout
    (listed,) = json.loads(run("list", "--json").stdout)
    assert parse_time(listed["expires"]) - parse_time(listed["received"]) == 6 * HOUR
    assert "escalates nothing" in run("add", "An exchange was hacked.").stdout
    assert [run("drop", listed["id"]).returncode for _ in range(2)] == [0, 2]
    assert "SOLUSDT" not in run("list").stdout


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ([" "], "text needs 1 to 1000"),
        (["x" * 1001], "not 1001"),
        (["x", "--expires", "soon"], "write it as 90s"),
        (["x", "--expires", "2020-01-01"], "expire after"),
        (["x", "--expires", "999d"], "within 90d"),
        (["x", "--kind", "rumour"], "news, hack, depeg, delisting"),
        (["x", "--symbol", "BTC/EUR"], "not a USDT perpetual"),
        (["Hacked.", "--symbol", "Solana"], "write SOL for Solana"),
        (["Hacked.", "--symbol", "SOLUSDC"], "write SOL for SOLUSDC"),
    ],
)
def test_a_bad_note_is_refused_with_the_mend(tmp_path, arguments, told):
    done = kestrel("note", "add", *arguments, "--home", tmp_path)
    assert done.returncode == 2
    assert told in done.stderr


def test_a_note_is_not_left_in_a_folder_that_is_no_home(tmp_path):
    done = kestrel("note", "add", "Hacked.", "--home", tmp_path / "typo")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])


def test_a_dropped_notes_number_goes_to_no_later_note(notes):
    notes.add(note("First."))
    assert notes.drop(1)
    notes.add(note("It was hacked."))
    assert (notes.drop(1), list(notes.unexpired(T0))) == (False, [2])

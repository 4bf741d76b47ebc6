from contextlib import closing

import pytest

from kestrel.domain.context import Headline
from kestrel.domain.errors import InputError
from kestrel.domain.facts import CalendarEntry, Event, make_fact
from kestrel.domain.times import DAY
from kestrel.journal.context import MAX_HEADLINES_A_DAY, MAX_OWN_FACTS, JournalContext
from kestrel.journal.database import Database

T = 1000 * DAY


@pytest.fixture
def store():
    with closing(Database(None)) as database:
        yield JournalContext(database)


def test_what_a_source_says_again_replaces_no_later_value(store):
    polled = make_fact(T, "fear_greed", 30, None, "index", DAY)
    store.add_facts([polled, make_fact(T + 1, "fear_greed", 5, None, "operator")])
    store.add_facts([make_fact(T + 2, "fear_greed", 30, None, "index", DAY - 2)])
    assert [fact.value for fact in store.facts()] == [30, 5]


def test_own_facts_are_bounded_but_each_can_still_be_renewed(store):
    store.add_facts([make_fact(T, f"x{n}", 1, None, "") for n in range(MAX_OWN_FACTS)])
    store.add_facts([make_fact(T + 1, "x0", 2, None, ""), make_fact(T, "fear_greed", 1, None, "")])
    with pytest.raises(InputError, match="which is the most"):
        store.add_facts([make_fact(T + 1, "one_more", 1, None, "")])
    assert len(list(store.facts())) == MAX_OWN_FACTS + 2


def test_a_title_is_new_again_only_after_a_month(store):
    store.add_headlines([Headline("Down", "wire", T, T)])
    assert store.unseen(["Down", "Up"], T + 29 * DAY) == ["Up"]
    assert store.unseen(["Down"], T + 30 * DAY) == ["Down"]


def test_a_flood_from_one_source_is_cut_off_and_shuts_out_no_other(store):
    with pytest.raises(InputError, match="items in a day"):
        store.add_headlines([Headline(f"{n}", "spam", T, T) for n in range(1500)])
    store.add_headlines([Headline("Hack", "wire", T, T)])
    assert len(store.headlines(0, T)) == MAX_HEADLINES_A_DAY + 1


def test_an_event_that_leaves_the_calendar_is_withdrawn_unless_it_has_passed(store):
    passed, moved, new = Event(T + 1, "CPI"), Event(T + 8, "Fed"), Event(T + 9, "Fed")
    store.set_calendar({passed, moved}, T)
    store.set_calendar({new}, T + 2)
    expected = [CalendarEntry(passed, T), CalendarEntry(moved, T, T + 2), CalendarEntry(new, T + 2)]
    assert store.calendar() == expected
    with pytest.raises(InputError, match="over 1000 events"):
        store.set_calendar({Event(T + n, "x") for n in range(1001)}, T)


def test_only_what_is_old_is_forgotten(store):
    for time in (T - 2 * DAY, T):
        store.add_facts([make_fact(time, "x", 1, None, "")])
        store.add_headlines([Headline("Down", "wire", time, time)])
        store.set_calendar({Event(time, "Fed")}, time)
    store.forget(T)
    kept = *store.facts(), *(e.event for e in store.calendar())
    assert [row.time for row in kept] + [h.first_seen for h in store.headlines(0, T)] == [T] * 3

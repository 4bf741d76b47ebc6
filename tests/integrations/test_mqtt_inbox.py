"""What waits on its way from MQTT to the journal, in which order, and what is refused."""

import json
from contextlib import closing

import pytest

from kestrel.domain.errors import InputError
from kestrel.domain.times import DAY, MINUTE, SECOND
from kestrel.integrations.mqtt.inbox import MOST_FACTS, MqttInbox, read_fact
from kestrel.journal.context import MAX_OWN_FACTS, JournalContext
from kestrel.journal.database import Database
from kestrel.journal.notes import MAX_IN_FORCE, MOST_WARNINGS, JournalNotes
from kestrel.market.recorded import SteppedClock

T = 1000 * DAY


class Rig:
    def __init__(self, database):
        self.clock = SteppedClock(T)
        self.context, self.notes = JournalContext(database), JournalNotes(database)
        self.inbox = MqttInbox(database, self.clock)

    def put(self, topic, **fields):
        self.inbox.put(topic, json.dumps(fields).encode())

    def store(self, count):
        return [self.inbox.store_next() for _ in range(count)]


@pytest.fixture
def rig():
    with closing(Database(None)) as database:
        yield Rig(database)


def test_a_fast_publisher_stores_its_newest_value_once_a_minute(rig):
    for n in range(61):
        rig.clock.time = T + n * SECOND
        rig.put("facts", name="flow", value=n)
        rig.store(1)
    stored = [(fact.time, fact.value) for fact in rig.context.facts()]
    assert stored == [(T + SECOND, 0), (T + MINUTE + SECOND, 60)]


def test_a_flood_of_names_is_refused_and_blocks_no_other_fact(rig):
    for n in range(MAX_OWN_FACTS + 1):
        rig.put("facts", name=f"x{n}", value=1)
    rig.put("facts", name="fear_greed", value=20)
    rig.store(MAX_OWN_FACTS + 2)
    names = [fact.name for fact in rig.context.facts()]
    assert (len(names), "fear_greed" in names) == (MAX_OWN_FACTS + 1, True)

    for n in range(MOST_FACTS):
        rig.put("facts", name="x0", value=1, symbol=f"C{n}X")
    with pytest.raises(InputError, match="too many facts"):
        rig.put("facts", name="x0", value=1)


def test_a_warning_passes_the_news_and_another_coins_warnings(rig):
    for n in range(MAX_IN_FORCE):
        rig.put("notes", text=f"news {n}")
        rig.put("notes", text=f"hack {n}", symbol="ETH", ttl=f"{5000 - n}s")
    with pytest.raises(InputError, match="too many news"):
        rig.put("notes", text="more news")
    rig.put("notes", text="Hacked.", symbol="BTC")
    rig.store(22)
    texts = [note.text for note in rig.notes.unexpired(T).values()]
    assert (texts[:3], texts[-1]) == (["hack 0", "Hacked.", "hack 1"], "news 0")


def test_warnings_on_more_coins_than_exist_are_refused(rig):
    for n in range(MOST_WARNINGS):
        rig.put("notes", text="Hacked.", symbol=f"C{n}X")
    with pytest.raises(InputError, match="too many warnings"):
        rig.put("notes", text="Hacked.", symbol="BTC")


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b'{"name": "x"}', "value: Field required"),
        (b'{"name": "x", "value": true}', "value"),
        (b'{"name": "x", "value": NaN}', "number"),
        (b'{"name": "x", "value": 1, "time": 0}', "time"),
        (b'{"name": "rsi", "value": 1}', "is taken"),
        (b" " * 2000, "2000 bytes"),
    ],
    ids=range(6),
)
def test_a_bad_message_is_refused_with_the_cause(payload, cause):
    with pytest.raises(InputError, match=cause):
        read_fact(payload, T, "mqtt")

from contextlib import closing

import pytest

from kestrel.daemon.fact_queue import MOST_FACTS, FactQueue
from kestrel.daemon.mqtt_messages import read_fact
from kestrel.domain.errors import InputError
from kestrel.domain.facts import make_fact
from kestrel.domain.times import DAY, MINUTE, SECOND
from kestrel.journal.context import MAX_OWN_FACTS, JournalContext
from kestrel.journal.database import Database

T = 1000 * DAY


@pytest.fixture
def store():
    with closing(Database(None)) as database:
        yield JournalContext(database)


def test_a_fast_publisher_stores_its_newest_value_once_a_minute(store):
    queue = FactQueue(store)
    for n in range(61):
        queue.put(make_fact(T + n * SECOND, "flow", n, None, "mqtt"))
        queue.store_next(T + n * SECOND)
    assert [(f.time, f.value) for f in store.facts()] == [
        (T + SECOND, 0),
        (T + MINUTE + SECOND, 60),
    ]


def test_a_flood_of_names_is_refused_and_blocks_no_other_fact(store):
    queue = FactQueue(store)
    for n in range(MAX_OWN_FACTS + 1):
        queue.put(make_fact(T, f"x{n}", 1, None, "mqtt"))
    queue.put(make_fact(T, "fear_greed", 20, None, "mqtt"))
    for _ in range(MAX_OWN_FACTS):
        queue.store_next(T)
    with pytest.raises(InputError, match="facts of your own"):
        queue.store_next(T)
    assert queue.store_next(T).name == "fear_greed"

    for n in range(MOST_FACTS):
        queue.put(make_fact(T, "x0", 1, f"C{n}X", "mqtt"))
    with pytest.raises(InputError, match="are waiting"):
        queue.put(make_fact(T, "x0", 1, None, "mqtt"))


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

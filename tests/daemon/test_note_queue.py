import pytest

from kestrel.daemon.note_queue import NoteQueue
from kestrel.domain.context import make_note
from kestrel.domain.errors import InputError
from kestrel.journal.notes import MAX_IN_FORCE, MOST_WARNINGS


def note(text, symbol=None, expires=1000):
    return make_note(0, expires, symbol, "wire", text)


async def test_a_warning_passes_the_news_and_another_coins_warnings():
    queue = NoteQueue()
    for n in range(MAX_IN_FORCE):
        queue.put(note(f"news {n}"))
        queue.put(note(f"hack {n}", "ETH", expires=5000 - n))
    with pytest.raises(InputError, match="waiting to be stored"):
        queue.put(note("more news"))
    queue.put(note("Hacked.", "BTC"))
    texts = [(await queue.get()).text for _ in range(22)]
    assert (texts[:3], texts[-1]) == (["hack 0", "Hacked.", "hack 1"], "news 0")


def test_warnings_on_more_coins_than_exist_are_refused():
    queue = NoteQueue()
    for n in range(MOST_WARNINGS):
        queue.put(note("Hacked.", f"C{n}"))
    with pytest.raises(InputError, match="coins are waiting"):
        queue.put(note("Hacked.", "BTC"))

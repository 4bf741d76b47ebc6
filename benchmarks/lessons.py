"""Picking five lessons from 10,000, all of them in scope, beside picking from 100."""

import random
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from kestrel.journal.database import Database
from kestrel.journal.lessons import JournalLessons
from kestrel.lessons.library import Library
from kestrel.lessons.settings import LessonSettings
from tests.support.builders import T0, a_setup
from tests.support.lessons import a_lesson

TARGET_MS = 10


def median_ms(size):
    chance = random.Random(1)

    def some_setup():
        facts = {name: round(chance.uniform(-3, 3), 2) for name in ("trend_4h", "extension")}
        return a_setup(facts=facts)

    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(Path(folder, "j.db"))) as journal,
    ):
        store = JournalLessons(journal)
        store.add([a_lesson(n, like=some_setup(), learned=T0 - n % 50) for n in range(size)])
        journal.commit()
        library, times = Library(store, LessonSettings()), []
        for setup in [some_setup() for _ in range(200)]:
            start = time.perf_counter()
            picked = library.pick(setup)
            times.append(time.perf_counter() - start)
            assert len(picked) == 5
    return 1000 * statistics.median(times)


def main():
    small, large = median_ms(100), median_ms(10_000)
    print(f"Picking 5 of 100 lessons: {small:.2f} ms; of 10,000: {large:.2f} ms")
    print(f"100 times the lessons take {large / small:.1f} times as long (target: {TARGET_MS} ms)")
    return 0 if large < TARGET_MS else 1


if __name__ == "__main__":
    sys.exit(main())

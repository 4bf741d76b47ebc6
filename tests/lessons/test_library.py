from contextlib import closing
from dataclasses import replace

import pytest

from kestrel.config.home import Home
from kestrel.domain.context import Label, LessonLabel
from kestrel.domain.lesson import Effect, Fate, LessonAudit, Reach, Scope
from kestrel.domain.setup import Side
from kestrel.engine.learning import read_library
from kestrel.journal.database import Database
from kestrel.journal.lessons import JournalLessons, copy_lessons
from kestrel.lessons.library import Library
from kestrel.lessons.settings import LessonSettings
from tests.support.builders import BAR, T0, a_setup
from tests.support.command import kestrel
from tests.support.lessons import a_lesson

SETTINGS = LessonSettings(groups={"pair": ["BTC", "ETH"]}, sectors={"memes": ["PEPE", "ETH"]})


@pytest.fixture
def database(tmp_path):
    Home(tmp_path).prepare()
    with closing(Database(Home(tmp_path).journal)) as database:
        yield database


@pytest.fixture
def library(database):
    return Library(JournalLessons(database), SETTINGS)


def picked(library, symbol="BTCUSDT", time=T0 + 9 * BAR):
    return [int(text.id, 16) for text in library.pick(a_setup(symbol, time=time))]


def audit(library, number, effect, fate, child=None, bars=1, r=1.0):
    use = LessonLabel(a_lesson(number).id, Label.CONFIRMED, True)
    library.audit(LessonAudit(use, f"decision {bars}", T0 + bars * BAR, effect, fate, r), child)


def test_a_lesson_reaches_its_scope_and_no_further(library):
    scopes = [(Reach.SYMBOL, "BTCUSDT"), (Reach.GROUP, "pair"), (Reach.SECTOR, "memes")]
    for number, scope in enumerate([*scopes, (Reach.MARKET, "")], 1):
        library.learn(a_lesson(number, scope=Scope(*scope)))

    assert picked(library, "BTCUSDT") == [1, 2, 4]
    assert picked(library, "ETHUSDT") == [2, 3, 4]
    assert picked(library, "1000PEPEUSDT") == [3, 4]
    assert picked(library, "SOLUSDT") == [4]


def test_the_five_nearest_are_picked_then_the_newest_then_by_id(library):
    library.learn(a_lesson(1, like=a_setup(side=Side.SHORT), learned=T0 + 5))
    library.learn(a_lesson(2, like=a_setup(facts={"extension": 1.3}), learned=T0 + 4))
    for number in (6, 4, 5):
        library.learn(a_lesson(number))
    library.learn(a_lesson(9, learned=T0 + 1))

    assert picked(library) == [9, 4, 5, 6, 2]


def test_a_lesson_and_its_retirement_count_only_from_when_they_were_stored(library):
    library.learn(a_lesson(1))
    audit(library, 1, Effect.MISLED, Fate.RETIRE, bars=2)

    assert [picked(library, time=T0 + bars * BAR) for bars in (-1, 1, 2)] == [[], [1], []]


def test_refining_retires_the_parent_and_links_a_child_of_the_same_scope(library, database):
    library.learn(a_lesson(1, scope=Scope(Reach.GROUP, "pair")))
    audit(library, 1, Effect.MISSED, Fate.REFINE, a_lesson(2))
    database.commit()

    parent, child = read_library(database)
    assert (parent.retirement.child, child.lesson.parent) == (child.lesson.id, parent.lesson.id)
    assert (picked(library, "ETHUSDT"), picked(library, "SOLUSDT")) == ([2], [])


@pytest.mark.parametrize("child", [2, 1], ids=["itself", "a retired lesson"])
def test_a_refinement_that_gives_nothing_new_is_a_keep(library, child):
    library.learn(a_lesson(1))
    audit(library, 1, Effect.MISSED, Fate.REFINE, a_lesson(2))
    audit(library, 2, Effect.HELPED, Fate.REFINE, a_lesson(child), bars=2)
    library.learn(a_lesson(1, learned=T0 + 3 * BAR))

    assert picked(library) == [2]


def test_misleading_three_times_retires_a_lesson_across_restarts(library, database):
    library.learn(a_lesson(1))
    for bars in (1, 2, 3):
        assert picked(library) == [1]
        audit(library, 1, Effect.MISLED, Fate.KEEP, bars=bars)
        database.commit()
        library = Library(JournalLessons(database), SETTINGS)

    assert picked(library) == []


@pytest.mark.parametrize(
    ("stakes", "kept"),
    [
        ([2, 2, -1, -1, -1], True),
        ([-1, 1, -2, -2, 1], True),
        ([3, 3, 3, *[-1] * 8], True),
        ([1, -1, -1, -1, -1], False),
        ([0.2, -2] * 6, False),
    ],
)
def test_a_lesson_is_retired_on_its_balance(library, stakes, kept):
    library.learn(a_lesson(1))
    for n, r in enumerate(stakes, 1):
        audit(library, 1, Effect.HELPED if r > 0 else Effect.MISLED, Fate.KEEP, bars=n, r=r)

    assert bool(picked(library, time=T0 + 99 * BAR)) is kept


def test_a_result_that_a_restart_brings_up_again_counts_once(library):
    library.learn(a_lesson(1))
    for _ in range(3):
        audit(library, 1, Effect.MISLED, Fate.KEEP)

    assert picked(library) == [1]


def test_outweighed_never_retires_a_lesson_whatever_the_learner_asks(library):
    library.learn(a_lesson(1))
    for bars, fate in enumerate([*Fate, *Fate], 1):
        audit(library, 1, Effect.OUTWEIGHED, fate, a_lesson(2), bars)

    assert picked(library) == [1]


def test_an_operator_lists_shows_and_retires_beside_a_running_library(library, database, tmp_path):
    marked_up = replace(a_lesson(1).text, lesson="Mind \x1b[31m the gap")
    library.learn(replace(a_lesson(1), text=marked_up))
    library.learn(a_lesson(2))
    audit(library, 1, Effect.HELPED, Fate.KEEP)
    database.commit()

    def lessons(*words):
        return kestrel("lessons", *words, "--home", tmp_path)

    listed = lessons("list").stdout
    assert "000000000001  market  helped 1\n    Mind \\x1b[31m the gap" in listed
    assert "Lessons are off: the advisor is the rubric" in listed
    assert "confirmed, relied on: helped, keep" in lessons("show", "000000000001").stdout
    for unclear in ("0000", "f"):
        assert lessons("retire", unclear).returncode == 2
    assert lessons("retire", "000000000001").returncode == 0
    assert picked(library) == [2]
    assert "000000000001" not in lessons("list", "--json").stdout
    assert '"retired_why": "by the operator"' in lessons("list", "--all", "--json").stdout


def test_a_library_moves_to_another_home_with_its_history(library, database):
    library.learn(a_lesson(1))
    audit(library, 1, Effect.MISSED, Fate.REFINE, a_lesson(2))
    database.commit()

    with closing(Database(None)) as other:
        assert copy_lessons(database, other) == 2
        assert read_library(other) == read_library(database)


def test_a_lesson_of_the_same_playbook_is_nearer_whatever_that_is_called(library):
    for number, playbook in enumerate(["breakout", "golden_cross", "squeeze"], 1):
        library.learn(a_lesson(number, like=a_setup(playbook=playbook)))

    for playbook, nearest in {"breakout": 1, "golden_cross": 2, "squeeze": 3, "new": 1}.items():
        assert int(library.pick(a_setup(playbook=playbook))[0].id, 16) == nearest

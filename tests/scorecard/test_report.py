import asyncio
import html
import json
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.cli.scorecard import print_comparison
from kestrel.config.home import Home
from kestrel.domain.fills import PaperSettings
from kestrel.domain.times import HOUR
from kestrel.engine.session import build_session
from kestrel.execution.kill_switch import HaltSwitch
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.reports.scorecard import scorecard_of
from kestrel.scorecard.comparisons import Comparison, Line
from kestrel.scorecard.intervals import Estimate
from kestrel.scorecard.report.page import line_chart, report_html
from tests.support.alerts import KeptAlerts
from tests.support.builders import T0, a_world, shipped_book
from tests.support.command import kestrel
from tests.support.replays import SMALL


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One in which a daemon has worked for three days."""
    home, clock, alerts = Home(tmp_path_factory.mktemp("home")), SteppedClock(), KeptAlerts()
    home.prepare()

    async def work(database):
        market = RecordedMarket(SMALL, clock, PaperSettings())
        journal = Journal(database, home.public_log, "paper", None, alerts)
        parts = {"advisor": RubricAdvisor(), "journal": journal, "switch": HaltSwitch(own=True)}
        session = build_session(a_world(clock, market, alerts), terms=PaperSettings(), **parts)
        for clock.time in market.closes()[830:1120]:
            await session.work(clock.time, shipped_book())

    with closing(Database(home.journal)) as database:
        asyncio.run(work(database))
    return home


def test_the_terminal_json_and_the_page_tell_one_story(home, tmp_path):
    page = tmp_path / "report.html"

    shown = kestrel("report", "--home", home.root, "--html", page).stdout
    card = json.loads(kestrel("report", "--home", home.root, "--json").stdout)

    assert card["decisions"] == len(home.public_log.read_bytes().splitlines())
    assert 0 < card["results"] < card["setups"]
    assert len(card["headline"]) == 2
    for text in (shown, html.unescape(page.read_text())):
        assert all(sentence in text for sentence in card["headline"])
        assert f"no result yet, which are left out: {card['setups'] - card['results']}." in text
        assert "too few to tell" in text
        assert all(symbol in text for symbol in card["comparisons"]["by_symbol"])


def test_since_leaves_out_what_came_before(home):
    whole, late, none = (
        json.loads(kestrel("report", "--home", home.root, "--json", "--since", since).stdout)
        for since in ("2020-01-01", "2025-01-11", "2030-01-01")
    )

    assert whole["setups"] > late["setups"] > none["setups"] == 0
    assert late["since"] == "2025-01-11T00:00:00Z"


@pytest.mark.parametrize("body", ["'{}'", "'{'"])
def test_a_damaged_trade_is_named_as_damage(home, tmp_path, body):
    copy = Home(shutil.copytree(home.root, tmp_path / "home"))
    with closing(sqlite3.connect(copy.journal)) as journal, journal:
        journal.execute(f"UPDATE trade SET body = {body}")

    done = kestrel("report", "--home", copy.root)

    assert (done.returncode, str(copy.journal) in done.stderr) == (1, True)


def test_it_reads_while_the_daemon_is_writing(home):
    with closing(sqlite3.connect(home.journal)) as daemon:
        daemon.execute("BEGIN IMMEDIATE")

        assert kestrel("report", "--home", home.root).returncode == 0


def test_a_home_with_no_journal_is_told_so_and_an_empty_one_has_a_report(tmp_path):
    done = kestrel("report", "--home", tmp_path)
    assert (done.returncode, "has no journal yet" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
    Home(tmp_path).prepare()
    Database(Home(tmp_path).journal).close()

    done = kestrel("report", "--home", tmp_path, "--html", tmp_path / "empty.html")

    assert "No trade has closed: the strategies gave no setup." in done.stdout
    assert "No trade has closed" in (tmp_path / "empty.html").read_text()


def test_the_page_is_never_written_over_a_file_of_another_kind(home):
    before = home.public_log.read_bytes()

    assert kestrel("report", "--home", home.root, "--html", home.public_log).returncode == 2
    assert home.public_log.read_bytes() == before


def test_the_page_stands_alone_and_shows_a_models_words_as_text(home):
    with closing(Database(home.journal)) as database:
        card = scorecard_of(database)
    words = '<img src="x.png">'
    card = replace(card, models=[words], lessons=replace(card.lessons, data_lessons={words: 1}))

    page = report_html(card, "Scorecard", [words])

    assert page.count("&lt;img") == 3
    assert not re.search(r"<(img|script|link|iframe|a)\b|url\(|@import|https?:", page)
    assert page.count("<polyline") == 3


def test_a_long_chart_is_thinned_without_losing_its_worst_hour():
    values = np.full(50_000, 100.0)
    values[12_345] = 0

    chart = line_chart(T0 + HOUR * np.arange(len(values)), values, steps=5)

    points = chart.points.split()
    assert len(points) < 1000
    assert "24.69,100.0" in points
    assert [label for _, label in chart.levels] == ["0", "20", "40", "60", "80", "100"]


def test_a_terminal_shows_the_best_and_the_worst_of_many_symbols(capsys):
    lines = {f"C{n}": Line(f"C{n}", Estimate.of(n * 7 % 20, 1, 1)) for n in range(20)}

    print_comparison(Comparison("By symbol", "", lines), short=True)

    shown = capsys.readouterr().out
    assert " ".join(re.findall(r"\+(\d+)\.00", shown)) == "19 18 17 16 15 14 5 4 3 2 1 0"
    assert "(8 more)" in shown

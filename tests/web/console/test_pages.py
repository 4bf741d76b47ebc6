import re
import shutil
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from kestrel.config.home import DEFAULTS, Home
from kestrel.domain.lesson import Retirement
from kestrel.domain.trade import OrderPlan, Trade, TradeState
from kestrel.journal.lessons import JournalLessons
from kestrel.journal.tables import DecisionRow, TradeRow
from kestrel.web.console.app import Console
from kestrel.web.console.guards import ensure_token
from kestrel.web.console.pages import PAGE
from kestrel.wiring.journal import write_journal
from tests.support.builders import T0
from tests.support.console import served, signed_in
from tests.support.lessons import a_lesson
from tests.support.records import varied


@pytest.fixture
def client(tmp_path):
    token = ensure_token(home := Home(tmp_path))
    with served(Console(home)) as address, signed_in(address, token) as client:
        yield client


def test_paging_shows_each_decision_once(client, tmp_path):
    with write_journal(Home(tmp_path)) as database:
        for seq, d in enumerate(varied(PAGE + 3), 1):
            database.stage(DecisionRow, d.id, id=d.id, time=d.setup.time, seq=seq, body=d)
        database.commit()
    first = client.get("/decisions").text
    second = client.get(re.search(r'href="(\S+)">Older', first)[1]).text
    assert [int(n) for n in re.findall(r"No\. (\d+)", first + second)] == [*range(PAGE + 3, 0, -1)]
    assert "Older" not in second


def test_a_position_with_no_take_profit_or_time_limit_is_shown(client, tmp_path):
    (made,) = varied(1)
    plan = OrderPlan("BTCUSDT", made.setup.side, *map(Decimal, (1, 100, 95)), None, 3, None)
    trade = Trade(key := made.id, T0, plan, TradeState.OPEN, plan.quantity, plan.price, T0)
    with write_journal(Home(tmp_path)) as database:
        database.stage(DecisionRow, key, id=key, time=T0, seq=1, body=made)
        database.stage(TradeRow, key, decision_id=key, state="open", closed=None, body=trade)
        database.commit()
    assert "no limit" in client.get("/").text
    assert "<td>open</td>" in client.get("/trades").text


def test_lessons_are_text_and_the_retired_are_apart(client, tmp_path):
    active, retired = a_lesson(1), a_lesson(2)
    active = replace(active, text=replace(active.text, lesson="<i>Wait</i>"))
    with write_journal(Home(tmp_path)) as database:
        JournalLessons(database).add([active, retired, Retirement(retired.id, T0, "it misled")])
        database.commit()
    shown, gone = (client.get(path).text for path in ("/lessons", "/lessons?show=retired"))
    assert ("&lt;i&gt;Wait" in shown, retired.id in shown) == (True, False)
    assert ("it misled" in gone, active.id in gone) == (True, False)


def test_with_no_daemon_the_rules_follow_their_files(client, tmp_path):
    limits = shutil.copytree(DEFAULTS / "rules", tmp_path / "rules") / "limits.yaml"
    assert "risk_per_trade_pct: 0.5\n" in client.get("/rules").text
    limits.write_text(limits.read_text().replace("trade_pct: 0.5", "trade_pct: 0.25"))
    assert "risk_per_trade_pct: 0.25\n" in client.get("/rules").text
    assert "2000 characters" in client.get("/rules", params={"sentence": "x" * 2001}).text
    limits.write_text("leverage: [")
    assert all("limits.yaml:" in client.get(path).text for path in ("/", "/rules"))


def test_every_page_of_a_home_of_the_first_release_opens(client, tmp_path):
    old = Path(__file__).parents[2] / "promises/homes/0.1.0"
    shutil.copytree(next(old.rglob("journal.db")).parents[1], tmp_path, dirs_exist_ok=True)
    listed = client.get("/decisions?show=all").text
    paths = re.findall(r'href="((?:decisions|setups)/[^"]+)"', listed)
    assert paths
    for path in ("/", "/trades", "/trades.csv", "/fills.csv", "/lessons", "/rules", *paths[:12]):
        assert client.get(path).status_code == 200, path

import os
import re
from contextlib import closing

import pytest

from kestrel.config.home import DEFAULTS, Home
from kestrel.config.settings import load_settings
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.lessons import JournalLessons
from tests.loopback.venue import LoopbackVenue, steady
from tests.support.command import kestrel
from tests.support.inbox import free_port
from tests.support.lessons import a_lesson
from tests.support.rule_files import edit
from tests.support.trading import Site


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_it_writes_the_shipped_files_and_overwrites_none(tmp_path):
    home = tmp_path / "new" / "home"
    assert kestrel("init", home).returncode == 0
    assert files(home / "rules") == files(DEFAULTS / "rules")
    assert (home / "state").stat().st_mode & 0o077 == 0
    (home / "config/kestrel.yaml").write_text("mode: testnet\n")
    (home / "rules/limits.yaml").unlink()
    assert kestrel("init", "--home", home).stdout.count("wrote") == 1
    assert (home / "config/kestrel.yaml").read_text() == "mode: testnet\n"
    assert files(home / "rules") == files(DEFAULTS / "rules")


async def test_from_carries_a_paper_homes_work_into_one_that_can_go_live(tmp_path):
    async with LoopbackVenue([steady("BTCUSDT", 100)]) as venue:
        venue.advance(3000)
        paper, live = Site(tmp_path / "paper", venue, mode="paper"), tmp_path / "live"
        threshold = paper.home.rules / "threshold.yaml"
        threshold.write_text(threshold.read_text().replace("base: 80", "base: 85"))
        await paper.hold("BTCUSDT")
        await paper.run("advisor", "audit")
        await paper.run("halt")
        (paper.home.artefacts / "ab").mkdir(parents=True)
        (paper.home.artefacts / "ab/abcd.json").write_text("{}")
        with closing(Database(paper.home.journal)) as database:
            JournalLessons(database).add([a_lesson(1)])
            database.commit()

        for _ in range(2):
            assert kestrel("init", live, "--from", paper.home.root).returncode == 0
        assert files(live / "rules") == files(paper.home.rules)
        assert files(live / "state/artefacts") == {"ab/abcd.json": b"{}"}
        assert {p.name for p in (live / "state").iterdir()} == {"artefacts", "audits", "journal.db"}
        assert not files(live / "logs")
        with closing(Database(live / "state/journal.db")) as database:
            assert JournalLessons(database).lessons() == [a_lesson(1)]
            assert queries.trades(database) == list(queries.decisions(database)) == []
        assert (await Site(live, venue).run("doctor")).returncode == 0


def test_from_says_when_a_rule_file_that_it_keeps_differs(tmp_path):
    for name in ("old", "new"):
        kestrel("init", tmp_path / name)
    (tmp_path / "old/rules/limits.yaml").write_text("edited")
    done = kestrel("init", tmp_path / "new", "--from", tmp_path / "old")
    assert done.stdout.count("which differs from") == 1
    assert files(tmp_path / "new/rules") == files(DEFAULTS / "rules")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("new", "--from", "nowhere"), "not a Kestrel home"),
        (("old", "--from", "old"), "the new home itself"),
        (("old/config/kestrel.yaml",), "is a file"),
    ],
)
def test_a_mistaken_path_is_refused_and_nothing_is_written(tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    kestrel("init", "old")
    before, done = sorted(tmp_path.rglob("*")), kestrel("init", *arguments)
    assert (done.returncode, said in done.stderr) == (2, True)
    assert sorted(tmp_path.rglob("*")) == before


def test_status_names_the_home_that_it_found_by_itself(tmp_path, monkeypatch):
    kestrel("init", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert kestrel("status").stdout.splitlines()[1].split() == ["Home", str(tmp_path)]


def test_from_carries_every_setting_that_is_not_the_modes_or_the_accounts(tmp_path):
    old, new = Home(tmp_path / "old"), Home(tmp_path / "new")
    kestrel("init", old.root)
    (old.root / "events.csv").write_text("time,name\n")
    old.settings_file.write_text(
        "mode: testnet\nexchange: {id: okx, base_url: 'http://127.0.0.1:9', timeframe: 5m}\n"
        "universe:\n  symbols: [BTC, 1000PEPE, ON]\n"
        "feed:\n  delay: 0\ncontext: {events: events.csv}\n"
        "advisor:\n  instructions: |\n    看趋势。\n    Mind: #1.\n"
        "  extra_body: {a: '1', b: 1, c: no}\n",
        "utf-8",
    )
    done = kestrel("init", new.root, "--from", old.root)
    assert "but for: mode, exchange.base_url, feed.delay" in done.stdout
    expected = load_settings(old, {}).model_dump() | {"mode": "paper"}
    expected["exchange"]["base_url"] = expected["feed"]["delay"] = None
    assert load_settings(new, {}).model_dump() == expected
    assert (new.root / "events.csv").exists()
    assert "was there already" in kestrel("init", new.root, "--from", old.root).stdout


def carry(tmp_path, settings):
    old, new = Home(tmp_path / "old"), Home(tmp_path / "new")
    (old.root / "config").mkdir(parents=True)
    old.settings_file.write_text(settings, "utf-8")
    return new, kestrel("init", new.root, "--from", old.root)


def test_from_leaves_the_account_behind_under_pasted_no_break_spaces(tmp_path):
    new, _ = carry(tmp_path, "exchange:\n\xa0\xa0id: okx  # mine\n\xa0\xa0sub_account: true\n")
    exchange = load_settings(new, {}).exchange
    assert (exchange.id, exchange.sub_account) == ("okx", False)
    assert "# mine" in new.settings_file.read_text()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("exchange: bybit\n", "cannot be copied"),
        ("- mode\n", "cannot be copied"),
        ("advisor: {knowledge_cutoff: 2024-13-01}\n", "cannot be copied"),
        ("advisor:\n  <<: {audit_waiver: trusted}\n", "advisor.audit_waiver must not be copied"),
    ],
)
def test_from_refuses_settings_that_it_cannot_copy_safely(tmp_path, settings, said):
    new, done = carry(tmp_path, settings)
    assert (done.returncode, said in done.stderr, new.root.exists()) == (2, True, False)


@pytest.mark.parametrize("source", [(), ("--from", "old")])
def test_a_home_for_another_mode_needs_no_edit_but_a_new_confirmation(
    tmp_path, monkeypatch, source
):
    monkeypatch.chdir(tmp_path)
    assert len(kestrel("init", "old").stdout.splitlines()) < 6
    edit(tmp_path / "old/config/kestrel.yaml", "sub_account: false", "sub_account: true")
    edit(tmp_path / "old/config/kestrel.yaml", "\nlessons:", "\nwebhook: {port: 8741}\nlessons:")
    (tmp_path / "old/rules/schemas/signals.schema.json").write_text("an older release's")

    done, new = kestrel("init", "new", "--mode", "live", *source), Home(tmp_path / "new")

    assert re.findall(r"^ *(mode: \w+|sub_account: \w+)", new.settings_file.read_text(), re.M) == [
        "mode: live",
        "sub_account: false",
    ]
    assert files(new.rules) == files(DEFAULTS / "rules")
    assert ("port 8741: stop the daemon in old" in done.stdout) == bool(source)
    again = kestrel("init", "new", "--mode", "testnet", *source)
    assert (again.returncode, "name a new folder" in again.stderr) == (2, True)


@pytest.mark.parametrize("command", ["status", "run", "doctor", "advisor audit"])
def test_the_folder_that_holds_the_homes_is_not_taken_for_one(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KESTREL_EXCHANGE__BASE_URL", f"http://127.0.0.1:{free_port()}")
    kestrel("init", "live")
    done = kestrel(*command.split())
    assert (done.returncode, "not a Kestrel home" in done.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["live"]


def test_root_may_read_and_halt_another_users_home_but_not_write_to_it(tmp_path, monkeypatch):
    kestrel("init", tmp_path)
    if os.geteuid() == 0:
        os.chown(tmp_path / "state", 1234, 1234)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    for command in ("advisor audit --home", "console --show-token --home", "init"):
        done = kestrel(*command.split(), tmp_path)
        assert (done.returncode, "sudo -u" in done.stderr) == (2, True)
    assert not files(tmp_path / "state")
    assert [kestrel(name, "--home", tmp_path).returncode for name in ("status", "halt")] == [0, 0]


def test_rules_check_names_the_strategies_that_will_run(tmp_path):
    def named():
        return re.search("strategies  (.*)", kestrel("rules", "check", tmp_path).stdout)[1]

    kestrel("init", tmp_path)
    assert named().count("(an example)") == 3
    edit(tmp_path / "config/kestrel.yaml", "mode: paper", "mode: live")
    assert named() == "none"
    with (tmp_path / "rules/playbooks.yaml").open("a") as file:
        file.write("custom: {up: {long: close > open}}\n")
    (tmp_path / "rules/signals.yaml").write_text("strategies: {tv: {stop_pct: 5, target: none}}")
    assert named() == "up, tv (signals)"

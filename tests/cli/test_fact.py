import json

import pytest
import yaml

from kestrel.config.home import Home
from kestrel.domain.facts import make_fact
from kestrel.journal.context import JournalContext
from kestrel.system.clock import wall_time
from kestrel.wiring.journal import write_journal
from tests.support.command import kestrel


@pytest.fixture
def home(tmp_path):
    assert kestrel("init", tmp_path / "home").returncode == 0
    rubric = tmp_path / "home/rules/rubric.yaml"
    listed = {"facts": ["etf_flow", "btc_flow", "fear_greed"]}
    rubric.write_text(yaml.safe_dump(yaml.safe_load(rubric.read_text()) | listed))
    return tmp_path / "home"


def fact(home, *arguments):
    return kestrel("fact", *arguments, "--home", home)


def held(home):
    facts = json.loads(fact(home, "list", "--json").stdout)
    return [(each["name"], each["symbol"], each["value"]) for each in facts]


@pytest.mark.parametrize(
    ("name", "value", "line"),
    [
        ("etf_flow", "-1.5", "Etf flow: -1.5"),
        ("ETF_flow", "−2%", "Etf flow: -2"),
        ("btc_flow", "3e2", "TopCoin flow: 300"),
        ("fear_greed", "20", "Fear and greed: 20 of 100"),
    ],
)
def test_it_shows_what_the_model_will_see(home, name, value, line):
    done = fact(home, "set", name, value)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[1] == f"The model will see: {line}"


@pytest.mark.parametrize(
    ("name", "warning"), [("whales", "No brief shows whales"), ("stablecoin_supply", "this level")]
)
def test_it_says_where_no_brief_will_show_the_fact(home, name, warning):
    done = fact(home, "set", name, "1")
    assert (warning in done.stderr, "will see" in done.stdout) == (True, False)


def test_a_symbol_is_held_against_the_fixed_list_or_else_the_daemons_universe(home, monkeypatch):
    def warning(symbol):
        return fact(home, "set", "etf_flow", "1", "--symbol", symbol).stderr

    assert "could not be checked" in warning("SOL")
    with write_journal(Home(home)) as database:
        JournalContext(database).stage_scanned(["1000PEPEUSDT"])
        database.commit()
    assert (warning("pepe"), "SOLUSDT is outside the universe" in warning("SOL")) == ("", True)
    monkeypatch.setenv("KESTREL_UNIVERSE__SYMBOLS", '["SOL"]')
    assert (warning("SOL"), "outside the universe" in warning("PEPE")) == ("", True)


def test_a_newer_value_replaces_an_older_and_a_dropped_one_is_unknown(home):
    for arguments in (["1"], ["2"], ["3", "--symbol", "sol"]):
        fact(home, "set", "etf_flow", *arguments)
    assert held(home) == [("etf_flow", None, 2), ("etf_flow", "SOLUSDT", 3)]

    assert fact(home, "drop", "etf_flow").returncode == 0
    assert held(home) == [("etf_flow", "SOLUSDT", 3)]
    assert "has no value for the market" in fact(home, "drop", "etf_flow").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("x", "nan"), "not a number"),
        (("x", "1,500"), "not a number"),
        (("x", "1e99"), "needs a number within"),
        (("etf flow", "1"), "not a fact's name"),
        (("breadth", "1"), "works out breadth itself"),
        (("x", "1", "--symbol", "Solana"), "write SOL for Solana"),
        (("x", "1", "--ttl", "999d"), "at most"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_stored(home, arguments, cause):
    done = fact(home, "set", *arguments)
    assert (done.returncode, cause in done.stderr, held(home)) == (2, True, [])


def test_a_folder_that_is_no_home_is_left_alone(tmp_path):
    done = fact(tmp_path, "set", "x", "1")
    assert ("not a Kestrel home" in done.stderr, list(tmp_path.iterdir())) == (True, [])


def test_the_exchanges_many_facts_are_listed_before_your_own(home):
    assert fact(home, "set", "etf_flow", "1").returncode == 0
    with write_journal(Home(home)) as database:
        theirs = make_fact(wall_time(), "taker_flow", 5, "BTCUSDT", "exchange")
        JournalContext(database).add_facts([theirs])
    names = [line.split()[0] for line in fact(home, "list").stdout.splitlines()]
    assert names == ["taker_flow", "etf_flow"]

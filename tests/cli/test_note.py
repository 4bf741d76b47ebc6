import json

import pytest

from kestrel.context.files import read_notes
from tests.support.command import kestrel
from tests.support.rule_files import copy_rules


@pytest.fixture
def home(tmp_path):
    copy_rules(tmp_path / "rules")
    (tmp_path / "config").mkdir()
    settings = "universe: {symbols: [SOLUSDT]}\ncontext: {coin_names: {ONDO: [Ondo Finance]}}\n"
    (tmp_path / "config/kestrel.yaml").write_text(settings)
    return tmp_path


def add(home, *arguments):
    return kestrel("note", "add", *arguments, "--home", home)


def test_it_shows_what_the_model_will_see(home):
    done = add(home, "Solana, a Top 10 coin, is at $140 like Ondo Finance", "--symbol", "SOL")

    shown = '"ThisCoin, a Top 10 coin, is at [number] like CoinP"'
    assert (done.stdout.splitlines()[1], done.stderr) == (f"The model will see: {shown}", "")


def test_a_symbol_outside_the_universe_is_warned_of(home):
    assert "SLOUSDT is outside the universe" in add(home, "Hacked.", "--symbol", "SLO").stderr


def test_broken_rules_keep_no_warning_out(home):
    (home / "rules/rubric.yaml").write_text("[")

    done = json.loads(add(home, "Hacked.", "--symbol", "SOL", "--json").stdout)

    assert (done["added"], done["shown"]) == (True, '"Hacked."')


def test_on_the_market_only_an_explicit_kind_escalates_and_an_export_keeps_that(home):
    assert "It escalates nothing" in add(home, "Some exchange was hacked.").stdout
    assert "on any coin is escalated" in add(home, "USDT is at 0.9.", "--kind", "depeg").stdout

    kestrel("data", "context", "--out", home / "seen", "--home", home)

    notes = read_notes(home / "seen").notes
    assert {note.kind: note.alarming for note in notes} == {"hack": False, "depeg": True}

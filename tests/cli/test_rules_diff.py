"""A journal is written by the real engine, then read through edited rules."""

import asyncio
import json

import pytest

from kestrel.config.rule_files import load_rule_book
from kestrel.domain.ruling import Action, Advice, Cause
from kestrel.domain.times import iso
from tests.support.bench import Bench
from tests.support.builders import BAR, T0, a_ruling
from tests.support.command import kestrel
from tests.support.rule_files import copy_rules, edit

NO = a_ruling(Action.VETO)


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "state").mkdir()
    bench = Bench(tmp_path / "state")
    bench.journal.use_book(bench.book)
    yield bench
    bench.database.close()


@pytest.fixture
def new(tmp_path):
    return copy_rules(tmp_path / "new")


async def diff(new, *options):
    done = await asyncio.to_thread(kestrel, "rules", "diff", new, "--home", new.parent, *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--json" in options else done.stdout


async def endings(new, *options):
    changes = (await diff(new, "--json", *options))["changes"]
    return {c["symbol"]: c["after"]["limit"] or c["after"]["outcome"] for c in changes}


async def test_unedited_rules_change_nothing(bench, new):
    coins = [f"{letter}USDT" for letter in "ABCDE"]
    await bench.cycle(*coins, **dict.fromkeys(coins, NO))
    await bench.cycle(
        *[("FUSDT", 90), ("GUSDT", 77), ("HUSDT", 76), ("IUSDT", 71), ("JUSDT", 60)],
        FUSDT=a_ruling(Action.SWITCH, switch_to="B"),
        HUSDT=a_ruling(reason="Some risk."),
        IUSDT=Advice("scripted", cause=Cause.UNREACHABLE),
    )
    outcomes = [record["outcome"] for record in bench.records[5:]]
    assert outcomes == ["switched", "approved", "below_threshold", "advisor_failed"]

    result = await diff(new, "--json")

    assert (result["rulings"], result["changes"], result["edits"]) == (9, [], [])
    assert result["never_asked"] == {"out_of_reach": 1}


async def test_a_new_word_shows_the_smaller_size_and_the_closer_stop(bench, new):
    await bench.cycle("AUSDT", "BUSDT", AUSDT=a_ruling(reason="A thin case."))
    edit(new / "risk_lexicon.yaml", "  risk: [", "  thin: [thin]\n  risk: [")

    shown = await diff(new)

    assert "risk_lexicon.terms.thin added" in shown
    assert "1 of 2 stored rulings would end differently." in shown
    assert (
        "quantity 10 → 9; stop-loss 95 → 95.25; now size x 0.9, stop-loss 5% closer (thin)" in shown
    )
    assert "only the published reason" in shown


async def test_a_tighter_limit_blocks_on_the_account_as_it_stood(bench, new):
    await bench.cycle("AUSDT", "BUSDT")
    edit(new / "limits.yaml", "max_positions: 5", "max_positions: 1")
    assert await endings(new) == {"BUSDT": "max_positions"}


async def test_a_looser_limit_sizes_what_it_had_blocked(bench, new):
    await bench.cycle("AUSDT", "BUSDT", "CUSDT", "DUSDT")
    edit(new / "limits.yaml", "per_side: 3", "per_side: 4")
    (change,) = (await diff(new, "--json"))["changes"]
    assert (change["seq"], change["before"]["limit"]) == (4, "max_positions_per_side")
    assert float(change["after"]["quantity"]) > 9


async def test_the_streak_is_counted_afresh_as_the_engine_would(bench, new, tmp_path):
    edit(new / "threshold.yaml", "every: 5", "every: 1")
    edit(new / "threshold.yaml", "min_confidence: 0.5", "min_confidence: 0.6")
    (tmp_path / "other").mkdir()
    other = Bench(tmp_path / "other")
    other.book = load_rule_book(new)
    for each in (bench, other):
        await each.cycle("AUSDT", ("BUSDT", 78), AUSDT=a_ruling(confidence=0.55))
        await each.cycle(("CUSDT", 72), ("DUSDT", 71))
    other.database.close()

    really = {
        edited["symbol"]: edited["outcome"]
        for old, edited in zip(bench.records, other.records, strict=True)
        if old["outcome"] != edited["outcome"]
    }
    assert await endings(new) == really == {"AUSDT": "low_confidence", "CUSDT": "approved"}


async def test_it_says_what_it_cannot_know(bench, new):
    await bench.cycle(("AUSDT", 75), ("BUSDT", 65))
    edit(new / "threshold.yaml", "base: 80", "base: 70")
    edit(new / "playbooks.yaml", "min_score: 60", "min_score: 50")

    shown = await diff(new)

    assert "below_threshold → passes both gates; threshold 80 → 70" in shown
    assert "never asked about have no ruling to judge: out_of_reach 1." in shown
    assert "1 of those that were out of reach would now go to the advisor" in shown
    assert "their size is unknown" in shown
    assert "The playbooks differ" in shown


async def test_a_newly_passing_ruling_flinches_on_the_losing_streak_of_its_time(bench, new):
    await bench.cycle("AUSDT")
    bench.price("AUSDT", 94)
    await bench.cycle(("BUSDT", 75), BUSDT=a_ruling(reason="Some risk."))
    edit(new / "threshold.yaml", "base: 80", "base: 70")
    edit(new / "risk_lexicon.yaml", "losses: 3", "losses: 1")
    (change,) = (await diff(new, "--json"))["changes"]
    assert change["after"]["position_scale"] == 0.5


async def test_a_higher_base_puts_a_setup_out_of_reach_and_since_leaves_out_the_past(bench, new):
    await bench.cycle("AUSDT")
    await bench.cycle(("BUSDT", 90))
    edit(new / "threshold.yaml", "base: 80", "base: 100")

    assert await endings(new) == {"AUSDT": "out_of_reach", "BUSDT": "below_threshold"}
    assert await endings(new, "--since", iso(T0 + BAR)) == {"BUSDT": "below_threshold"}


def test_a_home_with_no_journal_is_told_so_and_gets_none(new, tmp_path):
    done = kestrel("rules", "diff", new, "--home", tmp_path)
    assert (done.returncode, "no journal" in done.stderr) == (2, True)
    assert not (tmp_path / "state").exists()

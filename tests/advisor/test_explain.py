import json

from kestrel.domain.context import make_note
from kestrel.domain.fills import PaperSettings
from kestrel.domain.times import DAY
from kestrel.engine.session import TradingSession
from kestrel.journal.notes import JournalNotes
from tests.loopback.model import reply, says
from tests.support.advising import advise
from tests.support.bench import Bench
from tests.support.builders import BAR, T0, a_setup
from tests.support.command import kestrel


def explain(rig, *arguments):
    return kestrel("explain", *arguments, "--home", rig.home.root)


def hesitant(request):
    if request.number == 1:
        return "\x1b[2JI would rather not say."
    return reply(request, reason="Some risk, and it is 超买.")


async def test_a_decision_is_shown_from_setup_to_result(rig):
    rig.model.script, bench = hesitant, Bench(rig.home.state)
    JournalNotes(bench.database).add(make_note(T0, T0 + DAY, None, "wire", "Bitcoin is calm."))
    async with rig.replay() as advisor:
        session = TradingSession(advise(bench, advisor).engine, bench.journal, PaperSettings())
        bench.journal.listeners.append(session)
        bench.clock.time, bench.script.found = T0, [a_setup("AUSDT")]
        await session.work(T0, bench.book)
    bench.price("AUSDT", 111)
    bench.clock.time, bench.script.found = T0 + BAR, []
    await session.work(T0 + BAR, bench.book)
    bench.journal.flush()

    shown = explain(rig, 1).stdout
    for part in (
        "Decision 1: AUSDT long, approved",
        "Bitcoin is calm.",
        '"TopCoin is calm."',
        "dropped: it holds no JSON object",
        "\\x1b[2JI would rather",
        "ruling 100%",
        "85 → 95",
        "95 → 95.75  (15% closer, for: risk, 超买)",
        "10 → 6",
        "by target",
        "With the flinch's stop",
    ):
        assert part in shown
    assert shown.count("kept: ") == 4
    whole = json.loads(explain(rig, 1, "--json").stdout)
    assert sorted(sample["kept"] for sample in whole["samples"]) == [False] + [True] * 4
    assert (whole["trade"]["exit"], whole["result"]["exit"]) == ("target", "target")

    rig.frozen[0].unlink()
    assert "has been deleted" in explain(rig, 1).stdout


async def test_decisions_that_sent_nothing_say_why(rig):
    bench = Bench(rig.home.state)
    scripts = (
        lambda r: reply(r, "PROCEED" if r.number == 0 else "SWITCH"),
        says(confidence=0.2),
        says(score_delta=-20),
    )
    async with rig.replay(retries=0) as advisor:
        for coin, rig.model.script in zip("ABC", scripts, strict=True):
            await advise(bench, advisor).cycle(f"{coin}USDT", ("JUSDT", 60))
        rig.model.close()
        await bench.cycle("DUSDT")
    async with rig.replay(provider="rubric") as advisor:
        await advise(bench, advisor).cycle({"symbol": "EUSDT", "facts": {"trend_4h": -4}})
    told = ("outvoted", "0.2 → refused", "85 → 65", "cannot connect", "applied in code")
    for seq, part in enumerate(told, 1):
        shown = explain(rig, seq).stdout
        assert part in shown
        assert "None was sent." in shown
    missing = explain(rig, 6)
    assert (missing.returncode, missing.stderr) == (
        2,
        "There is no decision 6: they run from 1 to 5.\n",
    )


def test_a_folder_without_a_journal_is_not_given_one(tmp_path):
    done = kestrel("explain", 1, "--home", tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])

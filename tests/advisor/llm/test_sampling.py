import asyncio
import random
import shutil
import threading
from collections import Counter

import pytest

from kestrel.advisor.llm.sampler import Lane
from kestrel.advisor.prompt import Prompt, strict_object
from kestrel.advisor.reply import NoSampleError
from kestrel.domain.ruling import Cause, Outcome, Question
from kestrel.domain.times import HOUR
from kestrel.market.recorded import SteppedClock
from tests.loopback.model import Http, reply, says
from tests.support.advising import advise, question, until
from tests.support.bench import Bench
from tests.support.builders import T0, a_setup, book_with, shipped_book

BOOK = shipped_book()
LEARNER = Prompt(
    "Explain a result as JSON.", "It lost.", strict_object({"why": {"type": "string"}})
)


def held(gate, script=reply, only=lambda request: True):
    def wait(request):
        if only(request):
            gate.wait(60)
        return script(request)

    return wait


async def test_a_unanimous_model_costs_four_calls_and_a_second_run_none(rig):
    advice = await rig.ask(label="public name")
    assert (rig.calls, advice.usage.calls, advice.agreement) == (4, 4, 1)
    assert (advice.model, advice.served_model) == ("public name", "loopback-model")
    content = rig.frozen[0].read_bytes()
    assert await rig.ask(says("VETO"), label="public name") == advice
    assert (rig.calls, rig.frozen[0].read_bytes()) == (4, content)


async def test_one_dissent_calls_for_the_fifth_sample(rig):
    advice = await rig.ask(lambda r: reply(r, "VETO" if r.number == 2 else "PROCEED"))
    assert (rig.calls, advice.agreement, advice.cause) == (5, 0.8, None)


async def test_a_coin_flipping_model_mostly_abstains_or_escalates(rig):
    dice = random.Random(4)
    flips = [dice.choice(["PROCEED", "VETO"]) for _ in range(300)]
    rig.model.script = lambda r: reply(r, flips[r.number])
    async with rig.replay() as advisor:
        advice = [await advisor.rule(question(n), BOOK) for n in range(50)]
    outcomes = Counter(one.cause.outcome if one.cause else one.ruling.action for one in advice)
    assert outcomes[Outcome.ABSTAINED] + outcomes[Outcome.ESCALATED] > 25
    assert outcomes["PROCEED"] < 15


async def test_a_dead_model_leaves_the_threshold_alone_and_stops_nothing_else(rig, tmp_path):
    bench = Bench(tmp_path)
    async with rig.daily(retries=0) as advisor:
        await advise(bench, advisor).cycle("AUSDT")
        rig.model.close()
        bench.price("AUSDT", 90)
        for _ in range(4):
            await bench.cycle("BUSDT", "CUSDT", "DUSDT")
    failed = bench.records[1:]
    assert len(failed) == 12
    assert {(r["outcome"], r["threshold"], r["consecutive_veto"]) for r in failed} == {
        ("advisor_failed", 80, 0)
    }
    assert [trade.exit for trade in bench.trades] == ["stop"]
    assert (len(rig.frozen), len(rig.alerts.told)) == (1, 1)
    assert "cannot connect" in rig.alerts.told[0]


async def test_the_key_follows_what_is_asked_and_nothing_else(rig):
    key = (await rig.ask()).artefact
    assert (await rig.ask(api_key="another-key", timeout_seconds=50, quorum=0.9)).artefact == key
    async with rig.replay() as advisor:
        looser = book_with(threshold={"base": 70}, limits={"max_positions": 4})
        assert (await advisor.rule(question(), looser)).artefact == key
    changes = [
        {"model": "other"},
        {"language": "zh"},
        {"temperature": 1},
        {"samples": 3},
        {"asked": question(1)},
    ]
    assert len({key, *[(await rig.ask(**change)).artefact for change in changes]}) == 6


async def test_what_is_frozen_does_not_depend_on_which_call_got_which_answer(rig):
    runs = []
    for reasons in ("abcd", "dbca"):
        script = lambda r, reasons=reasons: reply(r, reason=reasons[r.number % 4])  # noqa: E731
        runs.append((await rig.ask(script, concurrency=1), rig.frozen[0].read_bytes()))
        shutil.rmtree(rig.home.artefacts)
    assert runs[0] == runs[1]


async def test_two_coins_with_one_brief_are_paid_for_once(rig):
    async with rig.replay() as advisor:
        asked = (advisor.rule(Question(a_setup(coin)), BOOK) for coin in ("AUSDT", "BUSDT"))
        one, other = await asyncio.gather(*asked)
    assert (one, rig.calls) == (other, 4)


async def test_a_ruling_broken_off_by_the_budget_or_an_outage_is_not_paid_for_twice(rig):
    assert (await rig.ask(max_calls=2)).cause is Cause.BUDGET
    outage = await rig.ask(
        lambda r: reply(r) if r.number == 2 else Http(503), retries=0, concurrency=1
    )
    assert (outage.cause, rig.frozen, rig.calls) == (Cause.UNREACHABLE, [], 4)
    advice = await rig.ask(says())
    assert (advice.cause, advice.usage.calls, rig.calls) == (None, 4, 5)
    assert not list(rig.home.artefacts.glob("drafts/*"))


async def test_calls_under_way_when_a_replay_stops_are_kept_and_no_more_are_started(rig):
    rig.model.script = held(gate := threading.Event())
    async with rig.replay(concurrency=2) as advisor:
        asking = asyncio.create_task(advisor.rule(question(), BOOK))
        await until(lambda: rig.calls == 2)
        asking.cancel()
        await asyncio.wait([asking])
        gate.set()
    assert rig.calls == 2
    assert ((await rig.ask()).cause, rig.calls) == (None, 4)


async def test_a_daemon_that_stops_does_not_wait_for_the_model(rig):
    rig.model.script = held(rig.model.closing)
    async with asyncio.timeout(30), rig.daily() as advisor:
        asking = asyncio.create_task(advisor.rule(question(), BOOK))
        await until(lambda: rig.calls == 4)
        asking.cancel()
    assert advisor.spent.calls == 4


async def test_frozen_only_never_calls(rig):
    assert ((await rig.ask(frozen_only=True)).cause, rig.calls) == (Cause.NOT_FROZEN, 0)
    assert await rig.ask() == await rig.ask(frozen_only=True)


@pytest.mark.parametrize(
    "spoil", [lambda text: text[:100], lambda text: text.replace(b'\\"VETO', b'\\"PROCEED')]
)
async def test_a_damaged_or_edited_artefact_gives_no_ruling(rig, spoil):
    await rig.ask(says("VETO"))
    rig.frozen[0].write_bytes(spoil(rig.frozen[0].read_bytes()))
    advice = await rig.ask()
    assert (advice.cause, rig.calls) == (Cause.NOT_FROZEN, 4)
    assert "delete it" in advice.detail


async def test_a_ruling_that_cannot_be_frozen_is_not_used(rig):
    def script(request):
        shutil.rmtree(rig.home.artefacts)
        rig.home.artefacts.touch()
        return reply(request)

    advice = await rig.ask(script, samples=1)
    assert (advice.cause, advice.ruling, rig.calls) == (Cause.NOT_FROZEN, None, 1)


async def test_nothing_is_paid_for_where_no_answer_could_be_kept(rig):
    rig.home.artefacts.symlink_to(rig.home.root / "an unmounted disk")
    advice = await rig.ask()
    assert (advice.cause, rig.calls) == (Cause.NOT_FROZEN, 0)
    assert "cannot be written" in advice.detail


async def test_concurrency_is_bounded_over_all_rulings(rig):
    rig.model.script = held(threading.Barrier(3))
    async with rig.replay(concurrency=3) as advisor:
        await asyncio.gather(*(advisor.rule(question(n), BOOK) for n in range(6)))
    assert (rig.model.most_at_once, rig.calls) == (3, 24)


async def test_no_call_is_paid_for_a_stale_setup(rig):
    async with rig.daily(SteppedClock(T0 + HOUR)) as advisor:
        assert (await advisor.rule(question(), BOOK)).cause is Cause.STALE
    assert rig.calls == 0


def study(advisor, model, as_of):
    return advisor.sampler.draw(model, LEARNER, as_of, lane=Lane.STUDY)


async def test_a_spare_sample_is_frozen_and_may_come_from_another_model(rig):
    other = rig.settings(provider="anthropic", model="larger")
    async with rig.replay() as advisor:
        drawn = [await study(advisor, other, T0) for _ in range(2)]
    assert (drawn[0], rig.calls, advisor.spent.calls) == (drawn[1], 1, 1)
    assert drawn[0].served_models == ["larger"]
    assert '"why"' in drawn[0].samples[0].text


async def test_a_ruling_does_not_wait_for_a_study(rig):
    gate = threading.Event()
    rig.model.script = lambda request: reply(request) if request.is_ruling else held(gate)(request)
    async with rig.replay(concurrency=1) as advisor:
        spare = asyncio.create_task(study(advisor, rig.settings(), T0))
        await until(lambda: rig.calls == 1)
        assert (await advisor.rule(question(), BOOK)).ruling
        assert not spare.done()
        gate.set()
        await spare


async def test_in_replay_spare_samples_may_use_the_whole_budget(rig):
    async with rig.replay(max_calls=2) as advisor:
        for as_of in range(2):
            await study(advisor, rig.settings(), as_of)
        with pytest.raises(NoSampleError, match="2 calls is spent"):
            await study(advisor, rig.settings(), T0)


async def test_spare_samples_leave_the_last_of_a_days_budget_to_rulings(rig):
    async with rig.daily(budget={"calls": 20}) as advisor:
        for as_of in range(16):
            await study(advisor, rig.settings(), as_of)
        with pytest.raises(NoSampleError, match="kept for rulings") as raised:
            await study(advisor, rig.settings(), T0)
        assert raised.value.cause is Cause.BUDGET
        assert (await advisor.rule(question(), BOOK)).cause is None

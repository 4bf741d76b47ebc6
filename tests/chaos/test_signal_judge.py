"""Each count of the signals family fires on sabotaged evidence, and none on sound evidence."""

from collections import Counter
from decimal import Decimal

import pytest

from kestrel.domain.times import SECOND
from tests.chaos.__main__ import report_signals
from tests.chaos.signal_judge import (
    KEPT_WAITING,
    NEVER_ENDED,
    NOT_CLOSED,
    PROMPT,
    Duty,
    SignalEvidence,
    Step,
    judge_signals,
    steps_in,
)
from tests.chaos.signal_runs import SignalVerdict
from tests.loopback.venue import LoopbackVenue, Order, steady
from tests.support.bursts import Sent

COIN, CLOSED_AT = "ONEUSDT", 10 * SECOND


def sound(ending="close"):
    """A short that is entered, and ended a second after its signal."""
    sent = [
        Sent("in", "mine", COIN, "short", time=0, acknowledged=True),
        Sent("out", "mine", COIN, ending, "mqtt", time=CLOSED_AT, acknowledged=True),
    ]
    decided = {"status": "decided", "decisions": [{"outcome": "approved"}]}
    ends = {"in": decided, "out": {"status": "closed"} if ending == "close" else decided}
    steps = [Step(SECOND, COIN, "short"), Step(CLOSED_AT + SECOND, COIN, "flat")]
    return SignalEvidence(sent, [Duty("a close", COIN, "flat", CLOSED_AT)], steps, ends)


def fired(evidence):
    return {count for count, lines in judge_signals(evidence).items() if lines}


@pytest.mark.parametrize("ending", ["close", "long"])
def test_sound_evidence_fires_no_count(ending):
    assert fired(sound(ending)) == set()


@pytest.mark.parametrize(
    "end", [None, {"status": "waiting"}, {"status": "decided", "decisions": []}]
)
def test_an_acknowledged_signal_that_is_missing_or_undecided_never_ended(end):
    evidence = sound()
    evidence.ends["in"] = end
    assert fired(evidence) == {NEVER_ENDED}
    evidence.sent[0].acknowledged = False
    assert fired(evidence) == set()


def test_the_daemons_word_that_it_closed_counts_for_nothing_against_the_books():
    evidence = sound()
    evidence.steps.pop()
    assert fired(evidence) == {NEVER_ENDED, NOT_CLOSED, KEPT_WAITING}


@pytest.mark.parametrize("ending", ["close", "long"])
def test_a_refused_close_or_reversal_is_not_carried_out_even_if_it_got_no_answer(ending):
    evidence = sound(ending)
    evidence.steps[-1] = Step(CLOSED_AT, COIN, "reduced")
    evidence.ends["out"], evidence.duties = {"status": "refused"}, []
    assert fired(evidence) == {NOT_CLOSED}
    evidence.sent[1].acknowledged = False
    assert fired(evidence) == {NOT_CLOSED}


def test_an_entry_that_is_sent_after_its_close_leaves_the_close_not_carried_out():
    evidence = sound()
    evidence.steps.append(Step(CLOSED_AT + 20 * SECOND, COIN, "short"))
    assert fired(evidence) == {NOT_CLOSED}


@pytest.mark.parametrize("what", ["flat", "reduced", "tightened"])
@pytest.mark.parametrize(("after", "counts"), [(PROMPT, set()), (PROMPT + 1, {KEPT_WAITING})])
def test_an_exit_that_is_late_was_kept_waiting(what, after, counts):
    evidence = sound()
    evidence.duties.append(Duty("an exit rule", "TWOUSDT", what, CLOSED_AT))
    assert fired(evidence) == {KEPT_WAITING}
    evidence.steps.append(Step(CLOSED_AT + after, "TWOUSDT", what))
    assert fired(evidence) == counts


def test_a_stop_loss_that_fills_is_not_the_daemons_close():
    venue = LoopbackVenue([steady(COIN, 100)])
    for sign, quantity in ((-1, 2), (1, 1), (1, 1), (-1, 1)):
        venue.exchange.accept(Order(COIN, sign, Decimal(quantity)))
    venue.exchange.accept(Order(COIN, 1, None, "stop", trigger=Decimal(110)))
    venue.set_price(COIN, 111)
    assert venue.position(COIN) == 0
    assert [step.what for step in steps_in(venue)] == ["short", "reduced", "flat", "short"]


def test_a_count_or_a_run_that_breaks_down_fails_the_family(capsys):
    def verdict(evidence, bugs=()):
        return SignalVerdict(judge_signals(evidence), list(bugs), Counter(), 0)

    assert report_signals({0: verdict(sound())}) == 0
    assert report_signals({0: "Traceback"}) == report_signals({0: verdict(sound(), ["A bug"])}) == 1
    (evidence := sound()).steps.pop()
    assert report_signals({4: verdict(evidence)}) == 1
    told = capsys.readouterr().out
    assert "FAILED: python -m tests.chaos --signals 4" in told
    assert told.endswith(f"1 signal runs, 1 {NEVER_ENDED}, 1 {NOT_CLOSED}, 1 {KEPT_WAITING}\n")

"""Shadows whose worth is known beforehand."""

import random
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from kestrel.domain.decision import Decision
from kestrel.domain.result import Result, ShadowAnswer
from kestrel.domain.ruling import Action, Cause, Outcome, Usage
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import Exit
from kestrel.scorecard.account import Curve
from kestrel.scorecard.report.page import report_html
from kestrel.scorecard.scorecard import Cutoffs
from kestrel.scorecard.words import verdict
from tests.support.builders import T0, a_setup
from tests.support.scores import scored

R = np.random.RandomState(1).choice((-1.0, 2.0), 400)
SETUPS = [a_setup(time=T0 + n * 4 * HOUR) for n in range(len(R))]


def card_of(cutoffs=None, **shadows):
    """A shadow is given a setup's number, and says yes, no, or the cause of saying neither."""
    decided = [
        (Decision(s, Outcome.BLOCKED, "", "cap"), Result(s.id, 1, 1, Exit.TIME, r, 0, 0, 0))
        for s, r in zip(SETUPS, R, strict=True)
    ]
    answers = []
    for name, says in shadows.items():
        for n, setup in enumerate(SETUPS):
            answer, said = ShadowAnswer(name, setup.id, "m"), says(n)
            if isinstance(said, Cause):
                answers.append(replace(answer, cause=said, detail="<b>503</b>"))
            else:
                action, usage = (Action.VETO, Action.PROCEED)[int(said)], Usage(1, cost=Decimal(2))
                answers.append(replace(answer, action=action, usage=usage))
    return scored(decided, Curve.of([]), answers=answers, cutoffs=Cutoffs(shadows=cutoffs or {}))


def seer(n):
    return R[n] > 0


def coin(n):
    return random.Random(n).random() < 0.5


def test_skill_and_side_add_up_to_the_mean_of_the_picks_less_that_of_all_that_were_answered():
    def patchy(n):
        causes = Cause.INVALID, Cause.BUDGET, Cause.SPLIT_RULING
        return causes[n % 10] if n % 10 < 3 else seer(n)

    card = card_of(coin=coin, patchy=patchy, yes=lambda n: True)

    shadows = card.as_json()["shadows"]
    assert list(shadows) == ["patchy", *sorted(("coin", "yes"), key=lambda s: shadows[s]["rank"])]
    patchy, answered = shadows["patchy"], np.arange(len(R)) % 10 >= 2
    both = patchy["skill"]["value"] + patchy["side"]["value"]
    assert both == pytest.approx(2 - R[answered].mean(), abs=2e-4)
    assert abs(patchy["side"]["value"]) < 0.2
    assert set(patchy["skill"]) == {"value", "low", "high", "sign", "count", "days"}
    assert (patchy["answered"], patchy["failed"], patchy["cost"]) == (320, 40, 560)
    assert patchy["failure_rate"] == round(40 / 360, 4)
    assert patchy["skill"]["sign"] == patchy["against"]["coin"]["sign"] == "above_zero"
    assert shadows["coin"]["against"]["patchy"]["value"] == -patchy["against"]["coin"]["value"]
    assert shadows["coin"]["skill"]["sign"] == "not_told_from_zero"
    assert shadows["yes"]["skill"]["value"] == 0
    page = report_html(card, "Scorecard")
    assert "No answer from patchy: budget spent 40, invalid samples 40. The last: &lt;b&gt;" in page


def test_the_rank_goes_by_the_same_setups_and_not_by_who_had_the_easier_ones():
    def early(n):
        return seer(n) or n % 4 == 0 if n < 150 else Cause.UNREACHABLE

    def always(n):
        return seer(n) if n < 150 else coin(n)

    shadows = card_of(early=early, always=always).as_json()["shadows"]

    assert shadows["early"]["skill"]["value"] > shadows["always"]["skill"]["value"]
    assert (shadows["always"]["rank"], shadows["early"]["rank"]) == (1, 2)


def test_a_few_lucky_picks_do_not_take_the_first_rank():
    card = card_of(lucky=lambda n: n < 10 and seer(n), fair=lambda n: seer(n) or coin(n))

    assert [shadow.name for shadow in card.shadows] == ["fair", "lucky"]


def test_a_shadows_own_cutoff_splits_its_skill():
    card = card_of({"old": T0 + 30 * DAY}, old=lambda n: seer(n) if n < 180 else coin(n))

    old = card.as_json()["shadows"]["old"]
    assert old["skill_before_cutoff"]["sign"] == "above_zero"
    assert old["skill_after_cutoff"]["sign"] == "not_told_from_zero"


def test_a_shadow_that_never_answered_has_no_skill():
    card = card_of(down=lambda n: Cause.UNREACHABLE)

    down = card.as_json()["shadows"]["down"]
    assert (down["skill"]["value"], down["failure_rate"]) == (None, 1)
    assert down["skill"]["sign"] == "too_few_to_tell"


def test_shadows_that_take_everything_are_said_to():
    first, _ = card_of(a=lambda n: True, b=lambda n: True).shadows

    assert verdict(first.lines["skill"]) == verdict(first.against["b"]) == "same picks"

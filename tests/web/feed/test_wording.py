import json

import pytest

from kestrel.domain.setup import Side
from kestrel.publiclog.record import Record
from kestrel.web.feed.site import draw_chart
from kestrel.web.feed.wording import marked_reason
from tests.support.builders import T0, book_with, shipped_book
from tests.support.records import Log, a_decision


def records(folder, *decisions):
    return [Record.model_validate_json(json.dumps(r)) for r in Log(folder, decisions).records]


@pytest.mark.parametrize(
    ("reason", "side", "marked"),
    [
        ("RISKY and over-bought, if brisk.", Side.LONG, ["RISKY", "over-bought"]),
        ("短线超买，逆势ｒｉｓｋ较高，有風險。", Side.LONG, ["超买", "ｒｉｓｋ", "風險"]),
        ("Good risk/reward, small risk.", Side.LONG, ["risk"]),
        ("Oversold, so caution.", Side.LONG, ["caution"]),
        ("Oversold, so caution.", Side.SHORT, ["Oversold", "caution"]),
    ],
)
def test_whatever_form_tripped_the_flinch_is_marked(tmp_path, reason, side, marked):
    (record,) = records(tmp_path, a_decision(reason, side=side))

    pieces = marked_reason(record, shipped_book().risk_lexicon)

    assert [text for text, mark in pieces if mark] == marked
    assert "".join(text for text, _ in pieces) == reason


def test_a_later_lexicon_does_not_change_which_terms_are_marked(tmp_path):
    (record,) = records(tmp_path, a_decision("Some risk, and thin."))
    later = book_with(risk_lexicon={"terms": {"thin": ["thin"]}}).risk_lexicon

    assert [text for text, mark in marked_reason(record, later) if mark] == ["risk"]


def test_the_chart_goes_by_time_and_each_dot_meets_its_own_threshold(tmp_path):
    late, first, relaxed = (
        a_decision(time=T0 + hours * 3_600_000, streak=streak, score=score)
        for hours, streak, score in ((9, 0, 80), (0, 0, 80), (5, 5, 75))
    )

    chart = draw_chart(records(tmp_path, late, first, relaxed))

    (_, high, _), (_, low, _), _ = chart.dots
    assert [record.seq for *_, record in chart.dots] == [2, 3, 1]
    assert [step.partition("H")[0] for step in chart.line.split("V")[1:]] == [f"{low}", f"{high}"]
    assert high < low

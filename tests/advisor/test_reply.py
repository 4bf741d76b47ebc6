import json
import random
from pathlib import Path

import pytest

from kestrel.advisor.brief import write_brief
from kestrel.advisor.prompt import write_prompt
from kestrel.advisor.reply import InvalidReplyError, json_object, parse_reply
from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.context import Label, LessonLabel, LessonText, make_note
from kestrel.domain.ruling import Action
from kestrel.rules.judge import judge
from tests.loopback.model import Request, reply
from tests.support.advising import question
from tests.support.builders import T0, a_setup, first_book, shipped_book

CASES = Path(__file__).parents[1] / "cases/replies.jsonl"
BRIEF = write_brief(question(candidates=(a_setup("ETHUSDT"),)), first_book())
LESSONS = tuple(LessonText(name, "What", "Why", "When", "Unless") for name in ("one", "two"))


def valid(brief=BRIEF, **fields):
    prompt = write_prompt(AdvisorSettings(), brief)
    messages = [{"content": prompt.system}, {"content": prompt.user}]
    return reply(Request(0, "", {}, {"messages": messages}), **fields)


def parse(answer, brief=BRIEF):
    text = answer if isinstance(answer, str) else json.dumps(answer)
    return parse_reply(text, brief.asked, brief)


def with_trend(evidence, value="aligned", brief=BRIEF):
    answer = valid(brief)
    answer["readings"]["trend"] = {"evidence": evidence, "value": value}
    return answer


@pytest.mark.parametrize(
    "case", [*map(json.loads, CASES.read_bytes().splitlines())], ids=lambda c: c["name"]
)
def test_each_written_case_ends_as_it_should(case):
    try:
        outcome = judge(
            shipped_book(), parse_reply(case["reply"], {}, None), a_setup().side, 85
        ).outcome
    except InvalidReplyError:
        outcome = "advisor_failed"
    assert outcome == case["expect"]["outcome"]


def test_no_reply_of_a_real_small_model_raises_or_passes_as_grounded(shared):
    rows = list(map(json.loads, (shared / "cases/llm-replies.jsonl").read_bytes().splitlines()))
    readable = set()
    for number, row in enumerate(rows):
        with pytest.raises(InvalidReplyError):
            parse(row["raw"])
        try:
            parse_reply(row["raw"], {}, None)
        except InvalidReplyError:
            continue
        readable.add(number)
    assert len(rows) == 40
    assert len(readable) >= 19
    assert not any(rows[number]["finish_reason"] == "length" for number in readable)


@pytest.mark.parametrize(
    "evidence",
    [
        "4-hour trend",
        "4-HOUR  trend: +2.0",
        "4-hour trend： +2.0 ATRs",
        "as far， held up to",
    ],
)
def test_evidence_may_differ_from_the_brief_in_case_spacing_and_punctuation_forms(evidence):
    assert parse(with_trend(evidence)).readings["trend"] == "aligned"


@pytest.mark.parametrize(
    "evidence",
    ["", "4-hour tren", "trend" + " " * 20, "4-hour trend: +9.00 ATRs", None, ["4-hour trend"]],
)
def test_evidence_that_is_short_or_not_in_the_brief_spoils_the_sample(evidence):
    with pytest.raises(InvalidReplyError, match="evidence for trend"):
        parse(with_trend(evidence))


def test_a_note_with_quotation_marks_can_be_quoted():
    brief = write_brief(
        question(notes=(make_note(T0, T0 + 1, None, "wire", 'They call it "routine work"'),)),
        first_book(),
    )
    assert parse(with_trend('call it "routine work"', brief=brief), brief).action is Action.PROCEED


def test_insufficient_needs_no_evidence():
    assert parse(with_trend("", "Insufficient")).readings["trend"] == "insufficient"


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"readings": {}}, "reading of trend is missing"),
        ({"readings": []}, "not an object"),
        ({"values": {"trend": "splendid"}}, "reading of trend is not one of"),
        ({"confidence": True}, "not a plain number"),
        ({"confidence": -0.1}, "outside 0 to 1"),
        ({"confidence": 10**400}, "outside 0 to 1"),
        ({"score_delta": 2.5}, "not a whole number"),
        ({"score_delta": None}, "not a plain number"),
        ({"reason": "\u200b \u2060"}, "blank"),
        ({"ruling": "SWITCH", "switch_to": "B"}, "switch_to is not one of: A"),
    ],
)
def test_content_is_never_guessed(fields, fault):
    with pytest.raises(InvalidReplyError, match=fault):
        parse(valid(**fields))


@pytest.mark.parametrize(
    ("given", "taken"), [(99, 10), (-99, -20), (10**400, 10), ("+3", 3), (4.0, 4)]
)
def test_the_delta_is_clamped(given, taken):
    assert parse(valid(score_delta=given)).score_delta == taken


@pytest.mark.parametrize(
    "wrapping",
    [
        "\ufeff{}",
        "Given {{the brief}}, I say: {} :-}}",
        "{0}\n{0}",
        "<think>a</think>\n<THINK>{{</THINK>{}",
        'A draft: {{"ruling": "VETO"}}. No.</think>{}',
        'Let me see. <think>{{"ruling": "VETO"}}</think>{}',
    ],
)
def test_wrapping_is_removed(wrapping):
    assert parse(wrapping.format(json.dumps(valid()))) == parse(valid())


@pytest.mark.parametrize(
    "wrapping",
    [
        "{}</think>",
        "Well. <think>{}",
        '{} {{"ruling": "VETO", "reason": "on second thou',
        "{} <think>but wait",
        "{} {{'ruling': 'VETO'}}",
    ],
)
def test_a_ruling_among_thoughts_or_before_second_thoughts_is_not_read(wrapping):
    with pytest.raises(InvalidReplyError):
        parse(wrapping.format(json.dumps(valid())))


def test_think_tags_inside_the_reason_are_only_text():
    reason = "A note says </think> and <think>."
    assert parse(valid(reason=reason)).reason == reason


def test_each_lesson_is_labelled_in_order_and_a_frozen_sample_may_have_objects():
    brief = write_brief(question(lessons=LESSONS), first_book())
    labels = [
        {"label": "Irrelevant", "relied_on": False},
        {"label": "confirmed", "relied_on": True},
    ]
    for given in (["Irrelevant", "relied_on"], labels):
        assert parse(valid(brief, lessons=given), brief).lessons == (
            LessonLabel("one", Label.IRRELEVANT, False),
            LessonLabel("two", Label.CONFIRMED, True),
        )


@pytest.mark.parametrize(
    "labels",
    [
        None,
        [{"label": "confirmed", "relied_on": True}],
        [{"label": "confirmed", "relied_on": True}] * 3,
        [{"label": "useful", "relied_on": True}] * 2,
        [{"label": "confirmed"}] * 2,
        ["useful"] * 2,
    ],
)
def test_a_missing_or_extra_label_spoils_the_sample(labels):
    brief = write_brief(question(lessons=LESSONS), first_book())
    with pytest.raises(InvalidReplyError, match="lesson"):
        parse(valid(brief, lessons=labels), brief)


def test_labels_are_ignored_where_the_brief_has_no_lesson():
    assert parse(valid(lessons=["anything"])).lessons == ()


def test_no_cut_of_a_reply_is_completed():
    text = json.dumps(valid(reason="Fine, but { there is risk }"))
    for end in range(len(text)):
        with pytest.raises(InvalidReplyError):
            parse(text[:end])


@pytest.mark.parametrize(
    "text",
    [
        "{" * 50_000,
        '{"a":' * 20_000 + "1" + "}" * 20_000,
        "{}" * 20_000,
        '{"a":' + "9" * 9000 + "}",
    ],
    ids=len,
)
def test_a_monstrous_reply_is_merely_invalid(text):
    with pytest.raises(InvalidReplyError):
        parse(text)


def test_seeded_damage_to_a_veto_never_raises_and_never_makes_a_proceed():
    dice = random.Random(72)
    pieces = [
        *'{}[]",:\\ \n｛｝：，“”-.e0',
        "```",
        "<think>",
        "</think>",
        "NaN",
        "1e999",
        "null",
        "\ud800",
        "\\ud800",
        "\0",
        "风险",
    ]
    rival = json.dumps(valid())
    veto, survivors = valid(ruling="VETO"), 0
    for _ in range(2000):
        text = json.dumps(veto, indent=dice.choice([None, 1]))
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(len(text) + 1)
            text = text[:at] + dice.choice([*pieces, ""]) + text[at + dice.choice([0, 0, 1, 5]) :]
        text = dice.choice(["{}", "```json\n{}\n```", "<think>{1}</think>{0}"]).format(text, rival)
        try:
            ruling = parse(text)
        except InvalidReplyError:
            continue
        survivors += 1
        assert ruling.action is Action.VETO
        assert 0 <= ruling.confidence <= 1
        assert -20 <= ruling.score_delta <= 10
        assert ruling.reason.encode()
        assert ruling.readings == parse(veto).readings
    assert 50 < survivors < 1900


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("analysis", "assistantfinal"),
        ("<|channel>thought\n", "<channel|>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<seed:think>", "</seed:think>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
    ],
)
def test_a_draft_in_the_thoughts_is_never_the_answer(opening, closing):
    draft, answer = 'Draft {"ruling": "PROCEED"} No.', '{"ruling": "VETO"}'
    for text in (opening + draft + closing + answer, draft + closing + answer):
        assert json_object(text) == {"ruling": "VETO"}
    for text in (opening + draft + closing + "I would not.", opening + draft):
        with pytest.raises(InvalidReplyError):
            json_object(text)

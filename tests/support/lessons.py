"""Lessons, and replies of the learner, for tests."""

import re

from kestrel.domain.context import LessonText
from kestrel.domain.lesson import Lesson, Reach, Scope
from kestrel.lessons.library import features
from tests.support.builders import T0, a_setup

MARKET = Scope(Reach.MARKET)


def a_lesson(number, scope=MARKET, like=None, learned=T0):
    words = {key: text for key, text in a_draft().items() if key != "evidence"}
    text = LessonText(f"{number:012x}", **words)
    like = like or a_setup()
    origin = features(like), "a decision", learned
    return Lesson(text, scope, ("a line",), *origin, playbook=like.playbook)


def a_draft(topic="thin volume", **changes):
    return {
        "evidence": ["B1", "F2"],
        "mechanism": "Few takers are left to carry the move further.",
        "lesson": f"Weigh {topic} more than the scanner's score does.",
        "applies_when": "Volume is under 1.2 times its mean and RSI is over 70.",
        "invalid_if": "Funding paid by the trade's side is under 0.01%.",
    } | changes


def audits_for(request, effect="helped", action="keep", refined=None):
    """One for each lesson that the ledger says was used, echoing its label and reliance."""
    uses = re.findall(r"lesson (\d): label (\w+), relied_on (\w+)", request.brief)
    verdict = {"effect": effect, "action": action, "refined": refined}
    verdict |= {"evidence": ["F3"]}
    return [
        {"lesson": int(number), "label": label, "relied_on": relied == "true", **verdict}
        for number, label, relied in uses
    ]


def a_study(request, **changes):
    driver = {"evidence": ["F2"], "text": "The move had no follow-through."}
    return {
        "primary_driver": driver | {"category": "Volume faded"},
        "contributing_factors": [],
        "ruling_against_result": "unlucky",
        "worked": [],
        "failed": [],
        "missing_inputs": [],
        "data_lessons": [],
        "audits": audits_for(request),
        "symbol_lessons": [],
        "wider_lessons": [],
    } | changes

"""The embedded advisor: no model, only the rubric applied in code. The baseline for a model."""

from dataclasses import dataclass

from kestrel.advisor.brief import write_brief
from kestrel.advisor.settings import Language
from kestrel.domain.facts import kind_of
from kestrel.domain.ruling import CANDIDATE_LETTERS, Action, Advice, Question, Ruling, clamp_delta
from kestrel.domain.setup import Side
from kestrel.rules.book import RuleBook
from kestrel.rules.readings import measures, read_in_code, values_of, vetoing
from kestrel.rules.rubric import Rubric, Value

LABEL = "rubric"

_OVERDONE = {
    "en": {Side.LONG: "overbought", Side.SHORT: "oversold"},
    "zh": {Side.LONG: "超买", Side.SHORT: "超卖"},
}


@dataclass(frozen=True, slots=True)
class RubricAdvisor:
    language: Language = "en"
    every_brief: bool = True
    """It reads none, so a backtest stores none: `kestrel explain` writes each again."""

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        ruling = rubric_ruling(question, book.rubric, self.language)
        cause = question.alarm if ruling.action is Action.PROCEED else None
        brief = write_brief(question, book).text if self.every_brief else ""
        return Advice(LABEL, ruling, cause, agreement=1.0, brief=brief)


def rubric_ruling(question: Question, rubric: Rubric, language: Language = "en") -> Ruling:
    """The rubric's own ruling: SWITCH where it would veto the setup but not a candidate."""
    setup = question.setup
    readings = rubric.readings_for(setup.playbook, setup.counter_signal)
    taken = values_of(readings, setup.side, measures(setup, question.facts))
    values = [v for name in taken for v in readings[name].values if v.value == taken[name]]
    vetoes = [value for value in values if value.veto]
    target = _first_passing(question, rubric) if vetoes else None
    action = Action.SWITCH if target else Action.VETO if vetoes else Action.PROCEED
    sound = sum(value.points >= 0 for value in values)
    return Ruling(
        action,
        _reason(vetoes or values, target, setup.side, language),
        clamp_delta(sum(value.points for value in values)),
        confidence=1.0 if vetoes else round(sound / max(len(values), 1), 2),
        switch_to=target,
        readings=taken,
    )


def _first_passing(question: Question, rubric: Rubric) -> str | None:
    market = {name: value for name, value in question.facts.items() if kind_of(name).market}
    for letter, candidate in zip(CANDIDATE_LETTERS, question.candidates, strict=False):
        readings = rubric.readings_for(candidate.playbook, candidate.counter_signal)
        if not vetoing(readings, read_in_code(rubric, candidate, market)):
            return letter
    return None


def _reason(values: list[Value], target: str | None, side: Side, language: Language) -> str:
    """The two strongest points in favour, then every point against."""
    worded = [value for value in values if value.says]
    good = sorted((v for v in worded if v.points >= 0), key=lambda value: -value.points)[:2]
    bad = [value for value in worded if value.points < 0]
    comma, but, stop = (", ", "; but ", ".") if language == "en" else ("，", "；但", "。")
    text = but.join(
        comma.join(getattr(value.says, language) for value in part) for part in (good, bad) if part
    ).replace("{overdone}", _OVERDONE[language][side])
    text = text or ("the rubric's readings decide it" if language == "en" else "依评分表的读数裁定")
    if target:
        text += "; another setup reads better" if language == "en" else "；另一个信号更好"
    return text[0].upper() + text[1:] + stop

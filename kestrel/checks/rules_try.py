"""Tries a reply on the rules, through the same parser, quorum and judge as the engine's."""

import json
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from kestrel.advisor.quorum import count_votes, held_to_rubric
from kestrel.advisor.reply import InvalidReplyError, parse_reply
from kestrel.config.reader.mistakes import (
    Mistake,
    MistakesError,
    Place,
    explain,
    mistake_at,
    near_match,
)
from kestrel.domain.decision import Verdict
from kestrel.domain.errors import InputError
from kestrel.domain.fields import Number, Section, plain
from kestrel.domain.ruling import Advice, Cause
from kestrel.domain.setup import Side
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import judge
from kestrel.rules.matching import fold_form
from kestrel.rules.readings import values_of
from kestrel.rules.threshold import next_streak

_MODEL = "case"


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


class Case(Section):
    name: str | int | None = None
    side: Annotated[Side, BeforeValidator(_lower)]
    score: int = Field(ge=0, le=100)
    entry: Number = Field(gt=0)
    stop: Number = Field(gt=0)
    consecutive_veto: int = Field(default=0, ge=0)
    losing_streak: int = Field(default=0, ge=0)
    playbook: str = ""
    counter_signal: bool = False
    facts: dict[str, float] = Field(default_factory=dict)
    """Numbers as a brief shows them, from which code takes its readings."""
    reply: Any
    """An object, or a model's raw text."""

    @model_validator(mode="after")
    def _stop_on_its_side(self) -> Self:
        if (self.entry - self.stop) * self.side.sign <= 0:
            where = "under" if self.side is Side.LONG else "above"
            raise ValueError(f"a {self.side}'s stop lies {where} its entry: move it there")
        return self


@dataclass(frozen=True, slots=True)
class CaseResult:
    case: Case
    advice: Advice
    verdict: Verdict

    @property
    def stop(self) -> Decimal:
        """The stop-loss after the flinch, before tick rounding."""
        return plain(self.verdict.flinch.tighten(self.case.entry, self.case.stop))

    def fields(self) -> dict[str, Any]:
        verdict, ruling, flinch = self.verdict, self.advice.ruling, self.verdict.flinch
        return {
            "name": self.case.name,
            "outcome": verdict.outcome,
            "ruling": ruling and ruling.action,
            "switch_to": ruling and ruling.switch_to,
            "score_delta": ruling and ruling.score_delta,
            "confidence": ruling and ruling.confidence,
            "threshold": verdict.threshold,
            "consecutive_veto": verdict.consecutive_veto,
            "next_consecutive_veto": next_streak(verdict.consecutive_veto, verdict.outcome),
            "risk_words": flinch.risk_words,
            "stop_tighten_pct": float(flinch.stop_tighten_pct),
            "position_scale": float(flinch.position_scale),
            "stop": float(self.stop),
            "lines": verdict.lines,
            "detail": self.advice.detail or None,
        }


def try_case(book: RuleBook, case: Case) -> CaseResult:
    advice = _unanimous(book, case)
    verdict = judge(
        book, advice, case.side, case.score, case.consecutive_veto, case.losing_streak,
        playbook=case.playbook, counter_signal=case.counter_signal,
    )  # fmt: skip
    return CaseResult(case, advice, verdict)


def sentence_case(
    sentence: str, side: str, score: int, consecutive_veto: int, losing_streak: int
) -> Case:
    """A confident PROCEED with this reason, on a setup at 100 whose stop is 5 away."""
    if not fold_form(sentence):
        raise InputError("The sentence is blank: write the reason that a model might give")
    fields = {
        "side": side,
        "score": score,
        "entry": 100,
        "stop": 105 if _lower(side) == Side.SHORT else 95,
        "consecutive_veto": consecutive_veto,
        "losing_streak": losing_streak,
        "reply": {"reason": sentence, "ruling": "PROCEED", "score_delta": 0, "confidence": 1},
    }
    return _case(fields, Place("kestrel rules try"))


def read_cases(text: str, source: str) -> list[Case]:
    """Parse the cases, one JSON object a line. Raises InputError with every mistake."""
    if text.lstrip().startswith("["):
        raise mistake_at(
            source, 1, "this is a JSON array: put one case a line, as `jq -c '.[]'` does"
        )
    cases, mistakes = [], list[Mistake]()
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith(("#", "//")):
            try:
                cases.append(_case(_json_object(line), Place(source, number)))
            except MistakesError as error:
                mistakes += error.mistakes
            except ValueError as error:
                mistakes.append(Mistake(Place(source, number), str(error)))
    if mistakes:
        raise MistakesError(mistakes)
    if not cases:
        raise mistake_at(source, 1, "there are no cases here: write one JSON object a line")
    return cases


def _case(fields: dict[str, Any], place: Place) -> Case:
    """Validate one case. Other keys, such as `expect`, are ignored unless they look misspelt."""
    known = {key: value for key, value in fields.items() if key in Case.model_fields}
    absent = Case.model_fields.keys() - known.keys()
    messages = [
        f"unknown key {key!r}: did you mean {near!r}?"
        for key in fields.keys() - known.keys()
        if (near := near_match(key, absent, cutoff=0.75))
    ]
    try:
        case = Case.model_validate(known)
    except ValidationError as invalid:
        for error in invalid.errors():
            label = f"{error['loc'][0]}: " if error["loc"] else ""
            messages.append(label + explain(error, str(error["input"])))
    if messages:
        raise MistakesError(Mistake(place, message) for message in messages)
    return case


def _unanimous(book: RuleBook, case: Case) -> Advice:
    reply = case.reply if isinstance(case.reply, str) else json.dumps(case.reply)
    readings = book.rubric.readings_for(case.playbook, case.counter_signal)
    try:
        sample = parse_reply(reply, readings, None)
    except InvalidReplyError as error:
        return Advice(_MODEL, cause=Cause.INVALID, detail=f"the reply is invalid: {error}")
    given = {name: readings[name] for name in sample.readings}
    vote = count_votes([sample], given, lambda reason: 0, quorum=1, reading_quorum=1)
    taken = values_of(readings, case.side, case.facts)
    ruling = vote.ruling and held_to_rubric(vote.ruling, readings, taken)
    return Advice(_MODEL, ruling, vote.cause, detail=vote.cause or "")


def _json_object(line: str) -> dict[str, Any]:
    fix = "write each case as one JSON object on one line"
    try:
        fields = json.loads(line, object_pairs_hook=_each_key_once)
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON ({error.msg}, column {error.colno}): {fix}") from None
    except RecursionError:
        raise ValueError(f"this is nested too deeply: {fix}") from None
    if not isinstance(fields, dict):
        raise ValueError(f"this is not an object: {fix}")
    return fields


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"duplicate key {key!r}: keep one, or give the reply as raw text")
    return dict(pairs)

"""The learner's reply: its shape, and every check that it must pass before anything is stored."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StrictBool, ValidationError

from kestrel.advisor.artefacts import Sample
from kestrel.advisor.masking import Masker
from kestrel.advisor.reply import InvalidReplyError, json_object
from kestrel.domain.context import Label, LessonLabel, LessonText
from kestrel.domain.lesson import Effect, Fate, Reach, Scope
from kestrel.domain.text import shortened
from kestrel.lessons.evidence import Ledger
from kestrel.lessons.wording import forbidden
from kestrel.rules.matching import fold_form

MIN_TEXT, MAX_TEXT, MAX_EVIDENCE = 30, 300, 12
_MOST_ERRORS, _MAX_CATEGORY = 100, 40


def _tidy(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    printable = (char if char.isprintable() else " " for char in value)
    return " ".join("".join(printable).split())


Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
# A remark never returns to a prompt, so a long one is no reason to lose a study.
_Cut = AfterValidator(lambda text: shortened(text, MAX_TEXT))
Remark = Annotated[str, Field(min_length=1), BeforeValidator(_tidy), _Cut]
Sentence = Annotated[str, Field(min_length=MIN_TEXT, max_length=MAX_TEXT), BeforeValidator(_tidy)]
Evidence = Annotated[list[str], Field(min_length=1, max_length=MAX_EVIDENCE)]


class Factor(BaseModel):
    evidence: Evidence
    text: Remark


def _snake_case(text: str) -> str:
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())
    if not words or not words[0][0].isalpha():
        raise ValueError("it must be a few English words in snake_case")
    return "_".join(words)[:_MAX_CATEGORY].rstrip("_")


class Driver(Factor):
    category: Annotated[str, AfterValidator(_snake_case)]


class LessonDraft(BaseModel, extra="forbid"):
    """A lesson as the learner words it. Where it applies is not part of it."""

    evidence: Evidence
    mechanism: Sentence
    lesson: Sentence
    applies_when: Sentence
    invalid_if: Sentence

    @property
    def text(self) -> LessonText:
        """The lesson's text. Case, spacing and punctuation do not change its id."""
        parts = (self.lesson, self.mechanism, self.applies_when, self.invalid_if)
        words = "\n".join(" ".join(re.findall(r"\w+|[<>]", fold_form(part))) for part in parts)
        return LessonText(hashlib.sha256(words.encode()).hexdigest()[:12], *parts)


class WiderDraft(LessonDraft):
    scope: Annotated[Literal["group", "sector", "market"], Lower]
    group: str | None = None
    sector: str | None = None

    @property
    def routed(self) -> Scope:
        return Scope(Reach(self.scope), self.group or self.sector or "")


class LessonVerdict(BaseModel):
    lesson: int
    label: Annotated[Label, Lower]
    relied_on: StrictBool
    effect: Annotated[Effect, Lower]
    action: Annotated[Fate, Lower]
    refined: LessonDraft | None = None
    evidence: Evidence


class StudyReply(BaseModel):
    primary_driver: Driver
    contributing_factors: list[Factor] = Field(max_length=3)
    ruling_against_result: Annotated[
        Literal["sound", "lucky", "unlucky", "underweighted", "uninformed", "unclear"], Lower
    ]
    worked: list[Remark] = Field(max_length=2)
    failed: list[Remark] = Field(max_length=3)
    missing_inputs: list[Remark] = Field(max_length=3)
    data_lessons: list[Remark] = Field(max_length=3)
    audits: Sequence[LessonVerdict] = ()
    symbol_lessons: list[LessonDraft] = Field(max_length=3)
    wider_lessons: list[WiderDraft] = Field(max_length=3)


def read_reply(
    sample: Sample,
    ledger: Ledger,
    uses: Sequence[LessonLabel],
    scopes: Sequence[Scope],
    masker: Masker,
) -> StudyReply | list[str]:
    """The reply, or all that is wrong with it, in words that quote nothing of the model's own."""
    if sample.error:
        return ["the reply: it was cut short, empty or withheld"]
    try:
        reply = StudyReply.model_validate(json_object(sample.text))
    except InvalidReplyError as error:
        return [f"the reply: {error}"]
    except ValidationError as error:
        return [f"{_place(each['loc'])}: {each['msg']}" for each in error.errors()[:_MOST_ERRORS]]
    drafts = dict(_drafts(reply))
    citing: dict[str, Factor | LessonDraft | LessonVerdict] = {
        "primary_driver": reply.primary_driver,
        **{f"contributing_factors.{n}": f for n, f in enumerate(reply.contributing_factors)},
        **drafts,
        **{f"audits.{n}": a for n, a in enumerate(reply.audits)},
    }
    errors = [
        *(
            f"{place}.evidence: {_shown(key)} is not an id in the ledger"
            for place, part in citing.items()
            for key in part.evidence
            if key not in ledger
        ),
        *(
            f"{place}.{name}: it names {what}"
            for place, draft in drafts.items()
            for name in ("lesson", "mechanism", "applies_when", "invalid_if")
            for what in forbidden(getattr(draft, name), masker)
        ),
        *_wrong_scopes(reply, scopes),
        *_wrong_audits(reply.audits, uses),
    ]
    return errors or reply


def _place(path: Sequence[int | str]) -> str:
    forms = StudyReply, LessonVerdict, WiderDraft, Driver
    known = {key for form in forms for key in form.model_fields}
    return ".".join(str(step) if isinstance(step, int) or step in known else "?" for step in path)


def _shown(key: str) -> str:
    return key if re.fullmatch(r"[A-Z]\d{1,3}", key) else "one entry"


def _drafts(reply: StudyReply) -> Iterator[tuple[str, LessonDraft]]:
    for name in ("symbol_lessons", "wider_lessons"):
        yield from ((f"{name}.{n}", draft) for n, draft in enumerate(getattr(reply, name)))
    for n, audit in enumerate(reply.audits):
        if audit.refined is not None:
            yield f"audits.{n}.refined", audit.refined


def _wrong_scopes(reply: StudyReply, scopes: Sequence[Scope]) -> Iterator[str]:
    for n, draft in enumerate(reply.wider_lessons):
        for field, name in (("group", draft.group), ("sector", draft.sector)):
            if field != draft.scope and name is not None:
                yield f"wider_lessons.{n}.{field}: it must be null where scope is {draft.scope}"
            elif field == draft.scope and Scope(Reach(field), name or "") not in scopes:
                yield f"wider_lessons.{n}.{field}: it must be a {field} that was offered"


def _wrong_audits(audits: Sequence[LessonVerdict], uses: Sequence[LessonLabel]) -> Iterator[str]:
    if len(audits) != len(uses):
        yield f"audits: there must be {len(uses)}, one for each lesson in the brief"
        return
    for n, (audit, use) in enumerate(zip(audits, uses, strict=True)):
        if audit.lesson != n + 1:
            yield f"audits.{n}.lesson: it must be {n + 1}, as audits follow the brief's order"
        if audit.label is not use.label:
            yield f"audits.{n}.label: the advisor's label was {use.label}"
        if audit.relied_on != use.relied_on:
            yield f"audits.{n}.relied_on: the advisor's was {str(use.relied_on).lower()}"
        if (audit.action is Fate.REFINE) != (audit.refined is not None):
            yield f"audits.{n}.refined: give it with the action refine, and null with any other"

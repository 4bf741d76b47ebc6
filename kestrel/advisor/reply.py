"""Finds the JSON object in a model's reply and reads it as a ruling, or says why it is invalid."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kestrel.advisor.artefacts import Sample
from kestrel.advisor.brief import Brief
from kestrel.domain.context import Label, LessonLabel
from kestrel.domain.errors import KestrelError
from kestrel.domain.ruling import Action, Cause, Ruling, clamp_delta
from kestrel.rules.matching import fold_form
from kestrel.rules.rubric import INSUFFICIENT, Reading

RELIED_ON = "relied_on"
"""The label of a lesson that is confirmed, and that the ruling rests on."""
MIN_EVIDENCE = 12
MAX_JSON = 16_000
"""Characters in braces, thoughts aside. Reading them holds up all else, stop-losses included."""
_MOST_MARKS = 200

_THOUGHTS = (
    *((f"<{tag}>", f"</{tag}>") for tag in ("think", "thinking", "thought", "reasoning")),
    ("<seed:think>", "</seed:think>"),
    (r"\[think\]", r"\[/think\]"),
    ("◁think▷", "◁/think▷"),
    (r"<\|channel>", r"<channel\|>"),
    (r"<\|(?:begin_of_thought|start_thinking)\|>", r"<\|(?:end_of_thought|end_thinking)\|>"),
    # gpt-oss, with its special tokens and as a server that drops them leaves it.
    (r"<\|channel\|>(?:analysis|commentary)", r"<\|channel\|>final"),
    (r"\Aanalysis(?![\s:])", "assistantfinal"),
)
"""How models open and close their thoughts."""
_BRACE_OR_MARK = re.compile(
    "|".join(["[{｛]", *(f"({mark})" for pair in _THOUGHTS for mark in pair)]), re.IGNORECASE
)
_FULL_WIDTH = str.maketrans("｛｝［］：，\u3000", "{}[]:, ")
_STRING_OR_CHARACTER = re.compile(
    r'(?P<string>"(?:\\.|[^"\\])*+"|“(?:\\.|[^”\\])*+”|＂(?:\\.|[^＂\\])*+＂)|.', re.DOTALL
)
_LOOKS_LIKE_JSON = re.compile(r"""\{\s*(["']|\w+\s*:)""")
_PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,9}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})")


class InvalidReplyError(Exception):
    """The sample casts no vote. It is never a VETO."""


def usable_text(sample: Sample) -> str:
    if sample.error:
        raise InvalidReplyError(sample.error)
    return sample.text


def read_sample(sample: Sample, brief: Brief) -> Ruling | str:
    """The sample's ruling, or why it casts no vote."""
    try:
        return parse_reply(usable_text(sample), brief.asked, brief)
    except InvalidReplyError as error:
        return str(error)


def votes(samples: Iterable[Sample], brief: Brief) -> list[Ruling | None]:
    read = (read_sample(sample, brief) for sample in samples)
    return [reply if isinstance(reply, Ruling) else None for reply in read]


def parse_reply(text: str, readings: Mapping[str, Reading], brief: Brief | None) -> Ruling:
    """Parse a reply. With no brief, readings are optional, and evidence and target unchecked."""
    fields = json_object(text)
    action = Action(choice(fields.get("ruling"), list(Action), "ruling"))
    reason = fields.get("reason")
    if not isinstance(reason, str) or not fold_form(reason):
        raise InvalidReplyError("its reason is blank")
    confidence, delta = _number(fields, "confidence"), _number(fields, "score_delta")
    if not 0 <= confidence <= 1:
        raise InvalidReplyError("its confidence is outside 0 to 1")
    if delta % 1 != 0:
        raise InvalidReplyError("its score_delta is not a whole number")
    return Ruling(
        action,
        # Half a surrogate pair, which JSON can spell, cannot be written as UTF-8.
        reason.strip().encode(errors="replace").decode(),
        clamp_delta(int(delta)),
        float(confidence) + 0.0,
        _target(fields.get("switch_to"), brief) if action is Action.SWITCH else None,
        _readings(fields.get("readings"), readings, brief),
        _labels(fields.get("lessons"), brief.lessons) if brief and brief.lessons else (),
    )


def json_object(text: str) -> dict[str, Any]:
    found = [_load(candidate) for candidate in _objects(text)]
    if not found:
        raise InvalidReplyError("it holds no JSON object")
    if any(other != found[0] for other in found[1:]):
        raise InvalidReplyError("it holds more than one JSON object")
    return found[0]


def _objects(text: str) -> list[str]:
    """Each outermost pair of braces that starts like JSON and stands outside the thoughts."""
    found: list[str] = []
    at, room, marks = 0, MAX_JSON, 0
    if text.count("<") > MAX_JSON:
        raise InvalidReplyError(f"it has over {MAX_JSON:,} angle brackets")
    while mark := _BRACE_OR_MARK.search(text, at):
        if (marks := marks + 1) > _MOST_MARKS:
            raise InvalidReplyError(f"it has over {_MOST_MARKS} objects and tags")
        if mark.lastindex is None:
            candidate, length = _balanced(text[mark.start() :], room)
            at, room = mark.start() + length, room - length
            found += [candidate] if _LOOKS_LIKE_JSON.match(candidate) else []
        elif mark.lastindex % 2 == 0:
            # Some chat templates open the thoughts themselves, so all before this was thought.
            found, at = [], mark.end()
        elif closing := re.compile(_THOUGHTS[mark.lastindex // 2][1], re.I).search(
            text, mark.end()
        ):
            at = closing.end()
        else:
            raise InvalidReplyError("its thoughts were never closed")
    return found


def _balanced(text: str, room: int) -> tuple[str, int]:
    """The object that opens `text`, with punctuation outside strings made plain, and its length."""
    with suppress(ValueError, RecursionError):
        _, end = json.JSONDecoder().raw_decode(text[:room])
        return text[:end], end
    pieces: list[str] = []
    depth, fault = 0, "its JSON object was never closed"
    for token in _STRING_OR_CHARACTER.finditer(text[:room]):
        if token["string"]:
            pieces.append(f'"{token[0][1:-1]}"')
            continue
        if (char := token[0].translate(_FULL_WIDTH)) in '"“＂':
            fault = "it was cut short inside a string"
            break
        if char in "}]" and pieces[-1:] == [","]:
            pieces.pop()
        if not char.isspace():
            pieces.append(char)
        elif pieces[-1] not in (",", " "):
            pieces.append(" ")
        depth += (char == "{") - (char == "}")
        if depth == 0:
            return "".join(pieces), token.end()
    too_long = f"its JSON is longer than {MAX_JSON:,} characters"
    raise InvalidReplyError(too_long if len(text) > room else fault)


def _load(candidate: str) -> dict[str, Any]:
    try:
        loaded: dict[str, Any] = json.loads(
            candidate, object_pairs_hook=_unique_keys, parse_constant=_no_constant, strict=False
        )
    except (ValueError, RecursionError) as error:
        raise InvalidReplyError(f"its JSON is broken: {error}") from None
    return loaded


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {key.strip().lower(): value for key, value in pairs}
    if len(fields) != len(pairs):
        raise InvalidReplyError("it gives one key twice")
    return fields


def _no_constant(name: str) -> None:
    raise InvalidReplyError(f"{name} is not a number")


def choice(value: Any, choices: Sequence[str], what: str) -> str:
    spelt = value.strip().lower() if isinstance(value, str) else None
    for offered in choices:
        if offered.lower() == spelt:
            return offered
    raise InvalidReplyError(f"its {what} is not one of: {', '.join(choices) or 'none offered'}")


def _number(fields: Mapping[str, Any], key: str) -> float:
    value = fields.get(key)
    if isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value.strip()):
        return float(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    raise InvalidReplyError(f"its {key} is not a plain number")


def _target(value: Any, brief: Brief | None) -> str:
    if brief is not None:
        return choice(value, brief.letters, "switch_to")
    if not isinstance(value, str) or not value.strip():
        raise InvalidReplyError("it is a SWITCH with no target")
    return value.strip().upper()


def _readings(given: Any, asked: Mapping[str, Reading], brief: Brief | None) -> dict[str, str]:
    given = {} if given is None else given
    if not isinstance(given, dict):
        raise InvalidReplyError("its readings are not an object")
    values = {}
    for name, reading in asked.items():
        answer = given.get(name)
        if answer is None and brief is None:
            continue
        if not isinstance(answer, dict):
            raise InvalidReplyError(f"its reading of {name} is missing")
        values[name] = choice(answer.get("value"), reading.names, f"reading of {name}")
        if brief and values[name] != INSUFFICIENT and not _quotes(answer.get("evidence"), brief):
            raise InvalidReplyError(f"its evidence for {name} is not quoted from the brief")
    return values


def _quotes(evidence: Any, brief: Brief) -> bool:
    if not isinstance(evidence, str) or len(evidence) > 2 * len(brief.text):
        return False
    quotation = _folded(evidence)
    return len(quotation) >= MIN_EVIDENCE and quotation in _folded(brief.text)


def _folded(text: str) -> str:
    """A note's own quotation marks are escaped in the brief, and a model may copy either form."""
    plain = unicodedata.normalize("NFKC", text).replace('\\"', '"').replace("’", "'")
    return " ".join(plain.split()).casefold()


def _labels(given: Any, lessons: Sequence[str]) -> tuple[LessonLabel, ...]:
    if not isinstance(given, list) or len(given) != len(lessons):
        raise InvalidReplyError(f"it does not label each of the {len(lessons)} lessons once")
    return tuple(map(_label, lessons, given))


def _label(lesson: str, answer: Any) -> LessonLabel:
    """A label is one word, or an object with `label` and `relied_on`."""
    if isinstance(answer, dict) and isinstance(relied_on := answer.get("relied_on"), bool):
        label = choice(answer.get("label"), list(Label), "label of a lesson")
        return LessonLabel(lesson, Label(label), relied_on)
    label = choice(answer, [*Label, RELIED_ON], "label of a lesson")
    relied_on = label == RELIED_ON
    return LessonLabel(lesson, Label.CONFIRMED if relied_on else Label(label), relied_on)


class NoSampleError(KestrelError):
    """The model gave no usable sample. Nothing was frozen, so asking again later is safe."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause

"""A mistake in an operator's words: where it stands, its cause, then the fix.

Only a number is ever quoted back, as other text might be a secret in the wrong place.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from pydantic_core import ErrorDetails

from kestrel.domain.errors import InputError
from kestrel.domain.text import one_line

NUMBER = re.compile(r"[+-]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][+-]?[0-9]{1,2})?")

_MOST_SHOWN = 100
_BOUNDS = {
    "gt": "is too low: it must be above",
    "ge": "is too low: it must be at least",
    "lt": "is too high: it must be under",
    "le": "is too high: it must be at most",
}
_PLAIN = {
    "missing": "this key is missing: add it",
    "bool_parsing": "this is neither true nor false: write one of the two",
    "string_too_short": "this is empty or too short: it needs {min_length} or more characters",
    "too_short": "this is empty or too short: it needs {min_length} or more entries",
    "value_error": "{error}",
}
_NOT_NUMBERS = ("int_parsing", "int_from", "float_parsing", "decimal_parsing", "finite_number")


@dataclass(frozen=True, slots=True, order=True)
class Place:
    source: str
    """A file, or an environment variable."""
    line: int = 0
    """From 1. A variable has none."""

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


@dataclass(frozen=True, slots=True, order=True)
class Mistake:
    place: Place
    message: str
    """The cause, then the fix."""

    def __str__(self) -> str:
        return one_line(f"{self.place}: {self.message}")


class MistakesError(InputError):
    """Reads as one line a mistake, by file and line, and then one line a note."""

    def __init__(self, mistakes: Iterable[Mistake], notes: Iterable[Mistake] = ()) -> None:
        self.mistakes = tuple(sorted(set(mistakes)))
        # A note that mends a mistake comes first, as an alert may be cut short.
        places = {mistake.place for mistake in self.mistakes}
        self.notes = sorted(notes, key=lambda note: (note.place not in places, note))
        super().__init__(self.mistakes, self.notes)

    def __str__(self) -> str:
        lines = [str(mistake) for mistake in self.mistakes[:_MOST_SHOWN]]
        if more := len(self.mistakes) - len(lines):
            lines.append(f"... and {more} more")
        return "\n".join([*lines, *map(str, self.notes[:_MOST_SHOWN])])


def mistake_at(source: object, line: int, message: str) -> MistakesError:
    """A mistake after which nothing more of a file can be read."""
    return MistakesError([Mistake(Place(str(source), line), message)])


def near_match(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    spellings = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


def explain(error: ErrorDetails, written: str) -> str:
    """Word a pydantic error for an operator. `written` is the value as it was typed."""
    kind, context = error["type"], error.get("ctx", {})
    if kind in _PLAIN:
        return _PLAIN[kind].format(**context)
    number = NUMBER.fullmatch(written.removesuffix("%").strip()) is not None
    for key in context.keys() & _BOUNDS:
        bound = str(context[key]).removesuffix(".0")
        return f"{written if number else 'this'} {_BOUNDS[key]} {bound}"
    if kind.startswith(_NOT_NUMBERS):
        return _not_a_number(written, number, whole=kind.startswith("int"))
    if kind in ("literal_error", "enum"):
        near = near_match(written, re.findall("'(.*?)'", context["expected"]))
        guess = f" (did you mean {near!r}?)" if near else ""
        return f"this is not one of the choices{guess}: write {context['expected']}"
    return error["msg"][0].lower() + error["msg"][1:]


def _not_a_number(written: str, number: bool, whole: bool) -> str:
    if re.fullmatch(r"[+-]?\.?(nan|inf|infinity)", written, re.IGNORECASE):
        return f"{written} is not a finite number: write one in digits"
    if number and written.endswith("%"):
        return f"{written} is a percentage, and this is not: write a plain number"
    if number and whole:
        return f"{written} is not a whole number: round it"
    if "#" in written:
        return "this is not a number: put a space before the # that begins a comment"
    return "this is not a number: write it in digits, with no unit"

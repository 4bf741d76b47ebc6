"""A validation error in an operator's words: the cause, then the fix.

Only a number is ever quoted back, as other text might be a secret in the wrong place.
"""

import re

from pydantic_core import ErrorDetails

from kestrel.config.reader.kinds import NUMBER
from kestrel.config.reader.mistakes import near_match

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


def explain(error: ErrorDetails, written: str) -> str:
    """`written` is the value as the operator spelt it."""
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

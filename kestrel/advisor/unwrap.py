"""Takes the one JSON object out of a model's text. Wrapping is removed; content never guessed."""

import json
import re
from typing import Any

_BRACE_OR_TAG = re.compile("[{｛]|<(?P<closing>/)?(?P<tag>think|thinking|thought|reasoning)>", re.I)
_FULL_WIDTH = str.maketrans("｛｝［］：，\u3000", "{}[]:, ")
_QUOTES = {'"': '"', "“": "”", "＂": "＂"}
_LOOKS_LIKE_JSON = re.compile(r"""\{\s*(["']|\w+\s*:)""")


class InvalidReplyError(Exception):
    """The sample casts no vote. It is never a VETO."""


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
    at = 0
    while mark := _BRACE_OR_TAG.search(text, at):
        if mark["tag"] is None:
            candidate, at = _balanced(text, mark.start())
            found += [candidate] if _LOOKS_LIKE_JSON.match(candidate) else []
        elif mark["closing"]:
            # Some chat templates open the thoughts themselves, so all before this was thought.
            found, at = [], mark.end()
        elif closing := re.compile(f"</{mark['tag']}>", re.IGNORECASE).search(text, mark.end()):
            at = closing.end()
        else:
            raise InvalidReplyError("its thoughts were never closed")
    return found


def _balanced(text: str, at: int) -> tuple[str, int]:
    """The object that opens at `at`, with punctuation outside its strings made plain."""
    pieces: list[str] = []
    depth = 0
    while at < len(text):
        char = text[at].translate(_FULL_WIDTH)
        if char in _QUOTES:
            string, at = _string(text, at)
            pieces.append(string)
            continue
        at += 1
        if char in "}]" and pieces[-1:] == [","]:
            pieces.pop()
        if not char.isspace():
            pieces.append(char)
        elif pieces[-1] not in (",", " "):
            pieces.append(" ")
        depth += (char == "{") - (char == "}")
        if depth == 0:
            return "".join(pieces), at
    raise InvalidReplyError("its JSON object was never closed")


def _string(text: str, opening: int) -> tuple[str, int]:
    closing, at = _QUOTES[text[opening]], opening + 1
    while at < len(text) and text[at] != closing:
        at += 2 if text[at] == "\\" else 1
    if at >= len(text):
        raise InvalidReplyError("it was cut short inside a string")
    return f'"{text[opening + 1 : at]}"', at + 1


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

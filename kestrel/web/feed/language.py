"""The languages of the pages. A catalogue is compiled as it is loaded: there is no build step."""

import gettext
import io
import re
from functools import cache
from pathlib import Path

from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

LANGUAGES = {"en": "English", "zh": "中文"}
DEFAULT = "en"
CATALOGUES = Path(__file__).parent / "locale"

_RANGE = re.compile(r"\s*([a-z]+)[-a-z0-9]*\s*(?:;\s*q=([01](?:\.[0-9]*)?))?\s*")


@cache
def translations(language: str) -> gettext.NullTranslations:
    if language == DEFAULT:
        return gettext.NullTranslations()
    compiled = io.BytesIO()
    with (CATALOGUES / f"{language}.po").open("rb") as source:
        write_mo(compiled, read_po(source))
    compiled.seek(0)
    return gettext.GNUTranslations(compiled)


def preferred(accept_language: str) -> str:
    ranges = filter(None, map(_RANGE.fullmatch, accept_language[:500].lower().split(",")))
    weighed = [(match[1], float(match[2] or 1)) for match in ranges if match[1] in LANGUAGES]
    language, weight = max(weighed, key=lambda pair: pair[1], default=(DEFAULT, 1))
    return language if weight else DEFAULT


def N_(message: str) -> str:
    """Marks a constant for the catalogue. It is translated where it is used."""
    return message

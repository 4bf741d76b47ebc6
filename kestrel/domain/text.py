"""Text for people: made safe for a terminal or a log, cut to length, or counted."""

import re
from decimal import Decimal

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    """Control characters, line breaks and direction overrides are spelt out, never obeyed."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str, longest: int) -> str:
    """Briefs and public records are cut by this, so a change here changes their hashes."""
    return text if len(text) <= longest else text[: longest - 1] + "…"


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def amount(number: Decimal) -> str:
    """To eight significant digits, with no exponent."""
    return f"{Decimal(f'{number:.8g}').normalize():f}"

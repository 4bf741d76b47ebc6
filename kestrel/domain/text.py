"""Text for people: made safe for a terminal or a log, cut to length, or counted."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A spreadsheet set to semicolons starts a new cell after each.
_SIGN = r"(?=[\s\"]*[=+\-@＝＋－＠])"
_FORMULA, _ESCAPED = re.compile(f"(^|;){_SIGN}"), re.compile(f"(^|;)'+{_SIGN}")
_NUMBER_OR_DATE = re.compile(r"[\d\s.,:/%$()eE-]+|true|false", re.IGNORECASE)


def one_line(text: str) -> str:
    """Escape control characters, line breaks and direction overrides."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_text(text: str) -> str:
    """Add an apostrophe where a spreadsheet would read a formula, a number or a date."""
    text = _FORMULA.sub(r"\1'", one_line(text))
    return f"'{text}" if _NUMBER_OR_DATE.fullmatch(text) else text


def unescaped(cell: str) -> str:
    """The cell without the apostrophe that `as_text` adds."""
    if "'" not in cell:
        return cell
    bare = cell.lstrip("'")
    return bare if _NUMBER_OR_DATE.fullmatch(bare) else _ESCAPED.sub(r"\1", cell)


def shortened(text: str, longest: int) -> str:
    """Cut the text to `longest`. A change here changes the hashes of briefs and records."""
    return text if len(text) <= longest else text[: longest - 1] + "…"


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def amount(number: Decimal | None) -> str:
    """The number to eight significant digits, with no exponent, or "none"."""
    return "none" if number is None else f"{Decimal(f'{number:.8g}').normalize():f}"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """A CSV file. Excel reads anything but ASCII as UTF-8 only after a byte-order mark."""
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows((header, *rows))
    text = file.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def without_links(text: str) -> str:
    """The text with a look-alike for each slash that Telegram would make a command's link of."""
    return re.sub(r"(?<![\w/])/(?=[A-Za-z])", "\N{DIVISION SLASH}", text)

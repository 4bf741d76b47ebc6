"""What a lesson must not say. It returns to prompts, and a model may echo it in public."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from kestrel.advisor.masking import mask_names, mask_numbers

_CLAUSE_END = re.compile(r"[;。]|[,.](?!\d)")
_IN_STOPS = re.compile(r"\d ?(r(?![a-z])|stop distances?|倍止损)")
_PERCENTAGE = re.compile(r"%|per ?cent(?!ile)|百分之|\d ?(bps|basis points)")
_MONEY = re.compile(r"[$€£¥] ?\d|\d ?(usd|dollars?|美[元金])")
_MULTIPLE = re.compile(r"\d ?(x(?![a-z])|倍)")
_GAIN_OR_PRICE = re.compile(r"return|profit|gain|los[st]|pnl|收益|盈利|亏|赚")
# The brief's own measures: a number in a clause about one is its level, not a price or a return.
_IN_PERCENT = re.compile("funding|open interest|supply|资金费率|持仓|供应")
_PLAIN_MEASURE = re.compile("rsi|score|volume|volatility|extension|trend|评分|成交量|波动|趋势")
_LEVEL = re.compile(r"(?<![\d.,])(100|\d\d?(\.\d\d?)?)(?![.,]?\d|k\b|万)")


def forbidden(text: str, symbol: str, universe: Sequence[str]) -> Iterator[str]:
    """Which of a coin or date, a price and a return the text names. In doubt, it does."""
    text = unicodedata.normalize("NFKC", text)
    if mask_names(text, symbol, universe) != " ".join(text.split()):
        yield "a coin, a date or an address"
    clauses = _CLAUSE_END.split(text.lower())
    if any(map(_names_a_return, clauses)):
        yield "a return"
    elif any(map(_names_a_price, clauses)):
        yield "a price"


def _names_a_return(clause: str) -> bool:
    gain = _GAIN_OR_PRICE.search(clause)
    if _PERCENTAGE.search(clause):
        return bool(gain or "price" in clause or not _IN_PERCENT.search(clause))
    return bool(_IN_STOPS.search(clause) or (gain and _MULTIPLE.search(clause)))


def _names_a_price(clause: str) -> bool:
    if _MONEY.search(clause) or re.search(
        r"(price|价格)\D{0,12}\d[\d.,]*+(?! ?atr|-hour|h\b)", clause
    ):
        return True
    unexplained = _LEVEL.sub("", clause) if _PLAIN_MEASURE.search(clause) else clause
    return mask_numbers(unexplained) != unexplained

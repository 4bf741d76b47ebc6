"""What a lesson must not say. It returns to prompts, and a model may echo it in public.

A number is judged by its unit and by what the sentence last spoke of. It passes as a length of
time, a count, or a likely level of one of the brief's measures. Any other is a price or a return.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping

from kestrel.advisor.masking import Masker

_SUBJECTS = {
    "market": r"leader(?:.s trend)?|against the market|median coin|breadth|taker|"
    r"long/short(?: ratio)?|large traders|"
    "[龙龍][头頭]|多空比|大[户戶]",
    "mood": "fear|greed|恐[惧懼慌]|[贪貪]婪",
    "funding": "funding|[资資]金[费費]|[费費]率",
    "share": r"open.interest|\boi\b|supply|unlock|持[仓倉]|未平[仓倉]|供[应應]|解[锁鎖]",
    "activity": "volume|participation|volatility|成交|量能|[放缩縮均]量|量比|波[动動]",
    "distance": r"trend|exten[ds]|stretch|efficiency|confidence|reward|\bratio|"
    "[趋趨][势勢]|[乖偏][离離]|置信|(?:盈[亏虧]|收益|回[报報])比",
    "points": "rsi(?![a-z])|score|delta|[评評得]分",
    "costs": r"\bcosts?\b|\bfees?\b|成本|手[续續][费費]",
    "stop": r"\bstop(?:.loss)?|止[损損]",
    "target": "target|目[标標]|止盈",
    "price": r"price|support|resistance|^level|\b(?:this)?coin\b(?!')|"
    r"(?:trad(?:es|ed|ing)|breaks?|holds?|closes?) (?=at|near)|trad(?:es|ed|ing) (?=above|below)|"
    "[价價]|支[撑撐]|阻力|附近",
    "gain": r"\b(?:return(?!s? to)|profit(?!.tak)|gain|los[st]|pnl|made|earn|yield|rall(?:y|ied)|"
    r"(?:it|trades?|setups?) (?:fell|rose|dropped|paid))|"
    "收益|回[报報]|盈利|[获獲]利|[亏虧赚賺]|[涨漲跌]幅",
}
_UNITS = {
    "money": r"usd|dollars?|美[元金]|k\b|[万萬]",
    "harmless": r"(?:x|times|[个個倍])? ?(?:(?:hourly |小[时時])?atr|standard dev)|"
    r"(?:more |consecutive )?(?:h|hrs?|hours?|m|mins?|minutes?|d|days?|weeks?|"
    r"bars?|candles?|periods?|readings?|lessons?|notes?)(?![a-z])|"
    r"of (?:the )?\d|[:/]1(?!\d)|(?<=\(\d)\)|"
    r"[个個]?小[时時]|分[钟鐘]|[天根次条條项項周]",
    "stops": r"r(?![a-z])|stop distances?|倍止[损損]",
    "percent": r"%|per ?cent(?!ile)",
    "bps": "bps?|basis points?|[个個]基[点點]",
    "times": r"x(?![a-z])|×|times|倍",
}
# The highest likely level of each measure, in each unit that it has.
_LEVELS: Mapping[str, Mapping[str, float]] = {
    "funding": {"percent": 1, "bps": 100, "bare": 0.01},
    "market": {"percent": 100, "bare": 10},
    "mood": {"bare": 100},
    "share": {"percent": 100, "times": 10},
    "activity": {"percent": 500, "times": 20, "bare": 10},
    "distance": {"times": 10, "bare": 10},
    "points": {"bare": 100},
    "costs": {"percent": 50, "stops": 0.5},
    "stop": {"percent": 20, "times": 10},
    "target": {"percent": 40, "times": 10, "stops": 10},
}


def _any_of(patterns: Mapping[str, str]) -> str:
    return "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())


_SUBJECT = re.compile(_any_of(_SUBJECTS))
_DIGITS = r"\d++(?:[.,]\d+)*+"
_LINKING_WORDS = re.compile(r" ?(?:的|[a-z]+ in )?")
# A range, as in `2 to 3 ATRs`, shares its unit.
_NUMBER = re.compile(
    rf"(?P<low>{_DIGITS})(?:(?: ?[-\u2013~至到] ?| to | and | or )[-+]?(?P<high>{_DIGITS}))?"
    rf"\+?[ -]?(?:{_any_of(_UNITS)})?"
)
_SENTENCE_END = re.compile(r"[;。!?]|(?<!e\.g)(?<!i\.e)(?<!vs)\. ")
_SPELT = "(?:one|two|three|four|five|six|seven|eight|nine|ten|twelve|[a-z]+teen|[a-z]{3,5}ty)"
_HAN = "[一二两兩三四五六七八九十]"
_SPELT_PRICE = re.compile(
    rf"[$€£¥] ?\d|\b(?:{_SPELT}|hundred|thousand) (?:dollars|thousand)|"
    rf"{_HAN}[十百千]?(?:[万萬]|美[元金])"
)
_SPELT_RETURN = re.compile(rf"\b{_SPELT} per ?cent\b|百分之|[利亏虧损損赚賺涨漲跌]了?{_HAN}[成倍]")


def forbidden(text: str, masker: Masker) -> Iterator[str]:
    """Which of a coin or date, a price and a return the text names. In doubt, it does."""
    text = unicodedata.normalize("NFKC", text)
    if masker.of_no_coin().without_names(text) != " ".join(text.split()):
        yield "a coin, a date or an address"
    text = text.lower()
    named = {
        _named(number) for part in _SENTENCE_END.split(text) for number in _NUMBER.finditer(part)
    }
    if "return" in named or _SPELT_RETURN.search(text):
        yield "a return, or a number that is not the level of a measure named before it"
    elif "price" in named or _SPELT_PRICE.search(text):
        yield "a price, or a number that is not the level of a measure named before it"


def _named(number: re.Match[str]) -> str | None:
    unit = next((unit for unit in _UNITS if number[unit]), "bare")
    if unit == "harmless":
        return None
    subject = _subject(number, unit)
    digits = number["low"], number["high"] or "0"
    highest = _LEVELS.get(subject, {}).get(unit, -1)
    if all(re.fullmatch(r"\d+(\.\d{1,4})?", one) and float(one) <= highest for one in digits):
        return None
    return "price" if unit in ("money", "bare") and subject != "gain" else "return"


def _subject(number: re.Match[str], unit: str) -> str:
    """What follows it, as in `a 5% gain` or `a 9% rise in supply`, or else the last before it."""
    sentence = number.string
    after = _SUBJECT.match(_LINKING_WORDS.sub("", sentence[number.end() :], count=1))
    before = list(_SUBJECT.finditer(sentence, 0, number.start()))
    # In `with RSI over 70 volume fades`, the bare number is still RSI's.
    if after and (unit != "bare" or after.lastgroup not in _LEVELS or not before):
        return after.lastgroup or ""
    return (before[-1].lastgroup or "") if before else ""

"""Takes coins, prices and dates out of outside text, so that no model can recognise the day.

The text stays readable: `Web3`, `Top 10` and an index level stay, and a near date becomes
"in 3 hours". A number in doubt is masked.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from kestrel.domain.coins import ACRONYMS, NAMES, ORDINARY_WORDS, STABLECOINS, TELLTALES
from kestrel.domain.context import Headline, coin_of
from kestrel.domain.errors import InputError
from kestrel.domain.text import counted
from kestrel.domain.times import DAY, HOUR, MINUTE, iso, parse_time

_Names = tuple[re.Pattern[str], dict[str, str]]
"""What finds a name, as the group `name` or `han`, and the coin of each name in lower case."""
_START, _END = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"
_PAIR = r"[/_-]?(?:USD[TC]?|FDUSD|BUSD|BTC|PERP)(?::USDT|-SWAP|-PERP|\.P)?"
_LINK = re.compile(r"(?:https?://|www\.)[!-~]+|\b0x[0-9a-f]{8,}", re.IGNORECASE | re.ASCII)
_UNKNOWN_COIN = re.compile(
    rf"\$[A-Za-z][A-Za-z0-9]{{1,11}}{_END}|{_START}[0-9]*[A-Z][A-Z0-9]{{0,14}}{_PAIR}{_END}"
)
_FULL_MONTH = "january|february|april|june|july|august|september|october|november|december"
_ANY_MONTH = rf"(?:{_FULL_MONTH}|march|may|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)"
_DAY_NUMBER, _YEAR = r"\d{1,2}(?:st|nd|rd|th)?", r"(?:,?[ -]?(?:19|20)\d\d|[ -]'\d\d)"
_HAN = "[0-9〇零一二三四五六七八九十]"
_DATE = re.compile(
    "|".join(
        (
            r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}(?:[T ]\d\d:\d\d(?::\d\d)?Z?)?",
            r"\b\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}\b",
            rf"\b{_DAY_NUMBER}(?: of |[ -])?{_ANY_MONTH}(?:\d\d\b|\b{_YEAR}?)",
            rf"\b{_ANY_MONTH}\.? ?(?:{_DAY_NUMBER}\b{_YEAR}?|{_YEAR})",
            rf"\b(?:{_FULL_MONTH}|(?-i:March|(?<=[a-z] )May))\b",
            rf"\bQ[1-4]\b{_YEAR}?|\bH[12]{_YEAR}",
            r"\b\d{1,2}:\d\d(?::\d\d)?\b",
            rf"{_HAN}{{4}}年(?:{_HAN}{{1,2}}月)?(?:{_HAN}{{1,3}}[日号號])?",
            rf"{_HAN}{{1,2}}月(?:{_HAN}{{1,3}}[日号號])?",
        )
    ),
    re.IGNORECASE | re.ASCII,
)
# A share, a multiple, a length of time or a sum in millions is not a price. Any other may be.
_UNIT = (
    r" ?(?:%|(?:x|percent|bps?|times|m|mn|b|bn|[mb]illion|trillion|h|hrs?|hours?|d|days?|weeks?|"
    r"months?|mins?|minutes?|ATRs?)(?![a-z])|-(?:hour|day|week)|[亿億倍天周]|[百千][万萬]|个?小[时時]|分[钟鐘])"
)
_OWN, _LEADER, _STABLE = "ThisCoin", "TopCoin", "StableCoin"
_OTHERS = "PQRSTUVWXYZ"
"""Other coins are CoinP, CoinQ and so on, in the order in which they are found."""
_ANY_COIN = f"{_OWN}|{_LEADER}|{_STABLE}|Coin[{_OTHERS}]"


def plain(text: str) -> str:
    """Look-alike and invisible characters must not hide a name, nor a line break end the line."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).split())
    return "".join(filter(str.isprintable, spaced))


@lru_cache(maxsize=8)
def _names(tickers: frozenset[str], named: tuple[tuple[str, ...], ...]) -> _Names:
    """The names to mask: well-known coins, `tickers`, and what the operator calls each."""
    coins = {name: ticker for ticker, names in NAMES.items() for name in names}
    coins |= {ticker.lower(): ticker for ticker in tickers | set(NAMES) if ticker}
    for called in named:
        spelt = (plain(name).lower().replace("-", " ").strip() for name in called)
        coins |= dict.fromkeys(filter(None, spelt), called[0])
    longest_first = sorted(coins, key=lambda name: (-len(name), name))
    latin = "|".join(_spelling(name) for name in longest_first if name.isascii())
    han = "|".join(re.escape(name) for name in longest_first if not name.isascii())
    whole = rf"[$#]?(?<![A-Za-z])(?:10{{3,}})?(?P<name>{latin})(?:{_PAIR}|(?-i:s))?(?![A-Za-z])"
    return re.compile(f"{whole}|(?P<han>{han})", re.IGNORECASE), coins


def _spelling(name: str) -> str:
    """A name's pattern. A short ticker counts in capitals only, and `A` not as an article."""
    if len(name) > 2:
        return re.escape(name).replace("\\ ", "[ -]")
    # Not the S of U.S. and S&P, nor the M of $5M.
    alone = r"(?<![\d.&'’])(?<!\d ){}(?![.&]\w)" if len(name) == 1 else "{}"
    return f"(?-i:{alone.format(re.escape(name.upper()))}{'(?! [a-z])' * (name == 'a')})"


@dataclass(frozen=True, slots=True)
class Masker:
    """Masks one brief. `listed` is every ticker of the exchange, with the operator's names."""

    symbol: str
    universe: Sequence[str]
    listed: Mapping[str, Sequence[str]]
    now: int
    on_the_coin: bool = True
    """False for a text on the market, where "Trump" is not the coin that is being traded."""

    def mask(self, text: str, written: int) -> str:
        """`written` is when the text was: it says which day "18:00 UTC" or "June 12" means."""
        text = self.without_coins(_LINK.sub("[url]", plain(text)))
        text = _MOMENT.sub(lambda found: _relative(found, written, self.now), text)
        text = _MAY.sub(lambda found: found["month"] or "may", text)
        return _NUMBER.sub(_unless_a_price, _DATE.sub("[date]", text))

    def headline(self, item: Headline) -> tuple[str, str]:
        """The masked title and outlet. An outlet that is named after a coin is left out."""
        listed = {**dict.fromkeys(item.coins, ()), **self.listed}
        masker = replace(self, listed=listed, on_the_coin=coin_of(self.symbol) in item.coins)
        title, outlet = (masker.mask(text, item.published) for text in (item.title, item.source))
        if not item.title.isupper():
            title = _NAME_BY_SHAPE.sub(lambda m: m[0] if m[0] in _WELL_KNOWN else "[name]", title)
        return _NAMES_IN_A_ROW.sub("[name]", title), outlet if outlet == item.source else ""

    def without_names(self, text: str) -> str:
        """One line with no coin, date or address. Its numbers stay."""
        return _DATE.sub("[date]", self.without_coins(_LINK.sub("[url]", plain(text))))

    def of_no_coin(self) -> "Masker":
        """A masker for text on no one coin, in which `near` and `link` stay plain words."""
        return replace(self, symbol="", universe=(self.symbol, *self.universe))

    def without_coins(self, text: str) -> str:
        own = coin_of(self.symbol)
        named = tuple(sorted((coin, *called) for coin, called in self.listed.items() if called))
        pattern, coins = _names(frozenset(map(coin_of, (self.symbol, *self.universe))), named)
        others: dict[str, int] = {}

        def stand_in(coin: str) -> str:
            if coin in (own, "BTC") or coin in STABLECOINS:
                return _OWN if coin == own else _LEADER if coin == "BTC" else _STABLE
            return f"Coin{_OTHERS[others.setdefault(coin, len(others)) % len(_OTHERS)]}"

        def known(found: re.Match[str]) -> str:
            name = found["name"] or found["han"]
            coin = coins.get(name.lower().replace("-", " "), "?")
            meant = coin == own and self.on_the_coin
            return found[0] if _is_english(found, name, coin, meant) else stand_in(coin)

        def listed(found: re.Match[str]) -> str:
            word = found[0]
            english = word.lower() in ORDINARY_WORDS and not word.isupper()
            return unlisted(found) if word.upper() in self.listed and not english else word

        def unlisted(found: re.Match[str]) -> str:
            word = found[0].upper()
            return found[0] if word in ACRONYMS else stand_in(word)

        text = _UNKNOWN_COIN.sub(unlisted, pattern.sub(known, text))
        text = _CAPITALISED.sub(listed, text)
        text = _derived(own, tuple(self.listed.get(own, ()))).sub("[name]", text)
        text = _USED_AS_A_TICKER.sub(unlisted, _TELLTALE.sub("[name]", text))
        return _TWICE.sub(r"\1", _NAMED_BEFORE.sub(r"\1", _LEFT_OVER.sub("", text)))


# Coins

_CAPITALISED = re.compile(r"(?<![A-Za-z0-9])[0-9]?[A-Z](?:[A-Z0-9]+|[a-z]{2,})(?![A-Za-z0-9])")
_OF_A_COIN = re.compile(r" ?\(|\)| (?:network|protocol|token|price|foundation|coin)", re.I)
_A_PREPOSITION = re.compile(r"[ -](?:[$\d]|term|all-time|record|the |an? |key |support)", re.I)
_TICKER = "[A-Z][A-Z0-9]{2,9}"
_USED_AS_A_TICKER = re.compile(
    rf"(?<=[a-z] \(){_TICKER}(?=\))|(?:(?<=Coin, )|(?<=Coin[A-Z], )){_TICKER}(?=,| and | & |$)"
    rf"|(?<![A-Za-z0-9]){_TICKER}(?= [Pp]rice\b|, (?:{_ANY_COIN}))"
)
"""Where no listing has it: in brackets after a name, in a list of coins, or before "price"."""
_LEFT_OVER = re.compile(r"(?:(?<=Coin)|(?<=Coin[A-Z])) (?:Inu|Ledger)\b")
_NAMED_BEFORE = re.compile(rf"\b[A-Z][a-z]+ \(({_ANY_COIN})\)")
_TWICE = re.compile(rf"({_ANY_COIN})(?:['’]s \1| ?[(\[]\1[)\]]| \1)")
_TELLTALE = re.compile(f"{_START}(?:{'|'.join(map(re.escape, TELLTALES))}){_END}", re.IGNORECASE)
_NAME_BY_SHAPE = re.compile(
    rf"{_START}(?!(?:{_ANY_COIN}){_END})(?:[A-Z]{{3,5}}|[A-Z]?[a-z]+[A-Z][A-Za-z]*){_END}"
)
"""In a headline: RPL and MapleStory, of which no list can have all."""
_SHAPED_LIKE_A_NAME = """
DeFi CeFi GameFi TradFi dApp dApps DDoS KuCoin OKX HTX MEXC NYSE CME CBDC ETP ETN EVM MEV KYC AML
FOMO FUD HODL ROI APY OTC CEX TPS CTO CFO CIO IRS IMF USA UAE YTD
JUST ALERT HACK SCAM HUGE BIG NEW NOW NOT THE THIS AND ARE WHY HOW WILL MAY ALL BUY SELL
"""
_WELL_KNOWN = ACRONYMS | set(_SHAPED_LIKE_A_NAME.split())
_NAMES_IN_A_ROW = re.compile(r"\[name\](?: \[name\])+")


def _is_english(found: re.Match[str], name: str, coin: str, meant: bool) -> bool:
    """Headlines capitalise every word, so "Near" says no more than "near".

    The coin is `meant` where it is the setup's own, in a text on that coin.
    """
    text, word = found.string, name.lower()
    in_doubt = len(name) == 1 or name.upper() in ACRONYMS
    in_doubt |= word in ORDINARY_WORDS and not name.isupper()
    if not in_doubt or found[0] not in (name, f"{name}s"):
        return False
    if found[0] != name and len(name) == 1:
        return True
    if word == "near" and _A_PREPOSITION.match(text, found.end()):
        return True
    if meant or _OF_A_COIN.match(text, found.end()):
        return False
    return name.islower() or word == coin.lower()


@lru_cache(maxsize=256)
def _derived(own: str, called: tuple[str, ...]) -> re.Pattern[str]:
    """Words such as Bitcoinist, GBTC and jitoSOL, which give a coin away."""
    names = (name for coin in (own, "BTC", "ETH", "SOL") for name in NAMES.get(coin, ()))
    long = (re.escape(n) for n in (*names, *called) if n.isascii() and len(n) > 5)
    tickers = "|".join(re.escape(ticker) for ticker in (own, "ETH", "SOL") if len(ticker) > 2)
    inside = f"(?i:{'|'.join(n for n in long if n.lower() not in ORDINARY_WORDS)})|BTC|XRP"
    inside += "|Ripple[A-Za-z]|(?i:doge|pepe|shib|floki)"
    edge = f"[a-z](?:{tickers})(?![A-Z])"
    edge += f"|(?<![A-Za-z])(?:Ether(?=[A-Z.]|scan)|(?:{tickers})[A-Z][a-z])"
    return re.compile(f"(?<![A-Za-z0-9])[A-Za-z0-9]{{0,20}}?(?:{inside}|{edge})[A-Za-z0-9]*")


# Dates

_NEAR_ENOUGH = 45 * DAY
"""The distance from an older date, which may be a famous one, would tell today's."""
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May)|june?|july?|aug(?:ust)?|"
    "sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_MAY = re.compile(
    r"(?P<month>(?i:\b(?:in|of|by|for|since|until|this|last|next|early|mid|late)[ -]|\d )May\b"
    r"|\bMay(?=,? \d|['’]))|\bMay\b"
)
"""In a headline it is more often the verb."""
_ZONES = {"utc": 0, "gmt": 0, "z": 0, "est": -5, "edt": -4, "cet": 1, "cest": 2, "北京时间": 8}
_DAY = (
    r"(?P<y1>20\d\d)[-/.](?P<m1>\d\d?)[-/.](?P<d1>\d\d?)"
    r"|(?:(?P<y2>20\d\d) ?年 ?)?(?P<m2>\d\d?) ?月 ?(?P<d2>\d\d?) ?[日号號]"
    rf"|\b(?P<m3>{_MONTH})\.? (?P<d3>\d\d?)(?:st|nd|rd|th)?\b(?![.,:]?\d|%)(?:,? (?P<y3>20\d\d))?"
    rf"|\b(?P<d4>\d\d?)(?:st|nd|rd|th)? (?:of )?(?P<m4>{_MONTH})\b(?:,? (?P<y4>20\d\d))?"
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::\d\d)?|(?= ?[ap]m\b)) ?(?P<half>[ap]m\b)?"
    r"(?: ?\(?(?P<zone>z|utc|gmt|[a-z]{1,2}[sd]t|[cep]e?t|北京时间)"
    r"(?P<shift>[+-]\d\d?)?(?![a-z])\)?)?"
)
_MOMENT = re.compile(
    rf"(?:\b(?P<word>on|at|by|for|from|until|since) )?(?P<beijing>北京时间 ?)?(?<![\d$.,:])"
    rf"(?:(?P<day>{_DAY})(?:(?:T|,? at |,? ?)(?=\d\d?(?::\d\d| ?[ap]m\b)))?)?(?:{_CLOCK})?"
    r"(?(day)|(?(hour)|(?!)))",
    re.IGNORECASE | re.ASCII,
)


def _relative(found: re.Match[str], written: int, now: int) -> str:
    word, space = found["word"], " " * found[0].endswith(" ")
    day, clock = _day(found, written), _clock(found)
    if not found["day"] and clock is not None:
        today = written // DAY * DAY
        day = min(today - DAY, today, today + DAY, key=lambda day: abs(day + clock - written))
    if day is None or abs(day - now) > _NEAR_ENOUGH:
        return f"{word} " * bool(word) + "[date]" + space
    ahead = day - now // DAY * DAY if clock is None else day + clock - now
    if abs(ahead) >= 2 * DAY or clock is None:
        span = counted(round(abs(ahead) / DAY), "day")
    elif abs(ahead) >= HOUR:
        span = counted(round(abs(ahead) / HOUR), "hour")
    else:
        span = counted(abs(ahead) // MINUTE, "minute")
    said = "today" if clock is None and not ahead else f"{span} ago" if ahead < 0 else f"in {span}"
    return (f"{word} {said}" if word and word.lower() not in ("on", "at") else said) + space


def _day(found: re.Match[str], written: int) -> int | None:
    """The date that the text names. With no year, the one nearest to `written`."""
    year, month, day = (next(filter(None, (found[p + n] for n in "1234")), "") for p in "ymd")
    if not day:
        return None
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
    this_year, days = int(iso(written)[:4]), []
    for each in (int(year),) if year else range(this_year - 1, this_year + 2):
        with suppress(InputError):
            days.append(parse_time(f"{each}-{number:02}-{int(day):02}"))
    return min(days, key=lambda day: abs(day - written), default=None)


def _clock(found: re.Match[str]) -> int | None:
    """The time named, from midnight UTC. No zone means UTC, but is unknown in Chinese."""
    chinese = re.search("[一-鿿]", found.string)
    zone = (found["zone"] or found["beijing"] or ("" if chinese else "utc")).strip().lower()
    if not found["hour"] or zone not in _ZONES:
        return None
    hour, minute = int(found["hour"]), int(found["minute"] or 0)
    if hour > 24 or minute > 59:
        return None
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "pm")
    return (hour - _ZONES[zone] - int(found["shift"] or 0)) * HOUR + minute * MINUTE


# Numbers

_NUMBER = re.compile(
    r"(?P<money>[$€£¥] ?|(?<![a-z])usd ?)?(?<![\d.,])(?P<digits>\d+(?:[.,]\d+)*+)(?:e-?\d+)?"
    r"(?P<thousands>k(?![a-z])| ?[万萬千])?"
    r"|(?<![\d百千])[一二两三四五六七八九十百千万萬点]+(?=美[元金]|刀)",
    re.IGNORECASE,
)
_WITH_A_UNIT = re.compile(
    rf"(?:-\d{{1,3}}(?:\.\d+)?)?(?:{_UNIT}|[ -](?:year|month|minute|second|fold|basis)"
    r"|(?:st|nd|rd|th)\b)",
    re.IGNORECASE,
)
_NO_PRICE = re.compile(r"[\d,]+(?:%|x\b)|\d{1,3}(?:,\d{3}){2}|\d{3,4} ?[万萬]", re.IGNORECASE)
"""A share or a multiple of any size, and a sum of millions that is written out."""
_IN_MONEY = re.compile(rf" ?(?:usd|dollars?|cents?|euros?|u\b|美[元金分]|刀|元|{_STABLE})", re.I)
_LABELLED = re.compile(
    r"(?:(?<![a-z])(?:top|best|these|layer|stage|phase|quarter|round|season|version|tier|chapter|form|rule|"
    r"fortune|s&p|nasdaq|russell|nikkei)[ -]|(?-i:[A-Z]{2,})-|[前第]|标普) ?$"
    r"|(?<!coin)(?<![a-z]at)(?<![a-z]to)(?<=[a-z])$",
    re.IGNORECASE,
)
_AN_INDEX = re.compile(
    rf"(?:(?<![a-z])(?:index|rsi|vix|dxy|pmi|ratio|greed|s&p|nasdaq|dow)(?![a-z])|指数|指數)"
    rf"(?:(?!{_ANY_COIN}|price|[;,，；]\D).){{0,30}}$",
    re.IGNORECASE,
)
_LEADS_TO_A_PRICE = re.compile(
    r"(?<![a-z])(?:at|to|above|below|under|past|near|around|from|toward|towards|of|hits?|"
    rf"reach\w*|break\w*|test\w*|eyes?|targets?|tops|holds?|reclaims?|price|"
    rf"support|resistance|{_OWN}) $",
    re.IGNORECASE,
)
_OF_COINS, _A_SUM = re.compile(rf" (?:{_OWN}|{_LEADER})"), re.compile(r"\$ ?\d|\d ?USD")
"""So many coins for so much would give the price."""
_A_COUNT = re.compile(
    rf"\+? (?:{_ANY_COIN})|\+? (?:[a-z]+ ){{0,2}}(?!(?:as|is|was|has|its|this)\b)[a-z]{{2,}}s\b"
    r"| ?[个個枚名家项項次大种種条條位笔筆只]",
    re.IGNORECASE,
)


def _unless_a_price(found: re.Match[str]) -> str:
    digits, text, end = found["digits"], found.string, found.end()
    before = text[max(found.start() - 50, 0) : found.start()]
    if not digits:
        return "[number]"
    if re.fullmatch(r"(?:19|20)\d\d", found[0]):
        return "[date]"
    small = re.fullmatch(r"\d{1,3}(?:\.\d+)?", digits)
    if (small and _WITH_A_UNIT.match(text, found.end("digits"))) or _NO_PRICE.match(
        text, found.start("digits")
    ):
        return found[0]
    if found["money"] or _IN_MONEY.match(text, end):
        return "[number]"
    labelled = _LABELLED.search(before) and re.fullmatch(r"\d{1,3}(?:\.\d)?|\d{4}", found[0])
    whole = re.fullmatch(r"\d+(?:,\d{3})*", digits)
    counts = whole and _A_COUNT.match(text, end) and not _LEADS_TO_A_PRICE.search(before)
    if _OF_COINS.match(text, end) and _A_SUM.search(text):
        return "[number]"
    return found[0] if labelled or counts or _AN_INDEX.search(before) else "[number]"

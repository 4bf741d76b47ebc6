"""A record in words that a stranger can follow, and its reason with the risk words marked."""

import re
from datetime import datetime
from typing import NamedTuple

from babel.dates import format_date, format_skeleton

from kestrel.domain.ruling import Action, Outcome
from kestrel.domain.setup import Gate
from kestrel.domain.text import one_line
from kestrel.domain.times import DAY, HOUR, MINUTE, SECOND
from kestrel.publiclog.record import MAX_REASON, Record
from kestrel.rules.book import RuleBook
from kestrel.rules.flinch import Lexicon, flinch_for
from kestrel.rules.matching import Match, Matcher, in_pieces
from kestrel.web.feed.language import DEFAULT, N_, translations


class OutcomeWording(NamedTuple):
    label: str
    tone: str = "held"
    """The class that colours it."""


OUTCOMES = {
    Outcome.APPROVED: OutcomeWording(N_("Approved"), "go"),
    Outcome.VETOED: OutcomeWording(N_("Vetoed"), "no"),
    Outcome.SWITCHED: OutcomeWording(N_("Switched"), "turn"),
    Outcome.BELOW_THRESHOLD: OutcomeWording(N_("Below threshold")),
    Outcome.LOW_CONFIDENCE: OutcomeWording(N_("Low confidence")),
    Outcome.BLOCKED: OutcomeWording(N_("Blocked")),
    Outcome.ABSTAINED: OutcomeWording(N_("Abstained")),
    Outcome.ESCALATED: OutcomeWording(N_("Escalated")),
    Outcome.ADVISOR_FAILED: OutcomeWording(N_("No ruling")),
    Outcome.ORDER_FAILED: OutcomeWording(N_("Order failed")),
}
_MEANINGS = {
    Outcome.APPROVED: N_("The advisor said yes and the rules agreed."),
    Outcome.VETOED: N_("The advisor said no, and no rule can overrule that."),
    Outcome.SWITCHED: N_("The advisor preferred another setup."),
    Outcome.BELOW_THRESHOLD: N_("The advisor said yes, but the score fell short."),
    Outcome.LOW_CONFIDENCE: N_("The advisor said yes with too little confidence."),
    Outcome.BLOCKED: N_("The advisor said yes, but a hard limit said no."),
    Outcome.ABSTAINED: N_("The advisor's answers disagreed, which counts as a no."),
    Outcome.ESCALATED: N_("It needed a person to look at it, so it was not approved."),
    Outcome.ADVISOR_FAILED: N_("The advisor gave no usable answer, which counts as a no."),
    Outcome.ORDER_FAILED: N_("It was approved, but the order did not go through."),
}
MODES = {
    "demo": N_("Demo, no real money"),
    "replay": N_("Replay of past candles"),
    "paper": N_("Paper trading"),
    "testnet": N_("Testnet"),
    "live": N_("Live"),
    "gate": N_("Advising the operator’s own bot"),
}
_GATES = {
    Gate.OBSERVE: N_("No order was Kestrel’s. The ruling was only recorded, and not obeyed."),
    Gate.ENFORCE: N_("No order was Kestrel’s. The operator’s bot was set to obey the ruling."),
}
_FILTERS = {
    "outcome": (N_("Outcome"), N_("Any outcome")),
    "rule": (N_("Rule"), N_("Any rule")),
    "symbol": (N_("Symbol"), N_("Any symbol")),
    "side": (N_("Side"), N_("Any side")),
    "playbook": (N_("Playbook"), N_("Any playbook")),
    "ruling": (N_("Ruling"), N_("Any ruling")),
}
_PLAYBOOKS = {
    "breakout": N_("breakout"),
    "trend_pullback": N_("trend pullback"),
    "exhaustion_reversal": N_("exhaustion reversal"),
}
_TERMS = {
    "long": N_("long"),
    "short": N_("short"),
    "PROCEED": N_("proceed"),
    "VETO": N_("veto"),
    "SWITCH": N_("switch"),
    "flinch": N_("Flinched (F-072)"),
    "relaxed": N_("Relaxed threshold (F-229/F-230)"),
    "changed": N_("This record was changed: its hash does not match its content."),
    "signature": N_("This record was changed, or is from another log: this key did not sign it."),
    **{outcome: wording.label for outcome, wording in OUTCOMES.items()},
    **MODES,
}
_LOCALES = {"en": "en_GB", "zh": "zh"}

_VETO_LINE = re.compile(r"Rubric: reading (?P<name>.+?) is (?P<value>.+), which is a veto")
_RULE_LINES = {
    _VETO_LINE: N_("Rubric: reading %(name)s is %(value)s, which is a veto"),
    re.compile(r"F-072: PROCEED with risk words: (?P<words>.*) -> auto-tightening"): N_(
        "F-072: PROCEED with risk words: %(words)s -> auto-tightening"
    ),
    re.compile(
        r"F-229/F-230: Elastic threshold: (?P<move>.+) \(\w+=(?P<run>\d+), .+=(?P<floor>\d+)\)"
    ): N_("F-229/F-230: Elastic threshold: %(move)s (%(run)s refusals in a row, floor %(floor)s)"),
}
_READINGS = {
    *(N_("trend"), N_("extension"), N_("participation"), N_("crowding"), N_("volatility")),
    *(N_("cascade"), N_("context"), N_("news_effect"), N_("overwhelming"), N_("stretched")),
    *(N_("crowded"), N_("wild"), N_("running"), N_("adverse")),
}
"""The shipped readings that can veto, and their values. An operator's own stay as written."""
_RUBRICS_WORDS = {
    **{"overbought": "超买", "oversold": "超卖", ", ": "，", "; but ": "；但", ".": "。"},
    "the rubric's readings decide it": "依评分表的读数裁定",
    "; another setup reads better": "；另一个信号更好",
}
"""What the rubric's own reasons hold besides each value's `says`."""
_HAN = re.compile("[\u3400-\u9fff]")
_NOT_XML = {0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}


def plain_text(text: str) -> str:
    """Safe in a page and in XML, once markup is escaped."""
    return text if text.isprintable() else one_line(text).translate(_NOT_XML)


def marked_reason(record: Record, lexicon: Lexicon) -> list[tuple[str, bool]]:
    """The reason in pieces, each with whether it is a form of a term that the record names."""
    return in_pieces(record.reason or "", _risk_matches(record, lexicon))


class Words:
    """A record's plain text in one language, to be escaped by whoever shows it."""

    marked_reason = staticmethod(marked_reason)

    def __init__(self, language: str = DEFAULT) -> None:
        catalogue = translations(language)
        self.language, self._locale = language, _LOCALES[language]
        self.gettext, self.ngettext = catalogue.gettext, catalogue.ngettext

    def headline(self, record: Record) -> str:
        outcome, side = self.term(record.outcome), self.term(record.side)
        parts = {"outcome": outcome, "symbol": record.symbol, "side": side}
        return self.gettext("%(outcome)s: %(symbol)s %(side)s") % parts

    def against(self, record: Record) -> str:
        parts = {"what": self.headline(record), "score": record.adjusted, "bar": record.threshold}
        return self.gettext("%(what)s, %(score)s against %(bar)s") % parts

    def consequence(self, record: Record) -> str:
        """What came of the ruling, in a sentence or two."""
        said = self._outcome(record)
        return f"{said} {self.gettext(_GATES[record.gate])}" if record.gate else said

    def _outcome(self, record: Record) -> str:
        if record.corrects:
            message = self.gettext("Its order filled after all. This corrects No. %(seq)s.")
            return message % {"seq": record.corrects}
        if record.outcome is Outcome.APPROVED and record.flinched:
            cut = self.flinch(record.position_scale, record.stop_tighten_pct)
            return self.gettext("A doubtful yes: %(cut)s.") % {"cut": cut}
        if record.outcome is Outcome.SWITCHED and record.switch_to:
            return self.gettext("The advisor preferred %(symbol)s.") % {"symbol": record.switch_to}
        if record.outcome is Outcome.VETOED and (readings := self._vetoing_readings(record)):
            if record.ruling is Action.PROCEED:
                message = self.gettext("The advisor said yes, but the rubric forbids it: %(why)s.")
            else:
                message = self.gettext("The rubric forbids it, whatever the advisor says: %(why)s.")
            return message % {"why": readings}
        if record.approves and record.outcome is Outcome.APPROVED:
            return self.gettext("The operator let it go on, and the rules agreed.")
        if record.approves and record.outcome is not Outcome.ORDER_FAILED:
            return self.gettext("The operator let it go on, but the rules still refused it.")
        return self.gettext(_MEANINGS[record.outcome])

    def flinch(self, scale: float, tighten_pct: float) -> str:
        """Empty where nothing was changed."""
        shares = {"size": f"{round(scale * 100, 2):g}%", "stop": f"{tighten_pct:g}%"}
        if scale < 1 and tighten_pct:
            return self.gettext("size cut to %(size)s, stop %(stop)s closer") % shares
        if scale < 1:
            return self.gettext("size cut to %(size)s") % shares
        return self.gettext("stop %(stop)s closer") % shares if tighten_pct else ""

    def flinch_notes(self, record: Record, book: RuleBook) -> list[str]:
        """What the marked words alone do not account for."""
        if not record.risk_words:
            return []
        notes = (self._unseen_words(record, book.risk_lexicon), self._losing_streak(record, book))
        return [note for note in notes if note]

    def translated(self, record: Record, book: RuleBook) -> Record:
        """The record with its reason in Chinese, if the page is and the rubric wrote it."""
        if self.language != "zh" or not record.reason:
            return record
        phrases = dict(_RUBRICS_WORDS)
        for reading in book.rubric.readings.values():
            for says in filter(None, (value.says for value in reading.values)):
                en, zh = (text.replace("{overdone}", "") for text in (says.en, says.zh))
                phrases[en.lower()] = zh
        known = "|".join(map(re.escape, sorted(filter(None, phrases), key=len, reverse=True)))
        parts = re.findall(known, record.reason.lower())
        if "".join(parts) != record.reason.lower():
            return record
        reason = "".join(map(phrases.__getitem__, parts))
        found = book.risk_lexicon.matches(reason, record.side) if record.risk_words else ()
        return record.model_copy(update={"reason": reason, "risk_words": [m.term for m in found]})

    def rule_line(self, line: str) -> str:
        """One of a record's `lines`, which are written in English."""
        for pattern, message in _RULE_LINES.items():
            if self.language != DEFAULT and (match := pattern.fullmatch(line)):
                return self.gettext(message) % self._named(match)
        return line

    def advisor(self, record: Record) -> str:
        if record.model == "rubric":
            return self.gettext("the rubric, in code")
        return record.model or self.gettext("none")

    def term(self, value: str) -> str:
        """A side, ruling, outcome, rule, mode or flaw. One that is not known stays as it is."""
        return self.gettext(_TERMS[value]) if value in _TERMS else value

    def playbook(self, name: str) -> str:
        """The operator's own are named as the operator wrote them."""
        return self.gettext(_PLAYBOOKS[name]) if name in _PLAYBOOKS else name

    def filter_names(self, name: str) -> list[str]:
        """What the filter is called, and what clears it."""
        return [self.gettext(text) for text in _FILTERS[name]]

    def filter_label(self, name: str, value: str) -> str:
        if name in ("symbol", "playbook") and value not in _PLAYBOOKS:
            return value
        words = self.term(self.playbook(value))
        return words[:1].upper() + words[1:]

    def day(self, time: datetime) -> str:
        return format_date(time, "long", self._locale)

    def tick(self, time: datetime) -> str:
        return self.clock(time) if time.hour else format_skeleton("MMMd", time, locale=self._locale)

    def span(self, span: int) -> str:
        """Exactly, in one unit."""
        size = next(size for size in (HOUR, MINUTE, SECOND) if span % size == 0)
        return self._count(span // size, size)

    def wait(self, span: int) -> str:
        """Rounded up, so that a stamp never looks sooner than it was."""
        size = next((size for size in (DAY, HOUR, MINUTE) if abs(span) >= 3 * size), SECOND)
        return self._count(-(-abs(span) // size), size)

    @staticmethod
    def clock(time: datetime) -> str:
        """An outside signal's time may lie between candle closes."""
        return f"{time:%H:%M:%S}" if time.second else f"{time:%H:%M}"

    @staticmethod
    def is_built_in(playbook: str) -> bool:
        return playbook in _PLAYBOOKS

    @staticmethod
    def colour(record: Record) -> str:
        return OUTCOMES[record.outcome].tone

    @staticmethod
    def tone(record: Record) -> str:
        """The classes that colour a record's dot."""
        shrunk = record.flinched and record.outcome is Outcome.APPROVED
        return "go flinch" if shrunk else OUTCOMES[record.outcome].tone

    @staticmethod
    def lines_of(text: str) -> list[str]:
        return re.split(r"\r\n?|\n", text.replace("\t", " "))

    @staticmethod
    def language_of(text: str) -> str:
        """Browsers choose Chinese or Japanese shapes for the same characters by this."""
        return "zh" if _HAN.search(text) else "en"

    def _count(self, count: int, size: int) -> str:
        return {
            DAY: self.ngettext("%(count)s day", "%(count)s days", count),
            HOUR: self.ngettext("%(count)s hour", "%(count)s hours", count),
            MINUTE: self.ngettext("%(count)s minute", "%(count)s minutes", count),
            SECOND: self.ngettext("%(count)s second", "%(count)s seconds", count),
        }[size] % {"count": count}

    def _vetoing_readings(self, record: Record) -> str:
        message = self.gettext("“%(name)s” reads “%(value)s”")
        found = filter(None, map(_VETO_LINE.fullmatch, record.lines))
        return self.gettext(", and ").join(message % self._named(match) for match in found)

    def _named(self, match: re.Match[str]) -> dict[str, str]:
        parts = match.groupdict().items()
        return {key: self.gettext(part) if part in _READINGS else part for key, part in parts}

    def _unseen_words(self, record: Record, lexicon: Lexicon) -> str | None:
        if len(record.reason or "") < MAX_REASON:
            return None
        seen = {match.term for match in _risk_matches(record, lexicon)}
        terms = (f"“{term}”" for term in record.risk_words if term not in seen)
        unseen = self.gettext(", ").join(terms)
        message = self.gettext(
            "The log keeps only the first %(length)s characters of a reason. "
            "The rules read all of it, and found %(words)s further on."
        )
        return message % {"length": MAX_REASON, "words": unseen} if unseen else None

    def _losing_streak(self, record: Record, book: RuleBook) -> str | None:
        """Whether a losing streak applied, which alone makes a flinch stricter than its tier."""
        lexicon = book.risk_lexicon
        alone = flinch_for(lexicon, record.risk_words, losing_streak=0)
        cut = round(float(alone.position_scale), 4), round(float(alone.stop_tighten_pct), 4)
        if record.rules_hash != book.hash or cut == (
            record.position_scale,
            record.stop_tighten_pct,
        ):
            return None
        losses = lexicon.losing_streak.losses
        values = {"losses": losses, "cut": self.flinch(*cut) or self.gettext("no change")}
        message = self.gettext(
            "Cut harder because of a losing streak, of %(losses)s or more trades. "
            "These words alone would mean: %(cut)s."
        )
        return message % values


def _risk_matches(record: Record, lexicon: Lexicon) -> list[Match]:
    if not record.risk_words:
        return []
    reason = record.reason or ""
    found = [m for m in lexicon.matches(reason, record.side) if m.term in record.risk_words]
    # The lexicon may have been edited since: a term that it has lost is looked for by name.
    lost = sorted(set(record.risk_words) - {match.term for match in found})
    return [*found, *Matcher((term, term) for term in lost if term.strip()).find(reason)]

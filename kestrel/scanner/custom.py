"""The model of one custom playbook: the operator's own signal, written as expressions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from kestrel.domain.errors import InputError
from kestrel.domain.facts import BUILT_IN, fact_name
from kestrel.domain.fields import Section
from kestrel.domain.setup import Side
from kestrel.domain.text import shortened
from kestrel.domain.times import DAY, MINUTE, parse_span, span_text
from kestrel.scanner.counter_signal import CounterSignal
from kestrel.scanner.expressions.parser import Vocabulary, parse_condition, parse_number
from kestrel.scanner.expressions.terms import Term, deepest

COLUMNS = ("open", "high", "low", "close", "volume")
FEATURES: Mapping[str, str] = {
    "funding": "funding_pct",
    **{
        name: name
        for name in (
            *("trend_4h", "trend_1h", "efficiency", "volatility", "atr_pct", "rsi"),
            *("extension", "volume_ratio", "funding_pct", "cascade", "finish"),
        )
    },
}
"""What an expression calls each field of `Features`."""
_SIDE = "side"
_TAKEN = frozenset((*COLUMNS, *FEATURES, *BUILT_IN, _SIDE))


def safe_name(text: str) -> str:
    """Check that a name stays plain text in a brief, a page, a topic and a spreadsheet."""
    if not re.fullmatch("[a-z][a-z0-9_]{0,39}", text):
        raise ValueError(
            f"{shortened(text, 50)!r} is not a name: use a to z, then also digits and _, 40 at most"
        )
    return text


def _param_name(text: str) -> str:
    if safe_name(text) in _TAKEN:
        raise ValueError(f"the name {text!r} is taken: give this param one of its own")
    return text


def _own_fact(text: str) -> str:
    if fact_name(text) in _TAKEN - BUILT_IN.keys():
        raise ValueError(f"the name {text!r} is taken: give this fact one of its own")
    return text


def _timeframe(text: str) -> str:
    try:
        span = parse_span(text)
    except InputError:
        span = 0
    if not span or span % MINUTE or DAY % span:
        raise ValueError("this must divide a day into whole bars: write 15m, 1h, 4h, 12h or 1d")
    return span_text(span)


def _on_one_line(value: Any) -> Any:
    """Join an expression's lines, so that wrapping it changes no hash."""
    return " ".join(str(value).split()) if isinstance(value, str | int | float) else value


Expression = Annotated[str, BeforeValidator(_on_one_line)]
Param = Annotated[float, Field(ge=-1e15, le=1e15)]


@dataclass(frozen=True, slots=True)
class SideTerms:
    signal: Term
    score: Term


class CustomPlaybook(Section):
    enabled: bool = True
    timeframe: Annotated[str, AfterValidator(_timeframe)] | None = None
    """The exchange's timeframe by default; or a multiple of it, up to 1d."""
    params: dict[Annotated[str, AfterValidator(_param_name)], Param] = Field(default_factory=dict)
    """Named numbers for the expressions, which a sweep can vary."""
    facts: tuple[Annotated[str, AfterValidator(_own_fact)], ...] = ()
    """The facts of your own that the expressions read."""
    long: Expression | None = None
    """The condition for a signal that points up."""
    short: Expression | None = None
    """The condition for a signal that points down."""
    score: Annotated[Expression, WithJsonSchema({"type": ["number", "string"]})] = "80"
    """From 0 to 100: a number or an expression."""
    counter_signal: CounterSignal = False
    """An experiment: trade the mirror image of the signal, instead of it or `beside` it."""
    stop_atr: float = Field(default=2, ge=0.1, le=20)
    """The stop's distance, in hourly ATRs."""
    reward_ratio: float = Field(default=2, ge=0.1, le=20)
    """The target's distance, in stop distances."""

    @field_validator("facts")
    @classmethod
    def _no_param(cls, facts: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if both := [name for name in facts if name in info.data.get("params", ())]:
            raise ValueError(f"{both[0]!r} is also under `params`: rename one of the two")
        return facts

    @field_validator("long", "short", "score")
    @classmethod
    def _readable(cls, text: str | None, info: ValidationInfo) -> str | None:
        """Whether names can be checked. After a mistake in `params` or `facts`, they cannot."""
        if text is None or not {"params", "facts"} <= info.data.keys():
            return text
        params, facts = info.data["params"], info.data["facts"]
        if info.field_name != "score":
            if not parse_condition(text, _words(params, facts, Side(info.field_name or ""))).reads:
                raise ValueError("this is the same at every bar: make it read a price or a fact")
            return text
        for side in Side:
            value = parse_number(text, _words(params, facts, side)).value
            if value is not None and not 0 <= value <= 100:
                raise ValueError(f"this comes to {value:g}: a score is from 0 to 100")
        return text

    @model_validator(mode="after")
    def _has_a_signal(self) -> Self:
        if self.long is None and self.short is None:
            raise ValueError("this playbook has no signal: give it a `long`, a `short` or both")
        return self

    @property
    def terms(self) -> Mapping[Side, SideTerms]:
        return _terms(self.long, self.short, self.score, tuple(self.params.items()), self.facts)

    @property
    def reads(self) -> dict[str, int]:
        """Each name that it rests on, with how many bars before the present one."""
        return deepest(t.reads for side in self.terms.values() for t in (side.signal, side.score))

    def span(self, timeframe: int) -> int:
        """The length of its bars, where the exchange's candles have `timeframe`."""
        return timeframe if self.timeframe is None else parse_span(self.timeframe)

    def deepest_key(self) -> str:
        """The key of the expression that looks furthest back."""
        keyed = [(side.value, terms.signal) for side, terms in self.terms.items()]
        keyed += [("score", terms.score) for terms in self.terms.values()]
        return max(keyed, key=lambda pair: max(pair[1].reads.values(), default=0))[0]

    def unused_params(self) -> list[str]:
        written = re.findall(r"\w+", f"{self.long} {self.short} {self.score}")
        return [name for name in self.params if name not in written]


@lru_cache(maxsize=1024)
def _terms(
    long: str | None,
    short: str | None,
    score: str,
    params: tuple[tuple[str, float], ...],
    facts: tuple[str, ...],
) -> Mapping[Side, SideTerms]:
    terms = {}
    for side, text in ((Side.LONG, long), (Side.SHORT, short)):
        if text is not None:
            words = _words(dict(params), facts, side)
            terms[side] = SideTerms(parse_condition(text, words), parse_number(score, words))
    return terms


def _words(params: Mapping[str, float], facts: tuple[str, ...], side: Side) -> Vocabulary:
    return Vocabulary((*COLUMNS, *FEATURES, *BUILT_IN, *facts), {**params, _SIDE: side.sign})

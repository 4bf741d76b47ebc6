"""The model of one custom playbook: the operator's own signal, written as expressions."""

import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from kestrel.domain.facts import BUILT_IN, fact_name
from kestrel.domain.fields import Section, raise_faults
from kestrel.domain.setup import Formula, Side
from kestrel.domain.text import shortened
from kestrel.domain.times import HOUR, parse_span, span_text
from kestrel.scanner.expressions.parser import (
    Parsed,
    Vocabulary,
    bar_length,
    parse,
    parse_condition,
)
from kestrel.scanner.expressions.terms import Term, reach
from kestrel.scanner.plan import DEFAULT_SCORE, STOP_KEYS, Plan, Text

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


def _free_name(text: str) -> str:
    if safe_name(text) in _TAKEN:
        raise ValueError(f"the name {text!r} is taken: choose another")
    return text


def _own_fact(text: str) -> str:
    if fact_name(text) in _TAKEN - BUILT_IN.keys():
        raise ValueError(f"the name {text!r} is taken: give this fact one of its own")
    return text


_Name = Annotated[str, AfterValidator(_free_name)]
_Timeframe = Annotated[str, AfterValidator(lambda text: span_text(bar_length(text)))]
_CONDITIONS = ("long", "short", "exit_long", "exit_short")
_EXPRESSIONS = (*_CONDITIONS, "score", "stop", "target")


class _Names(Section):
    """What a playbook's expressions are read with. It is checked before them."""

    enabled: bool = True
    timeframe: _Timeframe | None = None
    """The exchange's timeframe by default; or a multiple of it, up to 1d."""
    params: dict[_Name, Annotated[float, Field(ge=-1e15, le=1e15)]] = Field(default_factory=dict)
    """Named numbers for the expressions, which a sweep can vary."""
    facts: tuple[Annotated[str, AfterValidator(_own_fact)], ...] = ()
    """The facts of your own that the expressions read."""
    let: dict[_Name, Text] = Field(default_factory=dict, max_length=50)
    """Named expressions. Each may use those above it."""

    @field_validator("facts")
    @classmethod
    def _no_param(cls, facts: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if both := [name for name in facts if name in info.data.get("params", ())]:
            raise ValueError(f"{both[0]!r} is also under `params`: rename one of the two")
        return facts

    @field_validator("let")
    @classmethod
    def _defined(cls, let: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        for side in Side if {"params", "facts"} <= info.data.keys() else ():
            _words(_formula("", side, info.data | {"let": let}))
        return let


class CustomPlaybook(Plan, _Names):
    long: Text | None = None
    """The condition for a signal that points up."""
    short: Text | None = None
    """The condition for a signal that points down."""
    exit_long: Text | None = None
    """At a close where this holds, a long is closed, and none is entered."""
    exit_short: Text | None = None
    """The same for a short."""
    score: Annotated[Text, WithJsonSchema({"type": ["number", "string"]})] = str(DEFAULT_SCORE)
    """From 0 to 100: a number or an expression."""
    quiet_bars: int | None = Field(default=None, ge=0, le=200)
    """Its own. At 0, the default beside an exit condition, it fires whenever it has no position."""

    @field_validator(*_EXPRESSIONS)
    @classmethod
    def _readable(cls, text: str | None, info: ValidationInfo) -> str | None:
        """Check an expression, unless a mistake in the names that it may use prevents that."""
        key, known = info.field_name or "", {"params", "facts", "let"} <= info.data.keys()
        if text is None or not known or (key, text) == ("target", "none"):
            return text
        if (key, text) == ("stop", "none"):
            raise ValueError("every trade has a stop-loss: write a wide one, as `stop_pct: 40`")
        for side in [Side(key.removeprefix("exit_"))] if key in _CONDITIONS else Side:
            words = _words(_formula("", side, info.data))
            term = parse_condition(text, words) if key in _CONDITIONS else parse(text, words).term
            if term.value is not None and key != "score":
                fix = (
                    "read a price or a fact" if key in _CONDITIONS else f"a price, or use {key}_pct"
                )
                raise ValueError(f"this is the same at every bar: make it {fix}")
            if term.value is not None and not 0 <= term.value <= 100:
                raise ValueError(f"this comes to {term.value:g}: a score is from 0 to 100")
        return text

    @model_validator(mode="after")
    def _has_a_signal_and_a_stop(self) -> Self:
        if self.long is None and self.short is None:
            raise ValueError("this playbook has no signal: give it a `long`, a `short` or both")
        if self.has_own_exits and not self.written(STOP_KEYS):
            raise ValueError(
                "a playbook with exits of its own must name its stop-loss: "
                "give it a `stop`, `stop_pct` or `stop_atr`"
            )
        return self

    @property
    def plan(self) -> Plan:
        return self

    @property
    def has_exit_condition(self) -> bool:
        return bool(self.exit_long or self.exit_short)

    @property
    def has_own_exits(self) -> bool:
        return self.has_exit_condition or super().has_own_exits

    @cached_property
    def formulas(self) -> Mapping[Side, Mapping[str, Formula]]:
        """For each side that it enters: `signal`, `score`, and any `exit`, `stop` and `target`."""
        formulas, values = {}, dict(self)
        for side in (side for side in Side if values[side]):
            texts = {"signal": values[side], "exit": values[f"exit_{side}"], "score": self.score}
            texts |= {"stop": self.stop, "target": self.target != "none" and self.target}
            formulas[side] = {key: _formula(t, side, values) for key, t in texts.items() if t}
        return formulas

    @property
    def terms(self) -> Mapping[Side, Mapping[str, Term]]:
        return {
            side: {key: term_of(formula) for key, formula in own.items()}
            for side, own in self.formulas.items()
        }

    @property
    def reads(self) -> set[str]:
        """The prices, features and facts that it rests on."""
        terms = (term for own in self.terms.values() for term in own.values())
        return {name for term in terms for _, name in reach(term, HOUR) if name[0] != "_"}

    def span(self, timeframe: int) -> int:
        return span_of(self.timeframe, timeframe)

    def unused_params(self) -> list[str]:
        texts = *self.let.values(), *(getattr(self, key) for key in _EXPRESSIONS)
        written = re.findall(r"\w+", " ".join(filter(None, texts)))
        return [name for name in self.params if name not in written]


def span_of(own: str | None, timeframe: int) -> int:
    """The length of a playbook's bars, where the exchange's candles have `timeframe`."""
    return timeframe if own is None else parse_span(own)


@lru_cache(maxsize=1024)
def term_of(formula: Formula) -> Term:
    return parse(formula.text, _words(formula)).term


def _formula(text: str, side: Side, values: Mapping[str, Any]) -> Formula:
    params, let = tuple(values["params"].items()), tuple(values["let"].items())
    return Formula(text, side, values.get("timeframe"), params, values["facts"], let)


def _words(formula: Formula) -> Vocabulary:
    """Raises ValidationError at a name under `let` that cannot be read."""
    series, defined = (*COLUMNS, *FEATURES, *BUILT_IN, *formula.facts), dict[str, Parsed]()
    words = Vocabulary(series, {**dict(formula.params), _SIDE: formula.side.sign}, defined)
    for name, text in formula.let:
        try:
            if name in series or name in words.constants:
                raise ValueError("this name is also under `params` or `facts`: rename one")
            defined[name] = parse(text, words)
        except ValueError as error:
            raise_faults([((name,), str(error))])
    return words

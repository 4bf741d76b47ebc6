"""The model of rules/playbooks.yaml: what the scanner measures and what it looks for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from kestrel.domain.errors import InputError
from kestrel.domain.fields import Fault, Section, raise_faults
from kestrel.domain.market import LONG_CANDLES
from kestrel.domain.setup import Formula
from kestrel.domain.times import DAY, HOUR, span_text
from kestrel.scanner.counter_signal import MIRROR_SUFFIX, CounterSignal
from kestrel.scanner.custom import COLUMNS, FEATURES, CustomPlaybook, safe_name, span_of, term_of
from kestrel.scanner.expressions.parser import MOST_CANDLES
from kestrel.scanner.expressions.terms import reach
from kestrel.scanner.plan import Plan

BUILT_IN_PLAYBOOKS = ("trend_pullback", "breakout", "exhaustion_reversal")
_FACT_LOOK_BACK = 3 * DAY
"""The most that a fact from candles rests on."""

Bars = Annotated[int, Field(ge=2, le=200)]
Points = Annotated[int, Field(ge=0, le=100)]


@dataclass(frozen=True, slots=True)
class Needs:
    """The history that decides a setup or an exit. Older candles have no effect at all."""

    candles: Mapping[int, int]
    """How many of each length: of the exchange's timeframe, and of any that are longer."""
    symbols: frozenset[str]
    """Those that expressions name."""


class Playbook(Section):
    enabled: bool | None = None
    """Left out, this example runs only in a home with no strategy of its own, and never live."""
    long: bool
    """Look for signals that point up."""
    short: bool
    """Look for signals that point down."""
    counter_signal: CounterSignal
    """An experiment: trade the mirror image of the signal, instead of it or `beside` it."""
    stop_atr: float = Field(ge=0.1, le=20)
    """The stop's distance, in hourly ATRs."""
    reward_ratio: float = Field(ge=0.1, le=20)
    """The target's distance, in stop distances."""

    @cached_property
    def plan(self) -> Plan:
        return Plan(**self.model_dump(include={"counter_signal", "stop_atr", "reward_ratio"}))


class RsiPlaybook(Playbook):
    rsi: float = Field(gt=0, le=50)
    """A long needs RSI to rise through this level; a short, to fall through 100 less it."""


class RangePlaybook(Playbook):
    range_bars: Bars
    """A close must leave the range of this many candles."""


class Indicators(Section):
    atr_bars: Bars
    rsi_bars: Bars
    volume_bars: Bars
    trend_bars: Bars
    """Length of the hourly and 4-hour means that give the trend."""
    extension_bars: Bars
    """Length of the hourly mean that extension is measured from."""
    regime_bars: Bars
    """Hours over which the efficiency ratio is taken."""
    trending_efficiency: float = Field(gt=0, lt=1)
    volatile_ratio: float = Field(gt=1)
    cascade_atr: float = Field(gt=0)
    cascade_volume: float = Field(ge=1)


class Weights(Section):
    trend: Points
    regime: Points
    volume: Points
    signal: Points
    funding: Points

    @model_validator(mode="after")
    def _add_up(self) -> Self:
        total = self.trend + self.regime + self.volume + self.signal + self.funding
        if total != 100:
            raise ValueError(f"the weights add up to {total}: make them add up to 100")
        return self


def _custom_name(text: str) -> str:
    if safe_name(text) in BUILT_IN_PLAYBOOKS:
        raise ValueError("a built-in playbook has this name: choose another")
    if text.endswith(MIRROR_SUFFIX):
        raise ValueError(f"{MIRROR_SUFFIX} marks an experiment beside its original: choose another")
    return text


class Playbooks(Section):
    min_score: Points
    quiet_bars: Bars
    """A signal is new only after this many candles without it."""
    indicators: Indicators
    weights: Weights
    trend_pullback: RsiPlaybook
    breakout: RangePlaybook
    exhaustion_reversal: RsiPlaybook
    custom: dict[Annotated[str, AfterValidator(_custom_name)], CustomPlaybook] = Field(
        default_factory=dict
    )
    """Your own playbooks, by name."""

    @model_validator(mode="after")
    def _fit_some_timeframe(self) -> Self:
        """What does not fit the longest candles that it could be built from fits none."""
        for name, playbook in self.active.items():
            terms = (term for own in playbook.terms.values() for term in own.values())
            spans = (span for term in terms for span, _ in reach(term, playbook.span(HOUR)))
            raise_faults(self._misfits(name, gcd(HOUR, *spans)))
        return self

    @property
    def by_name(self) -> dict[str, Playbook | CustomPlaybook]:
        return {name: getattr(self, name) for name in BUILT_IN_PLAYBOOKS} | self.custom

    @property
    def active(self) -> dict[str, CustomPlaybook]:
        """The custom playbooks that are turned on."""
        return {name: playbook for name, playbook in self.custom.items() if playbook.enabled}

    @property
    def running(self) -> dict[str, Playbook | CustomPlaybook]:
        """The playbooks that are turned on, with the examples where there are no others."""
        return {
            name: playbook
            for name, playbook in self.by_name.items()
            if playbook.enabled or (playbook.enabled is None and not self.custom)
        }

    @cached_property
    def without_examples(self) -> Self:
        """The same, with each built-in playbook off unless `enabled: true` is written."""
        return self.with_only([name for name, own in self.by_name.items() if own.enabled])

    def with_only(self, names: Iterable[str]) -> Self:
        """The same, with these playbooks on and all others off."""
        on = set(names)
        switched = {
            n: own.model_copy(update={"enabled": n in on}) for n, own in self.by_name.items()
        }
        custom = {name: switched.pop(name) for name in self.custom}
        return self.model_copy(update={**switched, "custom": custom})

    def quiet_bars_of(self, playbook: CustomPlaybook) -> int:
        usual = 0 if playbook.has_exit_condition else self.quiet_bars
        return usual if playbook.quiet_bars is None else playbook.quiet_bars

    def misfits(self, timeframe: int) -> list[Fault]:
        """Why custom playbooks cannot run on candles of `timeframe`."""
        return [fault for name in self.active for fault in self._misfits(name, timeframe)]

    def require_fit(self, timeframe: int) -> None:
        if faults := self.misfits(timeframe):
            lines = (f"playbooks.yaml: {'.'.join(map(str, keys))}: {why}" for keys, why in faults)
            raise InputError("\n".join(lines))

    def least_history(self, playbook: CustomPlaybook, timeframe: int) -> list[tuple[int, int]]:
        """What it needs before it can fire: each a length of candles, and how much time of them."""
        formulas = (formula for _, formula, _ in self._formulas(playbook))
        return [
            need for each in formulas for need in self._times(each, 0, timeframe, False).items()
        ]

    def needs(self, timeframe: int, exits: Iterable[Formula] = (), spare: int = 0) -> Needs:
        """What the playbooks and the `exits` of earlier setups read, as of `spare` time ago."""
        formulas = [(f, quiet) for p in self.active.values() for _, f, quiet in self._formulas(p)]
        formulas += [(formula, 0) for formula in exits]
        times = {timeframe: self.warm_up(timeframe) * timeframe}
        for formula, quiet in formulas:
            for length, time in self._times(formula, quiet, timeframe).items():
                times[length] = max(time + spare, times.get(length, 0))
        # Long bars are built from the exchange's own candles where those reach far enough.
        lengths = [n for n in times if n == timeframe or times[n] > times[timeframe]]
        symbols = frozenset[str]().union(*(term_of(formula).symbols for formula, _ in formulas))
        return Needs({length: -(-times[length] // length) for length in lengths}, symbols)

    def window(self, timeframe: int) -> int:
        """How many of the exchange's own candles decide a setup."""
        return self.needs(timeframe).candles[timeframe]

    def warm_up(self, timeframe: int) -> int:
        """How many candles the built-in playbooks need, and the facts of any setup."""
        lengths, (an_hour, four) = self.indicators, (max(1, n * HOUR // timeframe) for n in (1, 4))
        # Two bars spare: the oldest and the newest higher-timeframe bar may be partial.
        hours = max(
            lengths.atr_bars + lengths.trend_bars + 4,
            max(lengths.extension_bars, lengths.regime_bars) + 3,
        )
        longest = max(lengths.rsi_bars, lengths.volume_bars, self.breakout.range_bars)
        trend = four * (max(lengths.trend_bars, lengths.atr_bars + 1) + 2)
        return max(trend, hours * an_hour, longest + self.quiet_bars + an_hour + 2)

    def _formulas(self, playbook: CustomPlaybook) -> Iterator[tuple[str, Formula, int]]:
        """Each expression with its key, and how many earlier bars of it are looked at."""
        for side, own in playbook.formulas.items():
            for role, formula in own.items():
                key = {"signal": side.value, "exit": f"exit_{side}"}.get(role, role)
                yield key, formula, self.quiet_bars_of(playbook) * (role == "signal")

    def _times(
        self, formula: Formula, quiet: int, timeframe: int, settled: bool = True
    ) -> dict[int, int]:
        """How much time an expression reads, by the length of the candles that are to hold it."""
        own, warm_up = span_of(formula.timeframe, timeframe), self.warm_up(timeframe) * timeframe
        times: dict[int, int] = {}
        for (span, name), time in reach(term_of(formula), own, settled).items():
            # The newest bar may be unfinished.
            length, time = timeframe, time + quiet * own + (span - timeframe) * settled
            if name in COLUMNS or name.startswith("_"):
                length = max([timeframe, *(each for each in LONG_CANDLES if span % each == 0)])
            else:
                # A feature or a fact at the oldest bar has a window of its own behind it.
                time += warm_up if name in FEATURES else max(warm_up, _FACT_LOOK_BACK)
            times[length] = max(time, times.get(length, 0))
        return times

    def _misfits(self, name: str, timeframe: int) -> Iterator[Fault]:
        playbook = self.custom[name]
        unbuilt = "this cannot be built from {0} candles: write a multiple of {0}"
        if playbook.span(timeframe) % timeframe:
            yield ("custom", name, "timeframe"), unbuilt.format(span_text(timeframe))
            return
        for key, formula, quiet in self._formulas(playbook):
            if any(n % timeframe for n, _ in reach(term_of(formula), playbook.span(timeframe))):
                yield ("custom", name, key), f"in on(), {unbuilt.format(span_text(timeframe))}"
            for length, time in self._times(formula, quiet, timeframe).items():
                if time > MOST_CANDLES * length:
                    yield (
                        ("custom", name, key),
                        f"this needs {time // length:,} {span_text(length)} candles of history "
                        f"({time / DAY:,.0f} days), and the limit is {MOST_CANDLES:,}: "
                        "shorten its longest indicator",
                    )

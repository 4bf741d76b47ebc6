"""The model of rules/playbooks.yaml: what the scanner measures and what it looks for."""

from collections.abc import Iterator
from math import gcd
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from kestrel.domain.errors import InputError
from kestrel.domain.fields import Fault, Section, raise_faults
from kestrel.domain.times import DAY, HOUR, span_text
from kestrel.scanner.counter_signal import MIRROR_SUFFIX, CounterSignal
from kestrel.scanner.custom import COLUMNS, FEATURES, CustomPlaybook, safe_name
from kestrel.scanner.expressions.parser import MOST_CANDLES

BUILT_IN_PLAYBOOKS = ("trend_pullback", "breakout", "exhaustion_reversal")
_FACT_LOOK_BACK = 3 * DAY
"""The most that a fact from candles rests on."""

Bars = Annotated[int, Field(ge=2, le=200)]
Points = Annotated[int, Field(ge=0, le=100)]


class Playbook(Section):
    enabled: bool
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
        raise_faults(
            fault
            for name, playbook in self.active.items()
            for fault in self._misfits(name, gcd(playbook.span(HOUR), HOUR))
        )
        return self

    @property
    def by_name(self) -> dict[str, Playbook | CustomPlaybook]:
        return {name: getattr(self, name) for name in BUILT_IN_PLAYBOOKS} | self.custom

    @property
    def active(self) -> dict[str, CustomPlaybook]:
        """The custom playbooks that are turned on."""
        return {name: playbook for name, playbook in self.custom.items() if playbook.enabled}

    def misfits(self, timeframe: int) -> list[Fault]:
        """Why custom playbooks cannot run on candles of `timeframe`."""
        return [fault for name in self.active for fault in self._misfits(name, timeframe)]

    def require_fit(self, timeframe: int) -> None:
        if faults := self.misfits(timeframe):
            lines = (f"playbooks.yaml: {'.'.join(map(str, keys))}: {why}" for keys, why in faults)
            raise InputError("\n".join(lines))

    def require_history(self, timeframe: int, longest: int) -> None:
        """Refuses candle files on which a playbook could never fire."""
        self.require_fit(timeframe)
        needs = {"the scanner": self.warm_up(timeframe)}
        needs |= {name: self.history_of(own, timeframe) for name, own in self.active.items()}
        who = max(needs, key=needs.__getitem__)
        if needs[who] > longest:
            raise InputError(
                f"{who} needs {needs[who]} candles ({needs[who] * timeframe / DAY:.1f} days) to "
                f"warm up, and no symbol has more than {longest}: add earlier data"
            )

    def _misfits(self, name: str, timeframe: int) -> Iterator[Fault]:
        playbook, candles = self.custom[name], f"{span_text(timeframe)} candles"
        if playbook.span(timeframe) % timeframe:
            fix = f"write a multiple of {span_text(timeframe)}"
            yield ("custom", name, "timeframe"), f"this cannot be built from {candles}: {fix}"
        elif (needed := self.history_of(playbook, timeframe)) > MOST_CANDLES:
            cause = (
                f"this needs {needed:,} {candles} of history ({needed * timeframe / DAY:,.0f} days)"
            )
            fix = "shorten its longest indicator"
            yield (
                ("custom", name, playbook.deepest_key()),
                f"{cause}, and the limit is {MOST_CANDLES:,}: {fix}",
            )

    def window(self, timeframe: int) -> int:
        """How many candles decide a setup. Older ones have no effect at all."""
        own = (self.history_of(playbook, timeframe) for playbook in self.active.values())
        return max(own, default=self.warm_up(timeframe))

    def history_of(self, playbook: CustomPlaybook, timeframe: int) -> int:
        """How many candles a symbol needs before a custom playbook can fire on it."""
        a_bar, warm_up = playbook.span(timeframe) // timeframe, self.warm_up(timeframe)
        # A feature or a fact at the oldest bar has a window of its own behind it.
        behind = dict.fromkeys(COLUMNS, 0) | dict.fromkeys(FEATURES, warm_up)
        of_a_fact = max(warm_up, _FACT_LOOK_BACK // timeframe)
        needs = (
            (back + self.quiet_bars + 1) * a_bar + behind.get(name, of_a_fact)
            for name, back in playbook.reads.items()
        )
        return max(warm_up, *needs)

    def warm_up(self, timeframe: int) -> int:
        """How many candles the built-in playbooks need, and the facts of any setup."""
        lengths, an_hour = self.indicators, HOUR // timeframe
        # Two bars spare: the oldest and the newest higher-timeframe bar may be partial.
        hours = max(
            4 * (max(lengths.trend_bars, lengths.atr_bars + 1) + 2),
            lengths.atr_bars + lengths.trend_bars + 4,
            max(lengths.extension_bars, lengths.regime_bars) + 3,
        )
        longest = max(lengths.rsi_bars, lengths.volume_bars, self.breakout.range_bars)
        return max(hours * an_hour, longest + self.quiet_bars + an_hour + 2)

"""Plain values for tests, each with overridable defaults."""

import gzip
import shutil
from dataclasses import replace
from decimal import Decimal
from functools import cache
from pathlib import Path

import numpy as np

from kestrel.config.home import DEFAULTS
from kestrel.config.rule_files import load_rule_book
from kestrel.context.facts import Facts
from kestrel.context.news import RankedNews
from kestrel.context.recorded import RecordedContext, RecordedNotes
from kestrel.domain.market import Candles, History
from kestrel.domain.ports import World
from kestrel.domain.ruling import Action, Ruling
from kestrel.domain.setup import Features, Regime, Setup, Side
from kestrel.domain.times import MINUTE, parse_time
from kestrel.rules.book import RuleBook

T0 = parse_time("2025-03-03")
BAR = 15 * MINUTE
FIRST_RULES = Path(__file__).parents[1] / "promises/homes/0.1.0/rules"


@cache
def shipped_book():
    return load_rule_book(DEFAULTS / "rules")


@cache
def first_book():
    """The rule files of release 0.1.0, with a model asked for every reading and no facts shown."""
    values = load_rule_book(FIRST_RULES).model_dump()
    values["rubric"]["facts"] = ()
    values["risk_lexicon"]["headings"] = ()
    for reading in values["rubric"]["readings"].values():
        reading["by"] = "model"
    return RuleBook.model_validate(values)


def write_asking_rules(folder):
    """Rules under which code vetoes no setup, so that each is put to the model."""
    shutil.copytree(FIRST_RULES, folder)
    rubric = folder / "rubric.yaml"
    text = rubric.read_text("utf-8").replace("    fact:", "    by: model\n    fact:")
    rubric.write_text(text, "utf-8")


def book_with(**files):
    """The shipped book with some keys changed, as in `book_with(limits={"leverage": 5})`."""
    parts = {name: getattr(shipped_book(), name) for name in RuleBook.model_fields}
    changed = {name: parts[name].model_dump() | changes for name, changes in files.items()}
    return RuleBook.model_validate(parts | changed)


def a_setup(symbol="BTCUSDT", side=Side.LONG, score=85, time=T0, facts=None, **changes):
    """At 100, with its stop 5 and its target 10 away, and facts that the rubric likes."""
    sign = side.sign
    good = Features(
        2.0 * sign, 1.5 * sign, Regime.TRENDING, 1.0, 2.5, 50 + 8 * sign, 1.0 * sign, 2.5, None, 0
    )
    setup = Setup(
        time=time,
        symbol=symbol,
        side=side,
        playbook="breakout",
        counter_signal=False,
        entry=Decimal(100),
        stop=Decimal(100 - 5 * sign),
        target=Decimal(100 + 10 * sign),
        score=score,
        parts={"signal": score},
        facts=replace(good, **facts or {}),
    )
    return replace(setup, **changes)


def a_ruling(action=Action.PROCEED, reason="Trend and volume agree.", **changes):
    return replace(Ruling(action, reason, score_delta=0, confidence=0.7), **changes)


def a_history(symbol, rows, start=T0 - BAR, **changes):
    """From rows of (open, high, low, close). By default the first candle closes at T0."""
    columns = np.array(rows, dtype=float).T.copy()
    time = start + BAR * np.arange(len(rows), dtype=np.int64)
    return History(symbol, Candles(BAR, time, *columns, np.ones(len(rows))), **changes)


def write_candle_files(folder, histories):
    """As `kestrel replay --data` reads them."""

    def write(name, header, *columns):
        rows = (
            ",".join(map(repr, row)) for row in zip(*(c.tolist() for c in columns), strict=True)
        )
        (folder / name).write_bytes(gzip.compress("\n".join((header, *rows, "")).encode(), 1))

    folder.mkdir(parents=True, exist_ok=True)
    for history in histories:
        c, funding = history.candles, history.funding
        name = f"{history.symbol}-{c.timeframe // MINUTE}m.csv.gz"
        header = "timestamp,open,high,low,close,volume"
        write(name, header, c.time, c.open, c.high, c.low, c.close, c.volume)
        if len(funding.time):
            write(f"{history.symbol}-funding.csv.gz", "timestamp,rate", funding.time, funding.value)
    return folder


def a_world(clock, market, alerts, **others):
    """With no notes, no news, and only the facts that its candles give."""
    seen = RecordedContext()
    usual = {"notes": RecordedNotes(), "facts": Facts(market, seen), "news": RankedNews(seen)}
    return World(clock=clock, market=market, alerts=alerts, **usual | others)

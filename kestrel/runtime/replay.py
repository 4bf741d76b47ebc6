"""Replay: the engine over candle files. In the home it only keeps what the model answered."""

import asyncio
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kestrel.domain.errors import InputError
from kestrel.domain.setup import Setup
from kestrel.domain.times import iso, parse_span, parse_time, span_text
from kestrel.journal.results import closed_trades
from kestrel.learning.headline import counted
from kestrel.learning.scorecard import Scorecard
from kestrel.market.folder import read_data
from kestrel.market.note_files import read_notes, read_open_interest
from kestrel.runtime import replay_files as files
from kestrel.runtime.advising import open_replay_advisor
from kestrel.runtime.home import Home
from kestrel.runtime.replay_calls import StrictAdvisor, most_rulings
from kestrel.runtime.rule_files import load_rule_book
from kestrel.runtime.scoring import scorecard_of
from kestrel.runtime.settings import load_settings
from kestrel.runtime.simulation import Period, Progress, Recording, Simulation
from kestrel.web.report import report_html

INCOMPLETE = "incomplete"


@dataclass(frozen=True, slots=True)
class Options:
    period: Period
    timeframe: int | None = None
    max_calls: int = 5000
    stable: bool = False
    frozen_only: bool = False


@dataclass(frozen=True, slots=True)
class Replayed:
    folder: Path
    """Where the files went."""
    summary: dict[str, Any]
    scorecard: Scorecard


def replay(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    home: str | os.PathLike[str] | None = None,
    since: str | None = None,
    until: str | None = None,
    timeframe: str | None = None,
    max_calls: int = 5000,
    stable: bool = False,
    frozen_only: bool = False,
) -> dict[str, Any]:
    """Do what `kestrel replay` does, and return the contents of its summary.json.

    Raises InputError for bad input, and another KestrelError where the model could not be asked.
    It runs an event loop of its own: from async code, call it with `asyncio.to_thread`.
    """
    span = None if timeframe is None else parse_span(timeframe)
    options = Options(period_of(since, until), span, max_calls, stable, frozen_only)
    place = Home.find(None if home is None else Path(home))
    return asyncio.run(run_replay(place, Path(data), Path(out), options)).summary


def period_of(since: str | None, until: str | None) -> Period:
    return Period(*(None if text is None else parse_time(text) for text in (since, until)))


def read_recording(data: Path, timeframe: int | None) -> tuple[Recording, list[str]]:
    """With a sentence for each flaw in the data."""
    found = read_data(data, timeframe)
    return Recording(found.histories, read_open_interest(data), read_notes(data)), found.flaws


async def run_replay(
    home: Home,
    data: Path,
    out: Path,
    options: Options,
    say: Callable[[str], None] = lambda message: None,
    progress: Progress | None = None,
) -> Replayed:
    settings, book = load_settings(home), load_rule_book(home.rules)
    paid = settings.advisor.provider != "rubric"
    stable = options.stable or _stable_by_environment()
    recording, flaws = read_recording(data, options.timeframe)
    with (
        closing(Simulation(recording, settings.paper, book, options.period)) as simulation,
        tempfile.TemporaryDirectory(prefix="kestrel-replay-") as scratch,
    ):
        files.claim(out, data, home)
        for flaw in flaws:
            say(flaw)
        if paid and not options.frozen_only:
            rulings = most_rulings(simulation.market.universe(), book, simulation.closes)
            say(_estimate(rulings, 1 if stable else settings.advisor.samples, options.max_calls))
        async with open_replay_advisor(
            settings.advisor, home, options.max_calls, stable, options.frozen_only
        ) as advisor:
            strict = StrictAdvisor(advisor)
            try:
                await simulation.run(strict, Path(scratch, files.LOG), progress)
            finally:
                if paid:
                    say(f"This run has made {counted(advisor.spent.calls, 'call')}.")
        card = scorecard_of(simulation.database)
        summary = card.as_json() | _circumstances(simulation, flaws, strict.missing)
        summary |= {"rules_hash": book.hash, "stable": stable}
        summary["caveats"] = _caveats(summary, paid)
        _write(Path(scratch), simulation, summary, card)
        folder = out / INCOMPLETE if strict.missing else out
        files.deliver(Path(scratch), folder)
    return Replayed(folder, summary, card)


def _stable_by_environment() -> bool:
    text = os.environ.get("STABLE_PROMPT_TIME", "").strip().lower()
    if text not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise InputError(f"STABLE_PROMPT_TIME is {text!r}: set it to 1, or unset it")
    return text in ("1", "true", "yes", "on")


def _estimate(rulings: int, samples: int, max_calls: int) -> str:
    return (
        f"This replay may need up to {counted(rulings * samples, 'call')}: at most "
        f"{counted(rulings, 'ruling')} of {counted(samples, 'sample')} each. Frozen answers are "
        f"free. It stops, resumably, after {counted(max_calls, 'call')} (--max-calls)."
    )


def _circumstances(
    simulation: Simulation, flaws: Sequence[str], missing: Sequence[Setup]
) -> dict[str, Any]:
    histories = simulation.market.universe()
    return {
        "symbols": [history.symbol for history in histories],
        "timeframe": span_text(simulation.market.timeframe),
        "candles": sum(len(history.candles) for history in histories),
        "without_funding": [h.symbol for h in histories if not len(h.funding.time)],
        "data_flaws": list(flaws),
        "halts": [
            {"time": iso(h.time), "reason": h.reason, "lifted": h.lifted and iso(h.lifted)}
            for h in simulation.halts
        ],
        "missing_artefacts": [
            {"time": iso(s.time), "symbol": s.symbol, "side": s.side.value, "playbook": s.playbook}
            for s in sorted(missing, key=lambda setup: (setup.time, setup.symbol))
        ],
    }


def _caveats(summary: dict[str, Any], paid: bool) -> list[str]:
    caveats = []
    if missing := summary["missing_artefacts"]:
        caveats.append(
            f"Incomplete: frozen answers are missing for {counted(len(missing), 'setup')}. "
            "Those count as advisor_failed, and all that follows them may differ from a full run."
        )
    if summary["stable"] and paid:
        caveats.append("Stable mode: each ruling is a single sample, so there was no quorum.")
    elif summary["stable"]:
        caveats.append("Stable mode changes nothing for the rubric: one sample, and no quorum.")
    if paid:
        caveats.append("The model may have been trained on this period, which would flatter it.")
    if halts := summary["halts"]:
        days = ", ".join(halt["time"][:10] for halt in halts)
        caveats.append(
            f"The drawdown limit halted entries {counted(len(halts), 'time')} ({days}). Replay "
            "lifts a halt at the next UTC day; the daemon would have waited for its operator."
        )
    if unfunded := summary["without_funding"]:
        caveats.append(
            f"Funding counts as zero for {len(unfunded)} of "
            f"{counted(len(summary['symbols']), 'symbol')}, for want of a funding file."
        )
    return caveats


def _write(folder: Path, simulation: Simulation, summary: dict[str, Any], card: Scorecard) -> None:
    trades = closed_trades(simulation.database)
    (folder / files.TRADES).write_bytes(files.trades_csv(trades))
    text = json.dumps(summary, indent=2, ensure_ascii=False)
    (folder / files.SUMMARY).write_text(text + "\n", encoding="utf-8")
    page = report_html(card, "Replay", [*summary["caveats"], *summary["data_flaws"]])
    (folder / files.REPORT).write_text(page, encoding="utf-8")

"""What a backtest leaves: its output folder, its CSV files and its account of the data."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from decimal import Context, Decimal
from pathlib import Path
from typing import Any

from kestrel.backtest.caveats import partial_funding
from kestrel.backtest.simulation import Simulation
from kestrel.config.home import Home
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError
from kestrel.domain.result import Result
from kestrel.domain.setup import Setup
from kestrel.domain.signal import Receipt
from kestrel.domain.text import as_text, csv_bytes
from kestrel.domain.times import iso, span_text
from kestrel.domain.trade import Trade
from kestrel.publiclog.chain import MAX_LINE
from kestrel.reports.scorecard import REPLAY_CANDLES, REPLAY_JOURNAL
from kestrel.scorecard.account import trade_r
from kestrel.system.files import drafted

LOG, TRADES, SUMMARY, REPORT = "decisions.jsonl", "trades.csv", "summary.json", "report.html"
SETUPS, SIGNALS = "setups.csv", "signal_outcomes.csv"

_COLUMNS = (
    "seq,time,symbol,side,playbook,score,quantity,entry_price,stop,target,closed,exit,exit_price,"
    "gross,fees,funding,net,r,position_scale,stop_tighten_pct,risk_words,reason"
)
_PRICE = Context(prec=12)


def claim(out: Path, data: Path, home: Home, signals: Path | None = None) -> None:
    """Refuse a folder in which replay would do harm, or could not write, before any work."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file: --out takes a folder")
    if out.resolve() == data.resolve():
        raise InputError(f"{out} holds the candles: give --out a folder of its own")
    log = out / LOG
    is_logs = out.resolve() == home.logs.resolve() or (out / home.public_key.name).exists()
    if is_logs or log.resolve() == home.public_log.resolve() or _mode_of(log) != "replay":
        raise InputError(
            f"{log} is the place of a home's public log, which replay never writes over: "
            "give --out another folder"
        )
    for name in (LOG, TRADES, SUMMARY, REPORT, SETUPS, SIGNALS, REPLAY_JOURNAL, REPLAY_CANDLES):
        if signals and signals.resolve() == (out / name).resolve():
            raise InputError(f"{signals} would be written over: give --out another folder")
        if (out / name).is_dir():
            raise InputError(f"{out / name} is a folder: move it, or give --out another folder")
    out.mkdir(parents=True, exist_ok=True)
    try:
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"cannot write in {out}: {error.strerror}") from None


def _mode_of(log: Path) -> str:
    """What is no log of Kestrel's counts as replay's own."""
    try:
        with log.open("rb") as file:
            return str(json.loads(file.readline(MAX_LINE))["mode"])
    except (FileNotFoundError, IsADirectoryError, ValueError, LookupError, TypeError):
        return "replay"


def deliver(made: Path, out: Path) -> None:
    """Move the files into place. All arrive before any is renamed, in case the disk is full."""
    try:
        out.mkdir(exist_ok=True)
        files = sorted(made.iterdir(), reverse=True)
        with ExitStack() as drafts:
            for file in files:
                draft = drafts.enter_context(drafted(out / file.name, shared=True))
                shutil.move(file, draft, shutil.copy)
        if made / SIGNALS not in files:
            (out / SIGNALS).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write in {out}: {error.strerror}") from None


def trades_csv(trades: Iterable[tuple[int | None, Decision, Trade]]) -> bytes:
    return csv_bytes(_COLUMNS.split(","), (_row(*trade) for trade in trades))


def setups_csv(decisions: Iterable[tuple[Decision, Result | None]]) -> bytes:
    rows = (_setup_row(*decided) for decided in decisions)
    return csv_bytes(("time", "symbol", "side", "playbook", "score", "outcome", "limit", "r"), rows)


def signals_csv(receipts: Iterable[Receipt]) -> bytes:
    header = "time", "symbol", "action", "strategy", "id", "status", "reason", "detail"
    return csv_bytes(header, map(_signal_row, receipts))


def _setup_row(decision: Decision, result: Result | None) -> list[object]:
    setup = decision.setup
    what = as_text(setup.symbol), setup.side, as_text(setup.playbook), setup.score
    r = result and f"{result.r:z.4f}"
    return [iso(setup.time), *what, decision.outcome, decision.limit, r]


def _signal_row(receipt: Receipt) -> list[object]:
    if (signal := receipt.signal) is None:
        raise ValueError("a file's row that is no signal stops the replay")
    texts = signal.symbol, signal.action, signal.strategy, signal.id or ""
    fate = receipt.status, receipt.reason, as_text(receipt.detail)
    return [iso(receipt.time), *map(as_text, texts), *fate]


def _row(seq: int | None, decision: Decision, trade: Trade) -> list[object]:
    setup, plan, advice, verdict = decision.setup, trade.plan, decision.advice, decision.verdict
    if advice is None or advice.ruling is None or verdict is None:
        raise ValueError("only an approved setup is traded")
    flinch = verdict.flinch
    return [
        seq,
        iso(trade.decided),
        as_text(setup.symbol),
        setup.side,
        as_text(setup.playbook),
        setup.score,
        *map(_plain, (trade.quantity, trade.entry_price, plan.stop)),
        _plain(plan.target) if plan.target else "",
        iso(trade.closed or trade.decided),
        trade.exit,
        _plain(trade.exit_price),
        *(f"{sum_:z.4f}" for sum_ in (trade.gross, trade.fees, trade.funding, trade.net)),
        f"{trade_r(setup, trade):z.4f}",
        _plain(flinch.position_scale),
        _plain(flinch.stop_tighten_pct),
        as_text(" ".join(flinch.risk_words)),
        as_text(advice.ruling.reason),
    ]


def _plain(number: Decimal) -> str:
    return f"{_PRICE.normalize(number):f}"


def circumstances(
    simulation: Simulation, flaws: Sequence[str], missing: Sequence[tuple[Setup, str]]
) -> dict[str, Any]:
    histories, closes = simulation.world.market.universe(), simulation.closes
    return {
        "symbols": [history.symbol for history in histories],
        "timeframe": span_text(simulation.world.market.timeframe),
        "candles": sum(len(history.candles) for history in histories),
        "without_funding": [h.symbol for h in histories if not len(h.funding.time)],
        "partial_funding": partial_funding(histories, closes[0], closes[-1]),
        "without_contract": [
            h.symbol for h in histories if h.symbol not in simulation.recording.contracts
        ],
        "data_flaws": list(flaws),
        "halts": [
            {"time": iso(h.time), "reason": h.reason, "lifted": h.lifted and iso(h.lifted)}
            for h in simulation.halts
        ],
        "missing_artefacts": [
            {"time": iso(s.time), "symbol": s.symbol, "side": s.side.value, "missing": what}
            for s, what in sorted(missing, key=lambda pair: (pair[0].id, pair[1]))
        ],
    }

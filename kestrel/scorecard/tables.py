"""The scorecard's tables, cell by cell. The terminal and the page only lay them out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kestrel.domain.times import DAY
from kestrel.scorecard import words
from kestrel.scorecard.comparisons import Comparison, Line
from kestrel.scorecard.scorecard import Scorecard

OF_ALL_SETUPS = "shadows", "exits", "by_outcome", "by_playbook", "by_side", "by_symbol"
"""The comparisons that need no ruling of the advisor."""
TOTALS = "Alone", "Advised", "At the sizes traded"

_SUMMARY = {
    "Trades": "{trades:,}",
    "Win rate": "{win_rate:.1%}",
    "Net PnL, USDT": "{net_profit:+z,.2f}",
    "Return": "{return_pct:+z,.2f}%",
    "Return a year": "{cagr_pct:+z,.1f}%",
    "Max drawdown": "{max_drawdown_pct:.1f}%",
    "Profit factor": "{profit_factor:.2f}",
    "Sharpe ratio": "{sharpe:z.2f}",
    "Sortino ratio": "{sortino:z.2f}",
    "Sharpe, with open PnL": "{marked_sharpe:z.2f}",
    "Sortino, with open PnL": "{marked_sortino:z.2f}",
    "Mean R": "{expectancy_r:+z.3f}",
    "Total R": "{total_r:+z,.1f}",
}
_YEARLY, _SHORTEST = ("Return a year", "Sharpe", "Sortino"), 20 * DAY
"""Scaled to a year, two good days would read as a return of 500%."""
_BREAKDOWNS = {
    "by_year": "Year",
    "by_month": "Month",
    "by_exit": "Exit",
    "pnl_by_playbook": "Strategy",
    "pnl_by_symbol": "Symbol",
    "by_holding_time": "Holding time",
}
_SUMS = "{trades:,}", "{net:+z,.2f}", "{r:+z,.1f}"
_SIGNALS = {
    "own_backtest": "Its own backtest",
    "own_backtest_traded": "– traded by Kestrel",
    "own_backtest_not_traded": "– not traded",
    "kept": "– kept",
    "scaled": "– scaled down",
    "dropped": "– dropped",
    "unruled": "– no ruling, so unchanged",
    "gated": "Behind the gate",
    "every_signal": "Every signal",
    "advised": "Advised",
}
_OF_SIGNALS = {
    "Trades": "{trades:,}",
    "Won": "{win_rate_pct:.1f}%",
    "Mean return": "{mean_return_pct:+z.2f}%",
    "Mean R": "{mean_r:+z.2f}",
    "PnL": "{profit:+z,.0f}",
}


@dataclass(frozen=True, slots=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    """Each is a label, and then its figures."""
    title: str = ""
    about: str = ""


def summary(card: Scorecard) -> Table:
    if card.counts.all_gated:
        return _gated(card)
    sides = {"Alone": card.alone or card.advised} | (
        {"Advised": card.advised} if card.alone else {}
    )
    columns = [side.figures() for side in sides.values()]
    rows = [(label, *(_cell(form, c) for c in columns)) for label, form in _SUMMARY.items()]
    if not len(time := card.advised.curve.time) or time[-1] - time[0] < _SHORTEST:
        rows = [row for row in rows if not row[0].startswith(_YEARLY)]
    about = "Alone is worked out from each setup's result, and has no open PnL."
    if card.buy_and_hold_pct is not None:  # Only a backtest has candles.
        about = f"Buy and hold returned {card.buy_and_hold_pct:+z,.1f}%."
    if card.advised.trades:
        about += " Fees were {fees:,.2f} USDT, and funding {funding:z,.2f}.".format(**columns[-1])
    return Table(("", *sides), rows, about=about)


def _gated(card: Scorecard) -> Table:
    """A bot's stakes are not known, so its results are in R."""
    approved = (row for row in card.results if row.outcome == "approved")
    sides = [row.r for row in card.results], [row.r * row.position_scale for row in approved]
    rows = [
        ("Trades", *(f"{len(rs):,}" for rs in sides)),
        ("Win rate", *(f"{sum(r > 0 for r in rs) / len(rs):.1%}" if rs else "–" for rs in sides)),
        ("Total R", *(f"{sum(rs):+z,.2f}" for rs in sides)),
    ]
    about = "Advised is the approved entries, each at its flinch's size, with the bot's own exit."
    return Table(("", "Every entry", "Advised"), rows, about=about)


def difference(card: Scorecard) -> Iterator[Table]:
    if card.alone is None or not (card.alone.trades or card.advised.trades):
        return
    alone, advised, sized = TOTALS

    def row(label: str, setups: float, r: float) -> tuple[str, str, str]:
        return label, f"{setups:,}", f"{r:+z,.1f}"

    count, total = len(card.advised.trades), card.advised.account["total_r"]
    rows = [row(alone, len(card.alone.trades), card.alone.account["total_r"])]
    rows += [row(words.cause(name), **c) for name, c in card.difference.items() if c["setups"]]
    rows.append(row(advised, count, total))
    if sizes := card.smaller_sizes:
        rows += [row(f"size: {words.cause(name)}", **change) for name, change in sizes.items()]
        rows.append(row(sized, count, total + sum(change["r"] for change in sizes.values())))
    about = (
        "One R is what a trade of full size plans to lose at its stop-loss. A cause includes the "
        "trades that it made room for."
    )
    yield Table(("", "Setups", "R"), rows, "Where the difference went", about)


def breakdowns(card: Scorecard) -> Iterator[Table]:
    """Years and strategies are shown only where there are several."""
    for name, heading in _BREAKDOWNS.items():
        groups, about = list(card.breakdowns[name].items()), ""
        if name.startswith("pnl"):
            groups.sort(key=lambda group: -group[1]["net"])
        if name == "by_holding_time" and groups:
            about = "Held for {mean_holding_hours:,.1f} hours on average, and for at most "
            about = _cell(about + "{longest_holding_hours:,.1f}.", card.advised.figures())
        if len(groups) > (heading in ("Year", "Strategy")):
            rows = [(key, *(form.format(**sums) for form in _SUMS)) for key, sums in groups]
            yield Table((heading, "Trades", "Net PnL", "R"), rows, about=about)


def signals(strategies: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> Iterator[Table]:
    """`strategies` is as the summary has it."""
    about = (
        "A return is without leverage. Stakes differ between programs: compare returns, not PnL."
    )
    for name, own in strategies.items():
        rows = [(_SIGNALS[key], *(_cell(f, own[key]) for f in _OF_SIGNALS.values())) for key in own]
        yield Table(
            ("", *_OF_SIGNALS), rows, f"The signals of {name}", about * ("gated" not in own)
        )


def comparison(compared: Comparison) -> Table:
    def row(line: Line) -> tuple[str, ...]:
        cells = words.figure(line.estimate), words.interval(line.estimate), words.verdict(line)
        return line.label, f"{line.estimate.count:,}", *cells

    headings = "", "Count", compared.unit, "95% interval", ""
    return Table(headings, list(map(row, compared.lines.values())))


def shadows(card: Scorecard) -> Table:
    """A model with no prices shows no cost."""
    rows = []
    for rank, shadow in enumerate(card.shadows, 1):
        use, forms = shadow.use, ["{answered:,}", "{failure_rate:.1%}", "{calls:,}"]
        forms.append("n/a" if use["calls"] and not use["cost"] else "{cost:,.2f}")
        cells = (form.format_map(use) for form in forms)
        rows.append((f"{rank}. {shadow.name} ({' and '.join(use['models'])})", *cells))
    return Table(("", "Answered", "Failed", "Calls", "Cost"), rows)


def _cell(form: str, figures: Mapping[str, Any]) -> str:
    try:
        return form.format_map(figures)
    except TypeError:  # The figure is None.
        return "–"

"""What summary.json says of a replay besides its scorecard, and what a reader must be warned of."""

from collections.abc import Sequence
from typing import Any

from kestrel.domain.setup import Setup
from kestrel.domain.text import counted
from kestrel.domain.times import iso, span_text
from kestrel.runtime.replay.simulation import Simulation


def circumstances(
    simulation: Simulation, flaws: Sequence[str], missing: Sequence[tuple[Setup, str]]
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
            {"time": iso(s.time), "symbol": s.symbol, "side": s.side.value, "missing": what}
            for s, what in sorted(missing, key=lambda pair: (pair[0].id, pair[1]))
        ],
    }


def caveats(summary: dict[str, Any], paid: bool) -> list[str]:
    said = []
    if missing := summary["missing_artefacts"]:
        said.append(
            f"Incomplete, with {counted(len(missing), 'frozen answer')} missing. A missing ruling "
            "counts as advisor_failed, and all that follows may differ from a full run."
        )
    if summary["stable"] and paid:
        said.append("Stable mode: each ruling is a single sample, so there was no quorum.")
    elif summary["stable"]:
        said.append("Stable mode changes nothing for the rubric: one sample, and no quorum.")
    if paid:
        said.append("The model may have been trained on this period, which would flatter it.")
    if halts := summary["halts"]:
        days = ", ".join(halt["time"][:10] for halt in halts)
        said.append(
            f"The drawdown limit halted entries {counted(len(halts), 'time')} ({days}). Replay "
            "lifts a halt at the next UTC day; the daemon would have waited for its operator."
        )
    if unfunded := summary["without_funding"]:
        said.append(
            f"Funding counts as zero for {len(unfunded)} of "
            f"{counted(len(summary['symbols']), 'symbol')}, for want of a funding file."
        )
    return said

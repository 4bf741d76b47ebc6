"""One engine: the daemon, fed real candles over HTTP, decides as replay does."""

import asyncio
import json
from contextlib import closing
from dataclasses import replace

from sqlmodel import select

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.backtest.simulation import Period
from kestrel.domain.times import DAY, iso, parse_time
from kestrel.domain.trade import Exit
from kestrel.journal import queries
from kestrel.journal.database import Database
from kestrel.journal.results import results_after
from kestrel.journal.tables import ScoreRow
from kestrel.market.folder import read_data
from tests.loopback.venue import LoopbackVenue, Terms
from tests.support.builders import book_with
from tests.support.daemon import Rig
from tests.support.replays import link_real_candles, records, replay, simulated

SINCE, UNTIL = parse_time("2024-06-11"), parse_time("2024-06-12")


def comparable(log):
    own = ("mode", "prev", "hash", "sig")
    return [{key: value for key, value in record.items() if key not in own} for record in log]


def around_the_day(history):
    """All that the venue needs. The replay reads the whole files."""
    first, last = map(history.candles.closed_by, (SINCE - 12 * DAY, UNTIL + DAY))
    return replace(history, candles=history.candles[first:last])


def test_the_daemon_makes_replays_decisions_on_real_candles(shared, tmp_path):
    data = link_real_candles(shared, tmp_path / "data", "BTC", "ETH", "XRP", "LINK")
    histories = [around_the_day(history) for history in read_data(data).histories]
    period = "--since", iso(SINCE), "--until", iso(UNTIL + 1)
    assert replay(data, tmp_path, *period, "--no-lessons").returncode == 0

    venue = LoopbackVenue(histories, start=SINCE, terms=Terms(tick="1e-8"), check_rate=False)
    settings = {"paper__fills": "next_open", "lessons__enabled": False}
    with venue, Rig(tmp_path / "daemon", histories=histories, venue=venue, **settings) as rig:
        rig.start()
        for close in range(SINCE, UNTIL + 1, rig.timeframe):
            rig.step_to(close)
        rig.stop()

    assert comparable(rig.records()) == comparable(records(tmp_path))
    assert {"approved", "vetoed"} <= {record["outcome"] for record in rig.records()}
    with closing(Database(rig.home.journal)) as journal:
        setups = {decision.id: decision.setup for _, decision in queries.decisions(journal)}
        results = [finding.result for finding in results_after(journal)]
        scored = {key for (key,) in journal.read(select(ScoreRow.decision_id))}
    assert scored == {result.decision_id for result in results}
    assert setups == {setup.id: setup for setup in rig.setups if SINCE <= setup.time <= UNTIL}
    assert results == asyncio.run(replayed_results(histories))
    assert len(results) > 3


def test_the_daemon_makes_replays_moves_on_real_candles(shared, tmp_path):
    data = link_real_candles(shared, tmp_path / "data", "BTC", "ETH", "XRP", "LINK")
    histories = [around_the_day(history) for history in read_data(data).histories]
    exits = {"break_even": {"after_r": 0.3}, "trail": {"after_r": 0.5, "distance_atr": 1}}
    exits["partials"] = [{"at_r": 0.4, "share": 0.5}]

    async def replayed():
        setting = book_with(exits=exits), Period(SINCE, UNTIL + 1)
        async with simulated(histories, RubricAdvisor(), *setting) as run:
            return queries.trades(run.database)

    venue = LoopbackVenue(histories, start=SINCE, terms=Terms(tick="1e-8"), check_rate=False)
    settings = {"paper__fills": "next_open", "lessons__enabled": False}
    with venue, Rig(tmp_path / "daemon", histories=histories, venue=venue, **settings) as rig:
        (rig.home.rules / "exits.yaml").write_text(json.dumps(exits))
        rig.start()
        for close in range(SINCE, UNTIL + 1, rig.timeframe):
            rig.step_to(close)
    with closing(Database(rig.home.journal)) as journal:
        trades = queries.trades(journal)
    moves = {trade.decision_id: trade.moves for trade in trades}
    assert moves == {trade.decision_id: trade.moves for trade in asyncio.run(replayed())}
    assert {m.cause for own in moves.values() for m in own} == {"break_even", "trail", "partial"}


async def replayed_results(histories):
    async with simulated(histories, RubricAdvisor(), period=Period(SINCE, UNTIL + 1)) as run:
        return [
            f.result for f in results_after(run.database) if f.result.exit is not Exit.END_OF_DATA
        ]

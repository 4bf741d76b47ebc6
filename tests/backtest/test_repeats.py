"""Same inputs, same bytes; and nothing after a time bears on a decision before it."""

import random
import time
from dataclasses import replace
from shutil import copytree

import numpy as np
import pytest

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.domain.market import Series
from kestrel.domain.times import DAY, iso, parse_time
from kestrel.journal import queries
from kestrel.journal.results import results_after
from kestrel.market.folder import read_data
from tests.loopback.model import LoopbackModel
from tests.support.builders import write_candle_files
from tests.support.command import kestrel_process
from tests.support.replays import (
    PRICED,
    SMALL,
    impressionable,
    link_real_candles,
    outputs,
    records,
    replay,
    simulated,
    summary,
)


def cut(history, at):
    known = history.funding.time <= at
    funding = Series(history.funding.time[known], history.funding.value[known])
    return replace(
        history, candles=history.candles[: history.candles.closed_by(at)], funding=funding
    )


def changed(history, at):
    """Every candle and funding rate after `at` is another."""
    c, funding, noise = history.candles, history.funding, np.random.RandomState(0)
    factor = np.where(c.time >= at, noise.uniform(0.8, 1.2, len(c)), 1)
    columns = {
        name: getattr(c, name) * factor for name in ("open", "high", "low", "close", "volume")
    }
    rates = Series(funding.time, np.where(funding.time > at, 0.01, funding.value))
    return replace(history, candles=replace(c, **columns), funding=rates)


def test_zone_locale_hash_seed_file_order_and_latency_change_no_byte(paid, tmp_path):
    def dawdling(request):
        time.sleep(random.uniform(0, 0.03))
        return impressionable(request)

    # Made in the opposite order, and named so that they also sort in another.
    shuffled = write_candle_files(tmp_path / "shuffled", SMALL[::-1])
    for path in list(shuffled.glob("[AC]*")):
        path.rename(path.with_name(path.name.lower()))
    # This process made `paid`, with a zone, locale and hash seed of its own.
    there = {"TZ": "NPT-5:45", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONHASHSEED": "random"}
    places = "--data", shuffled, "--out", tmp_path / "out", "--home", tmp_path / "home"

    with LoopbackModel(dawdling) as model:
        done = kestrel_process("replay", *places, env=there | model.env(**PRICED))

    assert done.returncode == 0, done.stderr
    assert model.most_at_once > 1
    assert outputs(tmp_path) == outputs(paid.folder)
    assert len({(run / "out/replay.db").read_bytes() for run in (tmp_path, paid.folder)}) == 1
    figures = summary(tmp_path)
    assert min(figures["trades"], figures["lessons"]["active"], figures["model_cost"]) > 0
    assert "风险".encode() in outputs(tmp_path)["trades.csv"]


async def test_the_future_of_real_candles_changes_no_decision_and_no_result(shared, tmp_path):
    data = link_real_candles(shared, tmp_path / "data", "BTC", "ETH", "XRP")
    histories = [cut(h, h.candles.time[0] + 40 * DAY) for h in read_data(data).histories]

    async def known_by(at, histories):
        async with simulated(histories, RubricAdvisor()) as run:
            decisions = [
                pair for pair in queries.decisions(run.database) if pair[1].setup.time <= at
            ]
            return decisions, [f for f in results_after(run.database) if f.result.known < at]

    decisions, results = await known_by(2**62, histories)
    entries = [decision.setup.time for _, decision in decisions if decision.plan]
    assert len(entries) > 20

    # At the very close of an entry, where a glimpse of the next open would tell the most.
    for at in (entries[len(entries) // 2], entries[-5]):
        before = (
            [pair for pair in decisions if pair[1].setup.time <= at],
            [finding for finding in results if finding.result.known < at],
        )
        assert await known_by(at, [cut(history, at) for history in histories]) == before
        assert await known_by(at, [changed(history, at) for history in histories]) == before


@pytest.mark.parametrize("alter", [cut, changed])
def test_the_future_reaches_no_brief_through_a_lesson(tmp_path, use_model, paid, alter):
    whole, rulings = records(paid.folder), [r for r in paid.requests if r.is_ruling]
    assert any(request.line("Lesson 1") for request in rulings[: len(rulings) // 2])
    at = parse_time(whole[-4]["time"])
    other = write_candle_files(tmp_path / "other", [alter(history, at) for history in SMALL])
    copytree(paid.folder / "home", tmp_path / "home")

    with LoopbackModel(impressionable) as model:
        use_model(model)
        replay(other, tmp_path)

    before = [record for record in whole if record["time"] <= iso(at)]
    assert [record for record in records(tmp_path) if record["time"] <= iso(at)] == before
    assert records(tmp_path) != whole

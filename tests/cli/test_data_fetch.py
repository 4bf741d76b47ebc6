import json

import numpy as np
import pytest

from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.market.contracts import read_contracts
from kestrel.market.folder import read_data
from kestrel.market.synthetic import START, synthetic_market
from tests.loopback.venue import VENUES, LoopbackVenue
from tests.support.trading import Site

HISTORIES = synthetic_market(18, coins=2)
NOW = START + 17 * DAY + HOUR + 7 * MINUTE


@pytest.fixture
async def venue():
    async with LoopbackVenue(HISTORIES, start=NOW) as venue:
        yield venue


@pytest.mark.parametrize("exchange", VENUES)
async def test_what_is_fetched_in_two_runs_is_the_venues_own_data(tmp_path, venue, exchange):
    site, terms = Site(tmp_path, venue, exchange), venue.tapes["ALPHAUSDT"].terms
    first = await site.run(
        "data", "fetch", "alpha", "--since", "2025-01-03", "--until", "2025-01-05"
    )
    assert (first.returncode, "ALPHAUSDT: 192 candles (192 new)" in first.stdout) == (0, True)
    second = await site.run("data", "fetch", "--since", "2024-12-30", "--json")
    closed = HISTORIES[0].candles.closed_by(NOW)
    added = {row["symbol"]: row["added"] for row in json.loads(second.stdout)["symbols"]}
    assert added == {"ALPHAUSDT": closed - 192, "BRAVOUSDT": closed}
    for read, true in zip(read_data(tmp_path / "data").histories, HISTORIES, strict=True):
        for name in ("time", "open", "high", "low", "close", "volume"):
            assert np.array_equal(getattr(read.candles, name), getattr(true.candles, name)[:closed])
        assert np.array_equal(read.funding.value, true.funding.value[true.funding.time < NOW])
    for span, candles in (("4h", 6 * 17), ("1d", 17)):
        long = await site.run(
            "data", "fetch", "alpha", "--timeframe", span, "--out", tmp_path / span
        )
        assert f"ALPHAUSDT: {candles} candles" in long.stdout
    assert not venue.requests("signed")
    contracts = read_contracts(tmp_path / "data")
    assert list(contracts) == ["ALPHAUSDT", "BRAVOUSDT"]
    assert (contracts["ALPHAUSDT"].tick, contracts["ALPHAUSDT"].lot) == (terms.tick, terms.lot)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("ALPA",), "the nearest that it lists is ALPHAUSDT"),
        (("A/B/C",), "not a USDT perpetual"),
        (("--since", "yesterday"), "not a date"),
        (("--since", "2031-01-01"), "give an earlier --since"),
        (("--timeframe", "7m"), "--timeframe"),
    ],
)
async def test_bad_input_is_refused_before_anything_is_written(tmp_path, venue, arguments, said):
    done = await Site(tmp_path, venue).run("data", "fetch", *arguments)
    assert (done.returncode, said in done.stderr) == (2, True)
    assert not (tmp_path / "data").exists()


async def test_a_venue_that_is_down_is_a_message(tmp_path, venue):
    venue.inject("down", times=None)
    done = await Site(tmp_path, venue).run("data", "fetch")
    assert (done.returncode, "HTTP 502" in done.stderr) == (1, True)

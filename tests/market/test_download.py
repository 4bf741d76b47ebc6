import asyncio
import gzip

import numpy as np
import pytest

from kestrel.domain.errors import ExchangeError, InputError
from kestrel.domain.times import DAY
from kestrel.market.download import Downloader, claim_folder
from kestrel.market.folder import read_data
from kestrel.market.synthetic import START, synthetic_market
from tests.support.builders import BAR
from tests.support.source import FakeSource

A, END = "ALPHAUSDT", START + 4 * DAY


@pytest.fixture
def source():
    return FakeSource(synthetic_market(5, coins=1), END + BAR // 2, page_size=100)


async def download(source, folder, since=START, until=END, pauses=()):
    folder.mkdir(exist_ok=True)
    return await Downloader(source, folder, BAR, pauses=pauses).symbol(A, since, until)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


async def test_the_files_read_back_as_the_venues_closed_candles_and_funding(source, tmp_path):
    result = await download(source, tmp_path, START - 3 * DAY, source.time)
    (read,), true = read_data(tmp_path).histories, source.histories[A]
    for name in ("time", "open", "high", "low", "close", "volume"):
        assert np.array_equal(getattr(read.candles, name), getattr(true.candles, name)[:384])
    assert np.array_equal(read.funding.value, true.funding.value[:12])
    assert (result.candles, result.added, result.funding_rates) == (384, 384, 12)
    headers = {name: gzip.decompress(data).split()[0] for name, data in files(tmp_path).items()}
    assert headers == {
        f"{A}-15m.csv.gz": b"timestamp,open,high,low,close,volume",
        f"{A}-funding.csv.gz": b"timestamp,rate",
    }


@pytest.mark.parametrize("fault", [ExchangeError, asyncio.CancelledError])
@pytest.mark.parametrize("request_number", range(1, 6))
async def test_an_interruption_at_any_request_is_resumed_without_fetching_twice(
    source, tmp_path, fault, request_number
):
    async def interrupt(*request):
        if len(source.asked) == request_number:
            raise fault

    await download(source, tmp_path / "whole")
    pages, source.before = source.counts()["candles"], interrupt
    try:
        assert (await download(source, tmp_path / "cut")).error is not None
    except asyncio.CancelledError:
        assert fault is asyncio.CancelledError
    assert (await download(source, tmp_path / "cut")).error is None
    assert files(tmp_path / "cut") == files(tmp_path / "whole")
    assert source.counts()["candles"] <= pages + 1


async def test_what_a_killed_run_leaves_at_any_request_is_readable_and_resumable(source, tmp_path):
    left = []

    async def look(*request):
        left.append(files(tmp_path / "whole"))

    source.before = look
    await download(source, tmp_path / "whole")
    source.before = None
    assert left[1]
    for number, state in enumerate(left):
        (folder := tmp_path / str(number)).mkdir()
        for name, data in (state | {f".{A}-funding.csv.gz.partial": b"\x1f\x8b"}).items():
            (folder / name).write_bytes(data)
        await download(source, folder)
        assert files(folder).items() >= files(tmp_path / "whole").items()
        assert len(read_data(folder).histories) == 1


async def test_a_wider_period_and_a_mended_gap_add_only_what_is_lacking(source, tmp_path):
    await download(source, tmp_path / "whole")
    source.withheld[A] = {START + 2 * DAY}
    result = await download(source, tmp_path / "grown", START + DAY, END - DAY)
    assert (result.candles, result.missing_candles) == (191, 1)
    source.withheld.clear()
    source.counts()
    assert (await download(source, tmp_path / "grown")).added == 193
    assert source.counts()["candles"] == 3
    assert files(tmp_path / "grown") == files(tmp_path / "whole")


async def test_a_passing_fault_is_tried_again(source, tmp_path):
    async def fails_once(*request):
        if len(source.asked) == 2:
            raise ExchangeError("busy")

    source.before = fails_once
    result = await download(source, tmp_path, pauses=(0,))
    assert (result.candles, result.error) == (384, None)


async def test_a_damaged_file_is_reported_and_not_replaced(source, tmp_path):
    (path := tmp_path / f"{A}-15m.csv.gz").write_bytes(b"\x1f\x8bnot gzip")
    with pytest.raises(InputError, match=path.name):
        await download(source, tmp_path)
    assert path.read_bytes() == b"\x1f\x8bnot gzip"


def test_a_folder_takes_one_download_at_a_time_and_one_venue(tmp_path):
    with claim_folder(tmp_path, "okx"), pytest.raises(InputError, match="another download"):
        claim_folder(tmp_path, "okx").__enter__()
    with pytest.raises(InputError, match="holds okx's data"):
        claim_folder(tmp_path, "bybit").__enter__()

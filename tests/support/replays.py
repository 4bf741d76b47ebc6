"""A small market, and ways to replay it."""

import csv
import json
import zlib
from contextlib import asynccontextmanager, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from kestrel.backtest.simulation import Period, Recording, Simulation
from kestrel.domain.fills import PaperSettings
from kestrel.market.synthetic import synthetic_market
from tests.loopback.model import reply
from tests.support.builders import shipped_book
from tests.support.command import kestrel
from tests.support.lessons import a_draft, a_study

SMALL = synthetic_market(days=14, coins=4)
PRICED = {"retries": 0, "samples": 2, "input_price": 3, "output_price": 15}
OUTPUTS = ("decisions.jsonl", "trades.csv", "summary.json", "report.html", "setups.csv")


def link_real_candles(shared, folder, *coins):
    folder.mkdir()
    for coin in coins:
        for path in (shared / "data/candles").glob(f"{coin}USDT-*"):
            (folder / path.name).symlink_to(path)
    return folder


def replay(data, folder, *options):
    """`kestrel replay`, with its home and its outputs in `folder`."""
    places = "--data", data, "--out", folder / "out", "--home", folder / "home"
    return kestrel("replay", *places, *options)


def outputs(folder):
    return {name: (folder / "out" / name).read_bytes() for name in OUTPUTS}


def records(folder):
    return [json.loads(line) for line in outputs(folder)["decisions.jsonl"].splitlines()]


def summary(folder):
    return json.loads(outputs(folder)["summary.json"])


def impressionable(request):
    """A model whose answer hangs on every byte of the brief, and which learns from each result."""
    mood = zlib.crc32(request.brief.encode())
    if not request.is_ruling:
        return a_study(request, symbol_lessons=[a_draft(("thin volume", "a late entry")[mood % 2])])
    ruling = ("PROCEED", "PROCEED", "VETO", "SWITCH")[mood % 4]
    reason = ("Trend and volume agree.", "顺势，但有风险。", "=Looks overbought, so be cautious.")
    return reply(request, ruling, reason[mood % 3], confidence=0.5 + mood % 50 / 100)


@asynccontextmanager
async def simulated(histories, advisor, book=None, period=None):
    """A finished simulation, with its journal still open."""
    setting = Recording(histories), PaperSettings(), book or shipped_book(), period or Period()
    with closing(Simulation(*setting)) as simulation, TemporaryDirectory() as folder:
        await simulation.run(advisor, Path(folder, "log"))
        yield simulation


def traded(folder):
    """The rows of a replay's trades.csv."""
    return list(csv.DictReader(outputs(folder)["trades.csv"].decode("utf-8-sig").splitlines()))

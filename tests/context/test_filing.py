"""Small recorded cases, from a file of headlines to the brief of a backtest."""

import json
from pathlib import Path

import pytest

from tests.support.command import kestrel

CASES = Path(__file__).parents[1] / "cases/inputs"
OWN, MARKET = "filed under this coin", "on the market"


@pytest.mark.parametrize(
    ("case", "news"),
    [
        ("ticker-act", [(OWN, "Binance Will Delist ThisCoin, ")]),
        ("ticker-s", [(OWN, ': "ThisCoin halts')]),
        ("project-name", [(OWN, "ThisCoin Protocol exploited for $28 million")]),
        ("market-news", [(MARKET, "Bybit hacked"), (MARKET, "TopCoin and CoinP plunge")]),
        ("opposite-news", [(OWN, "净流出")]),
        ("masking-s", [(MARKET, '"U.S. CPI cools as the S&P 500 climbs"')]),
        ("masking-trump", [(MARKET, '"Trump announces new tariffs on imports"')]),
    ],
)
def test_a_headline_reaches_the_brief_that_it_concerns(tmp_path, case, news):
    folder, out = CASES / case, tmp_path / "out"
    inputs = ("--data", folder, "--signals", folder / "signals.csv")
    if not (folder / "signals.csv").exists():
        inputs = ("--data", CASES / "candles", "--signals", CASES / "long.csv", "--context", folder)
    done = kestrel("replay", *inputs, "--out", out, "--home", tmp_path)
    assert done.returncode == 0, done.stderr

    explained = json.loads(kestrel("explain", 1, "--replay", out, "--json").stdout)
    lines = [ln for ln in explained["decision"]["advice"]["brief"].split("\n") if ln[:5] == "News "]
    for number, (line, (about, text)) in enumerate(zip(lines, news, strict=True), 1):
        assert line.startswith(f"News {number} {about}")
        assert text in line

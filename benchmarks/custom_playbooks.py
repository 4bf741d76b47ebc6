"""Ten strategies of docs/guide/examples.md take under 150 ms a close over 200 symbols.

That is their entries, and the exit conditions of every setup that they have made.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.scan import main
from kestrel.config.rule_files import load_rule_book
from kestrel.domain.times import DAY
from kestrel.market.synthetic import START, TIMEFRAME
from tests.support.playbooks import examples, home_with

# Two midnights, at which the bars of every timeframe close together.
CLOSES = range(START + 210 * DAY, START + 211 * DAY + 1, TIMEFRAME)
TEN = (
    *("turtle", "supertrend", "ichimoku", "directional_momentum", "relative_strength"),
    *("squeeze", "band_dip", "stochastic_rsi", "regime_filter", "btc_filter"),
)


def ten_playbooks():
    texts = (examples()[name].replace('"BTC"', '"ALPHA"') for name in TEN)
    with tempfile.TemporaryDirectory() as folder:
        return load_rule_book(home_with(Path(folder), *texts)).scanned()


if __name__ == "__main__":
    sys.exit(main(ten_playbooks(), CLOSES, target_ms=150))

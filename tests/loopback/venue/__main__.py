"""Start the loopback venue by hand: python -m tests.loopback.venue --help"""

import argparse
import contextlib
import signal
import sys
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.domain.times import iso, parse_time, span_text
from kestrel.market.folder import read_data
from kestrel.market.synthetic import synthetic_market
from tests.loopback.venue import VENUES, LoopbackVenue


def arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.loopback.venue",
        description="Serve Binance USD-M, Bybit v5 and OKX on 127.0.0.1, until Ctrl-C.",
    )
    add = parser.add_argument
    add("--data", type=Path, help="a folder of candle files (default: a synthetic market)")
    add("--seed", type=int, default=1, help="of the synthetic market")
    add("--start", help="the clock's first time (default: half-way through the candles)")
    add("--venue", choices=VENUES, default=VENUES[0], help="whose settings to print")
    add("--port", type=int, default=0, help="default: any that is free")
    return parser.parse_args()


def build(options):
    histories = (
        read_data(options.data).histories if options.data else synthetic_market(90, options.seed)
    )
    longest = max((history.candles for history in histories), key=len)
    first, last = longest.time.item(0), longest.time.item(-1)
    start = parse_time(options.start) if options.start else longest.time.item(len(longest) // 2)
    if not first <= start <= last:
        raise InputError(f"--start must lie within the candles, from {iso(first)} to {iso(last)}")
    return LoopbackVenue(histories, start=start, port=options.port)


def instructions(venue, name):
    step = span_text(next(iter(venue.tapes.values())).candles.timeframe)
    settings = {"KESTREL_MODE": "testnet", **venue.environment(name)}
    settings["KESTREL_EXCHANGE__TIMEFRAME"] = step
    return [
        f"# {len(venue.tapes)} symbols, at {iso(venue.now())}. To point Kestrel at this venue:",
        *(f"export {variable}={value}" for variable, value in settings.items()),
        "# To step its clock, and to see its books:",
        f"#   curl -X POST '{venue.url}/loopback/step?by={step}'",
        f"#   curl {venue.url}/loopback/state",
    ]


def main():
    options = arguments()
    try:
        with build(options) as venue, contextlib.suppress(KeyboardInterrupt):
            print(*instructions(venue, options.venue), sep="\n", flush=True)
            signal.pause()
    except (InputError, OSError, OverflowError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()

"""Of 500 signals at one close none is lost or meets a rate limit, and a close takes under 1 s.

`kestrel run` has the shipped settings and limits, a model that takes 20 s, and one position. Five
strategies signal on 100 contracts, of which 30 are in the universe. The position's close is the
last POST to start. Name exchanges as arguments to run only those.
"""

import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from kestrel.domain.times import SECOND
from tests.loopback.model import reply
from tests.loopback.venue import VENUES
from tests.support.bursts import BurstRig, Sent, post_all, twins
from tests.support.signals import list_strategies

SIGNALS, MODEL_SECONDS, TARGET_MS = 500, 20, 1000
COINS = [f"COIN{number}USDT" for number in range(100)]
STRATEGIES = [f"strategy_{number}" for number in range(5)]
SCANNED, PATIENCE_SECONDS = 30, 300


class Figures(NamedTuple):
    lost: int
    limited: int
    close_ms: float
    calls: int
    entries: int
    seconds: int
    """Until the last signal had ended."""
    peak_pct: int
    """The largest share of a rate limit that was used."""
    load: float

    @property
    def met(self):
        return self.lost == self.limited == 0 and self.close_ms < TARGET_MS and self.entries > 0


def burst():
    """The entries, with scores from 80 to 99, and then the close."""
    pairs = [(strategy, coin) for coin in COINS for strategy in STRATEGIES][1:SIGNALS]
    entries = [
        Sent(f"entry-{n}", *pair, "short", score=80 + n % 20) for n, pair in enumerate(pairs)
    ]
    return [*entries, Sent("close", STRATEGIES[0], COINS[0], "close")]


def slow(rig):
    def script(request):
        rig.model.closing.wait(MODEL_SECONDS)
        return reply(request)

    return script


def wait_for_ends(rig, signals):
    """What became of each signal, once none waits or patience has run out."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        time.sleep(5)
        ends = rig.ends()
        fates = [_fate(ends.get(sent.id)) if sent.answer == 200 else "lost" for sent in signals]
        if "waiting" not in fates or time.monotonic() > deadline:
            return Counter(fates)


def _fate(end):
    if end is None:
        return "lost"
    decided = [decision["limit"] or decision["outcome"] for decision in end["decisions"]]
    return decided[0] if decided else end["reason"] or end["status"]


def measure(name, folder):
    """The figures, and how many signals had each end."""
    with BurstRig(folder, twins(COINS), SCANNED, venue_id=name, model=reply) as rig:
        venue, signals = rig.venue, burst()
        plan = {"stop_pct": 10, "target": "none"}
        list_strategies(rig.home.rules, **dict.fromkeys(STRATEGIES, plan))
        rig.start(process=True)
        post_all(rig, [Sent("held", STRATEGIES[0], COINS[0], "short")])
        rig.until_protected(COINS[0])
        rig.model.script, calls = slow(rig), len(rig.model.requests)
        rig.approach_close(seconds=10)
        time.sleep(max(0, rig.close - venue.now()) / SECOND)
        load = os.getloadavg()[0]
        post_all(rig, signals)
        fates, closes = wait_for_ends(rig, signals), venue.requests("close", COINS[0])
        closes = [request for request in closes if not request.refused]
        figures = Figures(
            lost=fates["lost"] + fates["waiting"],
            limited=len(venue.requests(lambda request: request.refused == "rate_limit")),
            close_ms=closes[0].time - signals[-1].time if closes else float("inf"),
            calls=len(rig.model.requests) - calls,
            entries=len(venue.requests(lambda r: r.action == "entry" and r.time > rig.close)),
            seconds=(venue.now() - rig.close) // SECOND,
            peak_pct=round(100 * venue.meter.peak),
            load=round(load, 1),
        )
        return figures, fates


def main(names):
    if unknown := set(names) - set(VENUES):
        return f"There is no exchange {min(unknown)}: choose from {', '.join(VENUES)}."
    print(f"{'':12}", *(f"{column:>9}" for column in Figures._fields))
    met = True
    for name in names or VENUES:
        with tempfile.TemporaryDirectory() as folder:
            figures, fates = measure(name, Path(folder))
        print(f"{name:12}", *(f"{figure:9}" for figure in figures))
        print(f"{'':12}", ", ".join(f"{n} {fate}" for fate, n in fates.most_common()), flush=True)
        met &= figures.met
    target = f"none lost, no rate-limit reply, the close under {TARGET_MS} ms, and an entry"
    print(f"Target: {target}. {'Met' if met else 'MISSED'}.")
    return not met


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""A POST becomes a sent order in under 50 ms with the rubric.

Timed from before the sender connects to the entry's arrival at the loopback exchange, with
`kestrel run` as a process of its own. The exchange runs in this one, so its answers count too.
"""

import json
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from tests.loopback.venue import VENUES
from tests.support.daemon import until
from tests.support.rule_files import edit
from tests.support.signals import MINE, SECRET, SignalRig

TARGET_MS = 50
COINS = tuple(f"{name}USDT" for name in ("ONE", "TWO", "SIX", "TEN", "ACE"))
PAUSE_SECONDS = 4.5
"""Between trades, which keeps them within the exchange's rate limit."""
FLOODERS = 4


def post(port, **fields):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/signal", json.dumps({"secret": SECRET} | fields))
    connection.getresponse().read()
    connection.close()


@contextmanager
def flood(port):
    """Of messages that hold the secret, so that each one's refusal is written to the journal."""
    over = threading.Event()

    def send():
        while not over.is_set():
            post(port, strategy="unlisted", symbol="BTC", action="long")

    senders = [threading.Thread(target=send) for _ in range(FLOODERS)]
    for sender in senders:
        sender.start()
    try:
        yield
    finally:
        over.set()
        for sender in senders:
            sender.join()


def one_order(rig, coin):
    """Milliseconds to the webhook's answer, and to the order."""
    venue, sent = rig.venue, []
    venue.inject("watch", "entry", before=lambda: sent.append(time.perf_counter()))
    signal = {"strategy": MINE, "symbol": coin, "id": time.time_ns()}
    start = time.perf_counter()
    post(rig.port, action="short", **signal)
    answered = time.perf_counter()
    until(lambda: venue.stops(coin), "a stop-loss", seconds=20)
    post(rig.port, action="close", **signal)
    until(lambda: not venue.open_orders(coin), "the close", seconds=20)
    time.sleep(PAUSE_SECONDS)
    return 1000 * (answered - start), 1000 * (sent[0] - start)


def measure(name, folder):
    """Each symbol's first order, the later ones, and those in a flood."""
    with SignalRig(folder, COINS, venue_id=name, exchange__poll_seconds=1) as rig:
        edit(rig.home.rules / "limits.yaml", "cooldown_minutes: 120", "cooldown_minutes: 0")
        rig.start(process=True)
        for label, coins, during in (
            ("first", COINS, nullcontext()),
            ("later", COINS * 2, nullcontext()),
            ("flooded", COINS, flood(rig.port)),
        ):
            with during:
                yield label, [one_order(rig, coin) for coin in coins]


def main():
    columns = "answer", "order", "worst order", "order-answer"
    print(f"{'median ms':20}", *(f"{column:>12}" for column in columns))
    medians = []
    for name in VENUES:
        with tempfile.TemporaryDirectory() as folder:
            for label, times in measure(name, Path(folder)):
                answers, orders = zip(*times, strict=True)
                after = median(order - answer for answer, order in times)
                figures = median(answers), median(orders), max(orders), after
                print(f"{name + ' ' + label:20}", *(f"{figure:12.1f}" for figure in figures))
                medians += [median(orders)] * (label != "flooded")
    print("A flood has no target. In one, a POST waits its turn: see what follows its answer.")
    met = max(medians) < TARGET_MS
    print(f"Target: the other medians under {TARGET_MS} ms. {'Met' if met else 'MISSED'}.")
    return not met


if __name__ == "__main__":
    sys.exit(main())

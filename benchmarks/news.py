"""Nominating the headlines for a ruling, from a journal that takes in 3,000 a day."""

import random
import statistics
import sys
import time
from contextlib import closing

from kestrel.context.coins import CoinFinder
from kestrel.context.news import RankedNews, make_headline
from kestrel.domain.times import DAY, MINUTE
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from tests.support.builders import T0

TARGET_MS = 5
A_DAY, DAYS = 3000, 5
COINS = ("Bitcoin",) * 4 + ("Ethereum", "Solana", "Cardano", "Stocks", "Aave", "Sui")
VERBS = ("rises",) * 12 + ("is hacked", "halts", "falls as the Fed meets")


def main():
    chance, finder, start = random.Random(1), CoinFinder(()), T0 - (DAYS - 1) * DAY
    with closing(Database(None)) as journal:
        store = JournalContext(journal)
        for n in range(A_DAY * DAYS):
            title = f"{chance.choice(COINS)} {chance.choice(VERBS)}, says analyst number {n}"
            seen = start + n * DAY // A_DAY
            store.add_headlines([make_headline(finder, title, f"feed {n % 9}", seen, seen)])
        news, began = RankedNews(store), time.process_time()
        news.file_until(T0)
        print(f"Filing four days at the daemon's start: {time.process_time() - began:.2f} s")
        times = []
        for close in range(T0, T0 + DAY, 15 * MINUTE):
            began = time.process_time()
            assert news.ranked("BTCUSDT", close)
            times.append(1000 * (time.process_time() - began))
    median = statistics.median(times)
    print(f"A ruling on a coin that 40% name: median {median:.1f} ms, most {max(times):.1f} ms")
    print(f"Target: a median under {TARGET_MS} ms")
    return 0 if median < TARGET_MS else 1


if __name__ == "__main__":
    sys.exit(main())

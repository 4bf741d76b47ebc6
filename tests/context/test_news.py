import random
from contextlib import closing

import pytest

from kestrel.context.coins import CoinFinder
from kestrel.context.news import MOST_URGENT, RankedNews, make_headline
from kestrel.context.recorded import RecordedContext
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database

T = 1000 * DAY
LISTED = ("1000PEPEUSDT", "ONDOUSDT", "AIUSDT", "TUSDT", "MAGICUSDT", "ONEUSDT", "1INCHUSDT")
LISTED += ("DRIFTUSDT", "TRUMPUSDT")
FINDER = CoinFinder(LISTED, {"ONDO": ["Ondo Finance", "昂多"]})


def item(title, age=HOUR, tags=()):
    return make_headline(FINDER, title, "wire", T - age, T - age, tags)


def titles(*items, symbol="SOLUSDT"):
    return [each.title for each in RankedNews(RecordedContext(headlines=items)).ranked(symbol, T)]


@pytest.mark.parametrize(
    ("title", "coins"),
    [
        ("Solana's validators upgrade as ETH falls", "ETH SOL"),
        ("Bitcoin Cash halves", "BCH"),
        ("Aave and Sui team up with Fetch.ai", "AAVE FET SUI"),
        ("Bybit will delist 1000PEPEUSDT, 1INCHUSDT and AI/USDT", "1INCH AI PEPE"),
        ("MAGIC and $t rally", "MAGIC T"),
        ("Ondo Finance adds a fund", "ONDO"),
        ("昂多与比特币现金上涨，巨鲸转入1.9万枚ETH", "BCH ETH ONDO"),
        ("Optimism Foundation sells tokens", "OP"),
        ("Optimism Grows As AI Stocks Near A Magic One In A Stellar Week", ""),
        ("Police link an avalanche of scams to a ton of T shirts", ""),
        ("Drift Protocol and Magic Finance add TRUMP", "DRIFT MAGIC TRUMP"),
        ("Trump sees prices drift", ""),
        ("BINANCE WILL DELIST AI, T AND ONDO", "AI ONDO T"),
        ("THE ONE LINK THAT BTC NEEDS", "BTC"),
    ],
)
def test_a_title_is_given_the_coins_that_it_names(title, coins):
    assert " ".join(item(title).coins) == coins


@pytest.mark.parametrize(
    ("title", "tags", "coins"),
    [
        ("A vote passes", ("SOL",), ("SOL",)),
        ("A vote passes", ("BTC", "SOL"), ()),
        ("A bridge is hacked", ("BTC", "SOL"), ("BTC", "SOL")),
        ("Cosmos is hacked", ("ATOM", "BTC"), ("ATOM",)),
    ],
)
def test_an_outlets_tags_count_only_where_they_are_few(title, tags, coins):
    assert item(title, tags=tags).coins == coins


@pytest.mark.parametrize(
    ("title", "kind"),
    [
        ("Wallets drained on Solana", "hack"),
        ("某协议遭到攻击", "hack"),
        ("Solana hackathon opens", "news"),
        ("OKX to delist SOL", "delisting"),
        ("USDT loses its dollar peg", "depeg"),
    ],
)
def test_words_nominate_an_alarm(title, kind):
    assert item(title).nominates == kind


@pytest.mark.parametrize("claimed", [None, T + 365 * DAY])
def test_a_date_that_is_missing_or_to_come_is_when_it_was_seen(claimed):
    assert make_headline(FINDER, "Hello", "wire", claimed, T).published == T


def test_a_title_is_one_bounded_line():
    title = item("Ｓolana\n\u202e halts\x00 " + "x" * 9999).title
    assert (title[:14], len(title)) == ("Solana halts x", 300)


def test_an_item_counts_from_when_it_was_seen_for_a_day_and_an_alarm_for_two():
    unseen = make_headline(FINDER, "Solana is early", "wire", T - HOUR, T + 1)
    late = make_headline(FINDER, "Solana is late", "wire", T - DAY, T - 1)
    alarms = item("Solana hacked", 2 * DAY - 1), item("Solana to be delisted", 2 * DAY)
    assert titles(unseen, late, *alarms) == ["Solana hacked"]


def test_a_repeat_is_dropped_but_a_denial_is_not():
    first = item("Solana bridge hacked for millions, team says", 3 * HOUR)
    repeat = item("BREAKING: SOLANA Bridge Hacked For Millions - Team Says", 2 * HOUR)
    denial = item("Solana bridge not hacked for millions, team says")
    assert titles(first, repeat, denial) == [denial.title, first.title]


def test_one_other_word_makes_a_new_item():
    may, will = item("OKX may delist Solana", 2 * HOUR), item("OKX will delist Solana")
    assert titles(may, will) == [will.title, may.title]


def test_a_flood_of_repeats_hides_nothing():
    flood = [item("Solana bridge hacked", n * MINUTE) for n in range(1, 200)]
    assert titles(item("Solana wallets drained", 5 * HOUR), *flood) == [
        "Solana bridge hacked",
        "Solana wallets drained",
    ]


def test_what_is_picked_does_not_depend_on_what_was_asked_before():
    items = [item(f"Solana {n % 97} is hacked", n * HOUR) for n in range(30 * 24)]
    seen, chance = RecordedContext(headlines=items), random.Random(1)
    kept, time = RankedNews(seen), T - 30 * DAY
    for _ in range(200):
        time += chance.choice([HOUR] * 8 + [9 * HOUR] * 4 + [-DAY, 4 * DAY, -5 * DAY])
        assert kept.ranked("SOLUSDT", time) == RankedNews(seen).ranked("SOLUSDT", time)
        assert all(each.first_seen <= time for each in kept.ranked("SOLUSDT", time))


def test_an_item_that_is_stored_late_is_still_picked():
    with closing(Database(None)) as database:
        news = RankedNews(store := JournalContext(database))
        assert not news.ranked("SOLUSDT", T)
        store.add_headlines([late := item("Solana halts", MINUTE)])
        assert news.urgent("SOLUSDT", T - HOUR, T + 1) == [late]


def test_a_repeat_does_not_make_old_news_new():
    assert titles(item("索拉纳主网完成升级", 2 * DAY), item("索拉纳主网已完成升级")) == []


def test_alarms_come_first_then_the_coins_own_news_then_the_markets():
    expected = [
        item("Solana wallets drained", 20 * HOUR),
        item("Solana upgrade goes live", 2 * HOUR),
        item("Will Solana recover?", MINUTE),
        item("Bitcoin, Ethereum and Solana rise"),
        item("Cardano is hacked for $900 million"),
        item("USDT depegs", 9 * HOUR),
    ]
    left_out = [
        item("Solana, Sui and Aave fall", 2 * HOUR),
        item("Solana price prediction: 100x soon", 1),
        item("Tiny protocol exploited for $1 million"),
        item("Powell speaks", 4 * HOUR),
    ]
    assert titles(*left_out, *expected[::-1]) == [each.title for each in expected]


def test_the_number_of_headlines_that_are_read_for_a_setup_is_bounded():
    assert len(titles(*(item(f"Solana app {n} hacked") for n in range(99)))) == MOST_URGENT


def test_what_followed_a_trade_is_what_was_first_seen_in_its_time():
    items = [item(f"Solana {w}", n * HOUR) for n, w in enumerate(("rises", "halts", "forks"))]
    news = RankedNews(RecordedContext(headlines=items))
    assert news.between("SOLUSDT", T - 2 * HOUR, T - HOUR) == [items[1]]

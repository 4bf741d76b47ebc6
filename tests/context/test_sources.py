import gzip
import json

import pytest

from kestrel.context.sources.fetch import (
    SourceError,
    SourceRequest,
    UnreadableError,
    fetch,
    rows_of,
)
from kestrel.domain.times import parse_time
from tests.loopback.model import Http
from tests.loopback.sources import LoopbackSources, rss

T = parse_time("2024-03-01T12:00")
ATOM = b"""<feed xmlns="http://www.w3.org/2005/Atom"><entry>
<title type="html">&lt;b&gt;Sui&lt;/b&gt; &amp;amp; Aptos</title>
<updated>2024-03-01T20:00:00+08:00</updated></entry></feed>"""
CHINESE = """<?xml version="1.0" encoding="GBK"?><rss version="2.0"><channel><item>
<title><![CDATA[以太坊完成升级]]></title><pubDate>Fri, 01 Mar 2024 20:00:00 +0800</pubDate>
</item></channel></rss>""".encode("gbk")


@pytest.fixture
def web():
    with LoopbackSources() as web:
        yield web


def read(reply, kind="news", path=""):
    return rows_of(
        kind, reply if isinstance(reply, bytes) else json.dumps(reply).encode(), "", path
    )


@pytest.mark.parametrize(
    ("reply", "title"),
    [
        (rss(("S&P falls, BTC < gold", T)), "S&P falls, BTC < gold"),
        (ATOM, "Sui & Aptos"),
        (CHINESE, "以太坊完成升级"),
        (
            {
                "retCode": 0,
                "result": {"list": [{"title": "A", "publishTime": T, "dateTimestamp": 1}]},
            },
            "A",
        ),
        ({"code": "0", "data": [{"details": [{"title": "B", "pTime": str(T)}]}]}, "B"),
        ({"data": {"catalogs": [{"articles": [{"title": "C", "releaseDate": T}]}]}}, "C"),
    ],
)
def test_feeds_and_announcements_give_a_plain_title_and_a_time(reply, title):
    assert read(reply) == [(T, title)]


def test_a_long_feed_gives_its_newest_items_whatever_their_order():
    rows = read(rss(*((f"Item {n}", T + 1000 * n) for n in range(300))))
    assert (len(rows), rows[0][1], rows[-1][1]) == (200, "Item 299", "Item 100")


@pytest.mark.parametrize(
    ("name", "kind", "last"),
    [
        ("alternative_me_fng_limit2.json", "fear_greed", (1783728000000, 26)),
        ("okx_announcements.doc-example.json", "news", (1725967800000, "OKX completed MATIC")),
        ("bybit_announcements.doc-example.json", "news", (1679045608000, "New Listing: Arb")),
        ("blockbeats_rss.doc-example.xml", "news", (1683788549000, "数据：巨鲸地址")),
        ("defillama_stablecoincharts_all.json", "stablecoin_supply", (1725494400000, 1)),
    ],
)
def test_the_providers_own_replies_are_read(shared, name, kind, last):
    time, value = read((shared / "data/context/replies" / name).read_bytes(), kind)[-1]
    assert time == last[0]
    assert str(value).startswith(str(last[1]))


def test_stablecoins_are_summed_in_dollars_and_not_in_units():
    day = {"date": "86400", "totalCirculating": {"peggedJPY": 1500}}
    day["totalCirculatingUSD"] = {"peggedUSD": 100, "peggedJPY": 10}
    assert read([day], "stablecoin_supply") == [(86_400_000, 110)]


@pytest.mark.parametrize(("path", "value"), [("data.0.v", 1.5), ("data.-1.v", -2)])
def test_a_path_leads_to_a_number(path, value):
    assert read({"data": [{"v": "1.5"}, {"v": -2}]}, "number", path) == [(None, value)]


@pytest.mark.parametrize(
    ("reply", "kind", "path", "cause"),
    [
        (b"<html><body>Are you human?</body></html>", "news", "", "no RSS or Atom feed"),
        (b"/etc/hostname", "news", "", "no RSS or Atom feed"),
        ({"retCode": 10006, "result": {}}, "news", "", "unexpected shape"),
        (b"[" * 200_000, "number", "", "not JSON"),
        ({"a": 1}, "number", "b", "no 'b'"),
        ({"a": True}, "number", "a", "no number"),
        ({"data": [{"value": "250", "timestamp": "1"}]}, "fear_greed", "", "between 0 and 100"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_reply_of_another_kind_is_refused_with_its_cause(reply, kind, path, cause):
    with pytest.raises(UnreadableError, match=cause):
        read(reply, kind, path)


async def test_a_fetch_follows_a_redirect_and_is_conditional_the_second_time(web):
    moved = Http(301, headers={"Location": web.serve("/new", rss(("Hello", T)))})
    url = web.serve("/old", moved)

    first = await fetch(SourceRequest(url, "news"), 60)
    second = await fetch(SourceRequest(url, "news", headers=first.conditions), 60)

    assert (first.rows, second.rows) == ([[T, "Hello"]], None)


@pytest.mark.parametrize(
    ("reply", "seconds", "cause"),
    [
        ("drip", 1, "no whole answer within 1 s"),
        ("flood", 60, "over 10 MB"),
        (Http(200, gzip.compress(bytes(20_000_000)), {"Content-Encoding": "gzip"}), 60, "10 MB"),
        (Http(200, b"", {"Content-Encoding": "gzip, gzip"}), 60, "more than once"),
        (Http(302, headers={"Location": "/x?key=hush"}), 60, "HTTP 302"),
    ],
    ids=["slow", "long", "packed", "packed twice", "in circles"],
)
async def test_a_fetch_is_bounded_and_its_error_has_no_address(web, reply, seconds, cause):
    url = web.serve("/x?key=hush", getattr(web, reply) if isinstance(reply, str) else reply)
    with pytest.raises(SourceError, match=cause) as caught:
        await fetch(SourceRequest(url, "news"), seconds)
    assert "hush" not in str(caught.value)
